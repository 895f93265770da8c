"""A conversation's earlier runs, read from their journals. Nothing here is a second copy."""
