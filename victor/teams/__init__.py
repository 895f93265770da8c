"""The graph node."""
