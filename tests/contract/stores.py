"""Every supported checkpointer, each called in the way that it supports."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import dataclass

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from victor import PostgresCheckpointer, SqliteCheckpointer
from victor.runtime.savers import threaded

KINDS = ("memory", "sqlite", "aiosqlite", "postgres", "victor")


@dataclass
class Store:
    saver: BaseCheckpointSaver
    blocking: bool = False

    @property
    def async_saver(self):
        return threaded(self.saver) if self.blocking else self.saver

    async def invoke(self, app, input, config):
        if self.blocking:
            return await asyncio.to_thread(app.invoke, input, config)
        return await app.ainvoke(input, config)


@asynccontextmanager
async def open_store(kind, place):
    """`place` is a file's path, or a URL for Postgres."""
    match kind:
        case "memory":
            yield Store(InMemorySaver())
        case "sqlite":
            with SqliteSaver.from_conn_string(str(place)) as saver:
                yield Store(saver, blocking=True)
        case "aiosqlite":
            async with AsyncSqliteSaver.from_conn_string(str(place)) as saver:
                yield Store(saver)
        case "postgres":
            with PostgresSaver.from_conn_string(place) as saver:
                saver.setup()
                yield Store(saver, blocking=True)
        case "victor-postgres":
            async with PostgresCheckpointer(place) as saver:
                yield Store(saver)
        case "victor":
            with SqliteCheckpointer(place) as saver:
                yield Store(saver)
