"""What managing runs needs of a store, and a store on any checkpointer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypedDict, Unpack

from victor.journal.pages import Pages, open_pages
from victor.runs.scan import scan
from victor.storage.runs import RunSummary

if TYPE_CHECKING:
    from langgraph.checkpoint.base import BaseCheckpointSaver


class Conditions(TypedDict, total=False):
    """Which runs to list."""

    thread: str | None
    prefix: str
    """How the run's id begins."""
    unfinished: bool
    waiting: bool
    """Only runs with a request that the journal holds no answer for."""
    limit: int | None


class RunStore(Protocol):
    """Where runs are kept."""

    @property
    def name(self) -> str:
        """The store, in words that are safe to print."""

    @property
    def knows_who_lives(self) -> bool:
        """Whether `running` rules out a crash. If not, a new entrant takes a run over."""

    @property
    def saver(self) -> BaseCheckpointSaver[Any]:
        """An async checkpointer on this store."""

    def pages(self, thread: str) -> Pages:
        """The pages of a thread."""

    async def list(self, **conditions: Unpack[Conditions]) -> Sequence[RunSummary]:
        """The runs that meet every condition given, the last updated first."""

    async def delete(self, thread: str) -> None:
        """Delete a thread with its runs."""


class SaverStore:
    """Any async checkpointer. It has no index, so listing reads the journals."""

    name = "this checkpointer"
    knows_who_lives = False

    def __init__(self, saver: BaseCheckpointSaver[Any]) -> None:
        self.saver = saver

    def pages(self, thread: str) -> Pages:
        return open_pages(self.saver, thread)

    async def list(self, **conditions: Unpack[Conditions]) -> Sequence[RunSummary]:
        found = await scan(self.saver, conditions.get("thread"), conditions.get("prefix", ""))
        if conditions.get("unfinished"):
            found = [run for run in found if not run.final]
        if conditions.get("waiting"):
            found = [run for run in found if run.waiting]
        return found[: conditions.get("limit")]

    async def delete(self, thread: str) -> None:
        await self.saver.adelete_thread(thread)
