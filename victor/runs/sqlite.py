"""The runs of the embedded store, which has an index and knows who is alive."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from victor.journal.pages import Pages
from victor.runs.service import Runs
from victor.storage import threads
from victor.storage.database import Database
from victor.storage.pages import SqlitePages
from victor.storage.runs import RunSummary

if TYPE_CHECKING:
    from langgraph.checkpoint.base import BaseCheckpointSaver


class SqliteRuns(Runs):
    """Imports LangGraph only to drive a run."""

    knows_who_lives = True

    def __init__(self, database: Database) -> None:
        self.database = database

    @cached_property
    def saver(self) -> BaseCheckpointSaver[Any]:
        from victor.storage.checkpointer import SqliteCheckpointer

        return SqliteCheckpointer(self.database)

    @property
    def name(self) -> str:
        return str(self.database.path)

    def pages(self, thread: str) -> Pages:
        return self.database.pages(thread)

    async def list(self, **conditions: Any) -> Sequence[RunSummary]:
        return await asyncio.to_thread(self.database.runs.list, **conditions)

    async def delete(self, thread: str) -> None:
        await self.database.writer.arun(lambda c: threads.delete(c, thread))


def runs_on(saver: BaseCheckpointSaver[Any]) -> Runs:
    from langgraph.checkpoint.base import BaseCheckpointSaver

    from victor.runtime.savers import threaded
    from victor.storage.checkpointer import SqliteCheckpointer

    if isinstance(saver, SqliteCheckpointer):
        # The index cannot read journals that a serializer encrypts.
        is_indexed = isinstance(saver.pages(""), SqlitePages)
        return SqliteRuns(saver.database) if is_indexed else Runs(saver)
    # `SqliteSaver` has async methods that only raise, and the async savers' blocking ones work.
    is_async_only = type(saver).get_tuple is BaseCheckpointSaver.get_tuple
    return Runs(saver if is_async_only else threaded(saver))
