"""What managing runs needs of a store, and a store on any checkpointer."""

from __future__ import annotations

import builtins
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypedDict, Unpack, runtime_checkable

from victor.journal.journal import Journal
from victor.journal.pages import Pages, open_pages
from victor.runs.scan import scan
from victor.runs.steering import has_news
from victor.storage.cursors import Cursor
from victor.storage.runs import RunSummary, Waiting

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
    due: bool
    """Only runs that nobody drives, and that are due, answered or signalled."""
    labels: Mapping[str, str] | None
    """Only runs that have each of these."""
    after: str | None
    """The `cursor` of the last run of the page before."""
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


@runtime_checkable
class RequestIndex(Protocol):
    """A store that lists open requests without reading a journal."""

    async def requests(
        self,
        run: RunSummary | None,
        labels: Mapping[str, str],
        after: str | None,
        limit: int | None,
    ) -> builtins.list[Waiting]:
        """As `Runs.requests`."""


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
        if conditions.get("due"):
            found = [run for run in found if await self._is_due(run)]
        if labels := conditions.get("labels"):
            found = [run for run in found if labels.items() <= run.labels.items()]
        if cursor := Cursor.of(conditions.get("after")):
            found = [run for run in found if (run.updated, run.id) < cursor[:2]]
        return found[: conditions.get("limit")]

    async def _is_due(self, run: RunSummary) -> bool:
        if run.due is not None and run.due <= time.time():
            return True
        if run.state != "waiting":
            return False
        await (journal := Journal(self.pages(run.thread), run.id)).refresh()
        return await has_news(journal)

    async def delete(self, thread: str) -> None:
        await self.saver.adelete_thread(thread)
