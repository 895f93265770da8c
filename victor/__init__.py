"""A durable team of agents as one LangGraph node."""
