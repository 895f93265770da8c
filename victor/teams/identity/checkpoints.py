"""What the graph's own checkpoints tell of the way by which it came to a team's node."""

import asyncio
from collections.abc import AsyncIterator

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from victor.compat.tasks import GraphTask
from victor.errors import StoreError
from victor.journal.pages import store_errors
from victor.runtime.node import NodeContext
from victor.teams.identity.records import Position

_PATIENCE = 60.0


class Checkpoints:
    """Those of one thread."""

    def __init__(self, node: NodeContext) -> None:
        self._saver = node.saver
        self._thread = node.thread

    async def get(self, namespace: str, id: str) -> CheckpointTuple | None:
        with store_errors():
            return await self._saver.aget_tuple(self._at(namespace, id)) if id else None

    async def ancestry(self, namespace: str, id: str) -> AsyncIterator[CheckpointTuple]:
        """A checkpoint and its ancestors, as far as they have not been pruned."""
        while saved := await self.get(namespace, id):
            yield saved
            id = parent_of(saved)

    async def search(self, namespace: str | None, **metadata: object) -> list[CheckpointTuple]:
        with store_errors():
            return [s async for s in self._saver.alist(self._at(namespace), filter=metadata)]

    async def went_on_from(self, position: Position) -> bool:
        """Whether the graph has finished the step at `position`, on any branch of the thread."""
        children = await self.search(position.namespace, source="loop", step=position.step)
        return any(parent_of(child) == position.checkpoint for child in children)

    async def stopped_at(self, position: Position, head: str) -> bool:
        """Whether the thread came to `head` by leaving the step at `position` unfinished."""
        async for saved in self.ancestry(position.namespace, head):
            if saved.checkpoint["id"] == position.checkpoint:
                return not await self.went_on_from(position)
            parent = parent_of(saved)
            if parent < position.checkpoint:  # Ids sort by time.
                break
            if parent == position.checkpoint and source_of(saved) == "loop":
                break
        return False

    def _at(self, namespace: str | None, id: str | None = None) -> RunnableConfig:
        place = {"thread_id": self._thread, "checkpoint_ns": namespace, "checkpoint_id": id}
        return {"configurable": {key: value for key, value in place.items() if value is not None}}


async def until_saved(task: GraphTask) -> None:
    """Wait for the checkpoint that `task` began from, which may be written in the background.

    Were it lost in a crash, the earlier nodes would run again and might set another task.
    """
    waited = 0.0
    # The write may belong to another thread's event loop, where it cannot be awaited from here.
    while task.saving and not task.saving.done():
        if waited > _PATIENCE:
            raise StoreError(
                "The graph's own checkpoint was not saved. Resume to go on. If an async node calls "
                "the team with `invoke`, that blocks the write, so await `ainvoke` there."
            )
        delay = min(0.001 + waited / 2, 0.25)
        await asyncio.sleep(delay)
        waited += delay
    if task.saving:
        with store_errors():
            task.saving.result()


def parent_of(saved: CheckpointTuple) -> str:
    return str(saved.parent_config["configurable"]["checkpoint_id"]) if saved.parent_config else ""


def source_of(saved: CheckpointTuple) -> str:
    """`input`, `loop`, `update` or `fork`."""
    return saved.metadata.get("source", "")
