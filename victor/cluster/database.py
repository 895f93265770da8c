"""The connections of one process, and its patience with an outage."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import psycopg
from psycopg import AsyncClientCursor, AsyncConnection
from psycopg_pool import AsyncConnectionPool, PoolClosed

from victor.cluster.address import Address
from victor.journal.pages import superseded
from victor.storage.locks import busy

T = TypeVar("T")
Statement: TypeAlias = tuple[str, Sequence[Any] | Mapping[str, Any]]

OF_RUN = "WHERE thread = %s AND id = %s"

_CONNECTIONS = 8
_REFUSALS = {"VIC01": superseded, "VIC02": busy}
_TOO_BIG = "54"

# The pool warns of every attempt to reconnect, which must not land on a terminal's screen.
logging.getLogger("psycopg").addHandler(logging.NullHandler())


class Database:
    def __init__(self, address: Address) -> None:
        self.address = address
        self.patience = 15.0
        """For how many seconds a call is tried again while the server is away."""
        self.pool: AsyncConnectionPool[Any] = AsyncConnectionPool(
            address.conninfo,
            kwargs={"autocommit": True},
            configure=_configure,
            min_size=1,
            max_size=_CONNECTIONS,
            open=False,
            timeout=2,
            # Past this, callers prompt new attempts. The pool's own would back off for minutes.
            reconnect_timeout=1,
        )

    async def run(self, *statements: Statement) -> list[Any]:
        """Run statements as one transaction, and return the rows of the last.

        They travel as one message, so a process that freezes holds no lock. They must be safe to
        run twice, since a lost reply looks like a lost request.
        """
        return await self.patiently(lambda: self.run_once(*statements))

    async def run_once(self, *statements: Statement) -> list[Any]:
        async with self.pool.connection() as connection, AsyncClientCursor(connection) as cursor:
            await cursor.execute(";".join(cursor.mogrify(*each) for each in statements))
            await cursor.set_result(-1)
            return await cursor.fetchall() if cursor.description else []

    async def patiently(self, call: Callable[[], Awaitable[T]]) -> T:
        delay, failed = 0.02, None
        with self.address.explained():
            while True:
                try:
                    return await call()
                except psycopg.Error as error:
                    if refusal := _REFUSALS.get(error.sqlstate or ""):
                        raise refusal(str(error.diag.message_primary)) from None
                    failed = failed or time.monotonic()
                    if not _may_pass(error) or time.monotonic() - failed > self.patience:
                        raise
                await asyncio.sleep(delay)
                delay = min(delay * 1.5, 0.5)


def _may_pass(error: psycopg.Error) -> bool:
    is_lasting = isinstance(error, PoolClosed) or (error.sqlstate or "").startswith(_TOO_BIG)
    return isinstance(error, psycopg.OperationalError) and not is_lasting


async def _configure(connection: AsyncConnection[Any]) -> None:
    # The functions in schema.sql take a run's lock, and then must see what its last holder wrote.
    await connection.execute("SET default_transaction_isolation = 'read committed'")
