"""Keeps a new input out of a thread while one of its runs is live.

Once stored, the input would be the thread's latest, and the next resume would take it up in the
place of the run. After a checkpoint has been refused, LangGraph stores no later one of that call.

A subgraph writes on its own, though, and with `checkpointer=True` the next call goes on from what
it wrote. So its input is refused too, unless the outermost graph's checkpoint is stored. That of a
live run's own call always is, since a run waits for it before it begins.
"""

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointMetadata

from victor.errors import RunBusyError


def is_input(config: RunnableConfig, metadata: CheckpointMetadata) -> bool:
    """Whether a checkpoint is the first of an input to a graph whose state outlasts the call."""
    if metadata.get("source") != "input":
        return False
    namespace = config["configurable"].get("checkpoint_ns")
    # The namespace of any other subgraph holds the id of its task, after a colon.
    return not namespace or (":" not in namespace and bool(outer_checkpoint(metadata)))


def outer_checkpoint(metadata: CheckpointMetadata) -> str:
    """The id of the outermost graph's checkpoint from which a subgraph was called, or else ""."""
    return metadata.get("parents", {}).get("", "")


def input_refused(run: str) -> RunBusyError:
    return RunBusyError(
        f"Run {run} is busy, so its thread did not take this input. Give it again when the run "
        "has ended, or tell the run with Runs.send."
    )
