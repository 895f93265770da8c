"""The one way to call a tool, and the one to call a model. Members are adapters onto them."""
