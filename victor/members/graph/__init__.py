"""A member that is a compiled LangGraph graph, or any other Runnable."""

from victor.members.graph.worker import GraphWorker

__all__ = ["GraphWorker"]
