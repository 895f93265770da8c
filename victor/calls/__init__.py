"""The one way to call a tool, onto which each kind of member is an adapter."""
