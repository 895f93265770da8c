"""The cluster's database as a store of runs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Unpack

from victor.cluster import listing
from victor.cluster.database import Database
from victor.cluster.pages import PostgresPages
from victor.runs import RunSummary
from victor.runs.store import Conditions

if TYPE_CHECKING:
    from victor.cluster.saver import FencedSaver


class PostgresStore:
    """Imports LangGraph only where its saver is needed."""

    knows_who_lives = False

    def __init__(self, database: Database) -> None:
        self.name = database.address.name
        self._database = database

    @cached_property
    def saver(self) -> FencedSaver:
        from victor.cluster.saver import FencedSaver

        return FencedSaver(self._database)

    def pages(self, thread: str) -> PostgresPages:
        return PostgresPages(self._database, thread)

    async def list(self, **conditions: Unpack[Conditions]) -> Sequence[RunSummary]:
        return await listing.runs(self._database, **conditions)

    async def delete(self, thread: str) -> None:
        await self.saver.adelete_thread(thread)
