"""The runs of the embedded store, which has an index and knows who is alive."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

from victor.journal.pages import Pages, SaverPages
from victor.runs.store import Conditions, RunStore, SaverStore
from victor.storage import threads
from victor.storage.database import Database
from victor.storage.pages import SqlitePages
from victor.storage.runs import RunSummary

if TYPE_CHECKING:
    from langgraph.checkpoint.base import BaseCheckpointSaver


class SqliteStore:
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

    async def list(self, **conditions: Unpack[Conditions]) -> Sequence[RunSummary]:
        return await asyncio.to_thread(self.database.runs.list, **conditions)

    async def delete(self, thread: str) -> None:
        await self.database.writer.arun(lambda c: threads.delete(c, thread))


def store_on(saver: BaseCheckpointSaver[Any]) -> RunStore:
    from langgraph.checkpoint.base import BaseCheckpointSaver

    from victor.postgres.checkpointer import PostgresCheckpointer
    from victor.runtime.savers import threaded
    from victor.storage.checkpointer import SqliteCheckpointer

    if isinstance(saver, SqliteCheckpointer):
        # The index cannot read journals that a serializer encrypts.
        is_indexed = isinstance(saver.pages(""), SqlitePages)
        return SqliteStore(saver.database) if is_indexed else SaverStore(saver)
    if isinstance(saver, PostgresCheckpointer):
        from victor.runs.postgres import PostgresStore

        is_indexed = not isinstance(saver.pages(""), SaverPages)
        return PostgresStore(saver.database) if is_indexed else SaverStore(saver)
    # `SqliteSaver` has async methods that only raise, and the async savers' blocking ones work.
    is_async_only = type(saver).get_tuple is BaseCheckpointSaver.get_tuple
    return SaverStore(saver if is_async_only else threaded(saver))
