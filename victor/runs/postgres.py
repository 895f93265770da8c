"""The runs of a Postgres store, with or without a cluster."""

from __future__ import annotations

import builtins
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

from victor.postgres import listing, schema
from victor.postgres.address import Address
from victor.postgres.database import Database
from victor.postgres.pages import PostgresPages
from victor.runs.store import Conditions, SaverStore
from victor.storage.runs import RunSummary, Waiting

if TYPE_CHECKING:
    from langgraph.checkpoint.base import BaseCheckpointSaver


class PostgresStore:
    """Imports LangGraph only where its saver is needed."""

    # A run that another checkpointer drives counts as running, also after a crash.
    knows_who_lives = False

    def __init__(self, database: Database) -> None:
        self.name = database.address.name
        self._database = database

    @cached_property
    def saver(self) -> BaseCheckpointSaver[Any]:
        from victor.postgres.checkpointer import PostgresCheckpointer

        return PostgresCheckpointer(self._database)

    def pages(self, thread: str) -> PostgresPages:
        return PostgresPages(self._database, thread)

    async def list(self, **conditions: Unpack[Conditions]) -> Sequence[RunSummary]:
        return await listing.runs(self._database, **conditions)

    async def requests(
        self,
        run: RunSummary | None,
        labels: Mapping[str, str],
        after: str | None,
        limit: int | None,
    ) -> builtins.list[Waiting]:
        return await listing.requests(self._database, run, labels, after, limit)

    async def delete(self, thread: str) -> None:
        await self.saver.adelete_thread(thread)


@asynccontextmanager
async def stock_store(url: str) -> AsyncIterator[SaverStore | None]:
    """The store of a service on LangGraph's own saver, as it is. None for any other database."""
    async with schema.connected(address := Address(url)) as connection:
        if await schema.is_stock(connection):
            from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

            store = SaverStore(AsyncPostgresSaver(connection))
            store.name = address.name
            yield store
            return
    yield None
