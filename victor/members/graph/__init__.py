"""A member that is a compiled LangGraph graph, or any other Runnable."""

from victor.members.graph.adapter import GraphAdapter

__all__ = ["GraphAdapter"]
