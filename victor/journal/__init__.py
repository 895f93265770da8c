"""Records of a run's steps, kept in the graph's own checkpointer."""
