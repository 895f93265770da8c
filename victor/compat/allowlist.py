"""The types that a checkpointer may read back for a graph."""

from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.pregel import Pregel

from victor.compat.check import private


def reading_for(
    graph: Pregel[Any, Any, Any, Any], saver: BaseCheckpointSaver[Any]
) -> BaseCheckpointSaver[Any]:
    """`saver`, allowed to read the types of the graph's state as the graph itself would be."""
    allow = private("langgraph", "langgraph.pregel:Pregel._apply_checkpointer_allowlist")
    allowed: BaseCheckpointSaver[Any] = allow(graph, saver)
    return allowed
