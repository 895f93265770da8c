"""Keeps a new input out of a thread while one of its runs is live.

Once stored, the input would be the thread's latest, and the next resume would take it up in the
place of the run. After a checkpoint has been refused, LangGraph stores no later one of that call.
"""

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointMetadata

from victor.errors import RunBusyError


def is_input(config: RunnableConfig, metadata: CheckpointMetadata) -> bool:
    """Whether a checkpoint is the first of a new input to the outermost graph."""
    return metadata.get("source") == "input" and not config["configurable"].get("checkpoint_ns")


def input_refused(run: str) -> RunBusyError:
    return RunBusyError(
        f"Run {run} is busy, so its thread did not take this input. Give it again when the run "
        "has ended, or tell the run with Runs.send."
    )
