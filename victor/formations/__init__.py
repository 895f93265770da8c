"""How a team divides its work: one file a formation."""
