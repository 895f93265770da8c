"""Creates and migrates the tables: LangGraph's and Victor's own."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.resources import files
from typing import Any

from psycopg import AsyncConnection, errors

from victor.compat.postgres_tables import require_known_tables
from victor.errors import StoreError
from victor.journal.pages import ANCHOR
from victor.postgres.address import Address

APPLICATION = "victor"
VERSION = "1"
"""DBOS would derive this from source code, and so strand queued runs at every upgrade."""
WORKFLOW = "victor.unit"
QUEUE_PREFIX = "victor."

_MIGRATIONS = ("schema.sql", "services.sql", "backfill.sql")
"""Append only: a database records how many it has had."""
_LOCK = int.from_bytes(b"victor")
_PAGES = """CREATE INDEX CONCURRENTLY victor_pages
    ON checkpoint_writes (thread_id, checkpoint_ns, task_id COLLATE "C") WHERE channel = 'victor'"""
"""A journal is read from a cursor, in the order of bytes, whatever the database's language."""


async def prepare(address: Address, *, upgrade: bool = False) -> None:
    """With `upgrade`, bring LangGraph's tables up to date even where Victor's are."""
    async with connected(address) as connection:
        if await _applied(connection, address) == len(_MIGRATIONS) and not upgrade:
            await require_known_tables(connection)
            return
        from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

        await lock(connection)
        await AsyncPostgresSaver(connection).setup()
        await require_known_tables(connection)
        await connection.execute("CREATE TABLE IF NOT EXISTS victor_migrations (name text)")
        # The first migration names a table of DBOS, which only a cluster has.
        await connection.execute("SET check_function_bodies = off")
        if not (applied := await _applied(connection, address)):
            # A service may be writing to this table. A build that was cut off leaves a dead index.
            await connection.execute("DROP INDEX CONCURRENTLY IF EXISTS victor_pages")
            await connection.execute(_PAGES)
        for name in _MIGRATIONS[applied:]:
            async with connection.transaction():
                await connection.execute(_script(name))
                await connection.execute("INSERT INTO victor_migrations VALUES (%s)", [name])


async def is_stock(connection: AsyncConnection[Any]) -> bool:
    """Whether the database has LangGraph's tables, and Victor has not adopted them."""
    query = "SELECT to_regclass('checkpoints') IS NOT NULL AND to_regclass('victor_runs') IS NULL"
    return bool(await _value(connection, query))


@asynccontextmanager
async def connected(address: Address) -> AsyncIterator[AsyncConnection[Any]]:
    with address.explained():
        async with await AsyncConnection.connect(address.conninfo, autocommit=True) as connection:
            yield connection


async def lock(connection: AsyncConnection[Any]) -> None:
    """Be the only one to migrate, until `connection` closes."""
    # Waiting inside Postgres would deadlock with the holder's CREATE INDEX CONCURRENTLY.
    while not await _value(connection, f"SELECT pg_try_advisory_lock({_LOCK})"):  # noqa: ASYNC110
        await asyncio.sleep(0.1)


async def _applied(connection: AsyncConnection[Any], address: Address) -> int:
    try:
        applied: int = await _value(connection, "SELECT count(*) FROM victor_migrations")
    except errors.UndefinedTable:
        return 0
    if applied > len(_MIGRATIONS):
        raise StoreError(
            f"The store {address.name} was written by a newer Victor. Upgrade victor-teams."
        )
    return applied


def _script(name: str) -> str:
    return (
        (files(__package__) / name)
        .read_text("utf-8")
        .format(
            anchor=ANCHOR,
            application=APPLICATION,
            version=VERSION,
            workflow=WORKFLOW,
            queue_prefix=QUEUE_PREFIX,
        )
    )


async def _value(connection: AsyncConnection[Any], query: str) -> Any:
    return (await (await connection.execute(query)).fetchall())[0][0]
