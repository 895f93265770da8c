"""The `victor` command."""
