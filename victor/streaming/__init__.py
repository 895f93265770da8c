"""Events for those who watch a run."""
