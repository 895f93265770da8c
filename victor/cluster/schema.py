"""Creates and migrates the tables: LangGraph's, those of DBOS, and Victor's own."""

import asyncio
import logging
from importlib.resources import files
from typing import Any

from psycopg import AsyncConnection, errors

from victor.cluster.address import Address
from victor.compat.postgres_tables import require_known_tables
from victor.errors import StoreError
from victor.journal.pages import ANCHOR

APPLICATION = "victor"
VERSION = "1"
"""DBOS would derive this from source code, and so strand queued runs at every upgrade."""
WORKFLOW = "victor.unit"
QUEUE_PREFIX = "victor."

_MIGRATIONS = ("schema.sql",)
"""Append only: a database records how many it has had."""
_LOCK = int.from_bytes(b"victor")


async def prepare(address: Address, *, libraries: bool = False) -> None:
    """With `libraries`, bring their tables up to date even where Victor's are."""
    with address.explained():
        async with await AsyncConnection.connect(address.conninfo, autocommit=True) as connection:
            if await _applied(connection, address) == len(_MIGRATIONS) and not libraries:
                await require_known_tables(connection)
                return
            # Waiting inside Postgres would deadlock with the holder's CREATE INDEX CONCURRENTLY.
            while not await _value(connection, f"SELECT pg_try_advisory_lock({_LOCK})"):  # noqa: ASYNC110
                await asyncio.sleep(0.1)
            await _migrate_libraries(connection, address)
            await require_known_tables(connection)
            await connection.execute("CREATE TABLE IF NOT EXISTS victor_migrations (name text)")
            for name in _MIGRATIONS[await _applied(connection, address) :]:
                async with connection.transaction():
                    await connection.execute(_script(name))
                    await connection.execute("INSERT INTO victor_migrations VALUES (%s)", [name])


def dbos_url(address: Address) -> str:
    from sqlalchemy import URL

    query = dict(address.settings)
    parts = (query.pop("user", None), query.pop("password", None))
    # SQLAlchemy drops a password that comes without a user.
    if parts[1] and not parts[0]:
        query["password"] = parts[1]
    url = URL.create("postgresql", *parts, database=query.pop("dbname"), query=query)
    return url.render_as_string(hide_password=False)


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


async def _migrate_libraries(connection: AsyncConnection[Any], address: Address) -> None:
    from dbos import DBOS
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
    from sqlalchemy.exc import DBAPIError

    await AsyncPostgresSaver(connection).setup()
    # DBOS warns of any role that may not enter the server's `postgres` database.
    logging.getLogger("dbos").setLevel(logging.ERROR)
    try:
        await asyncio.to_thread(DBOS.migrate, dbos_url(address))
    except DBAPIError as error:
        raise error.orig or error from None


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
