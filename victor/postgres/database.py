"""The connections of one process, and its patience with an outage."""

import asyncio
import contextvars
import logging
import os
import time
import weakref
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import psycopg
from psycopg import AsyncClientCursor, AsyncConnection
from psycopg_pool import AsyncConnectionPool, PoolClosed

from victor.journal.pages import superseded
from victor.postgres import schema
from victor.postgres.address import Address
from victor.postgres.session import AdvisoryLock
from victor.runtime.bridge import background_loop, on_loop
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
    """Serves any thread or event loop. It connects at its first use, and again after a fork."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.patience = 15.0
        """For how many seconds a call is tried again while the server is away."""
        self._open: dict[int, _Connections] = {}
        """By process. A forked child leaves those of its parent alone."""

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        """The loop that owns the connections. No user's code runs on it, to hold it up."""
        return background_loop("postgres")

    @property
    def pool(self) -> AsyncConnectionPool[Any]:
        """For use within `patiently`."""
        return self._open[os.getpid()].pool

    @property
    def is_open(self) -> bool:
        return os.getpid() in self._open and self._open[os.getpid()].is_open

    async def open(self) -> None:
        """Connect now, and create or migrate the tables if need be."""
        await on_loop(self._connect(), self.loop)

    async def aclose(self) -> None:
        async def close() -> None:
            if connections := self._open.pop(os.getpid(), None):
                await connections.close()

        await on_loop(close(), self.loop)

    async def session(self) -> int:
        """The key of a lock that is held for as long as this process lives."""
        return await self.patiently(lambda: self._open[os.getpid()].session.hold())

    async def run(self, *statements: Statement) -> list[Any]:
        """Run statements as one transaction, and return the rows of the last.

        They travel as one message, so a process that freezes holds no lock. They must be safe to
        run twice, since a lost reply looks like a lost request.
        """
        return await self.patiently(lambda: self._run(statements))

    async def run_once(self, *statements: Statement) -> list[Any]:
        return await on_loop(self._run(statements), self.loop)

    async def patiently(self, call: Callable[[], Awaitable[T]]) -> T:
        """Make `call` on `loop`, and again for as long as the server is away."""
        return await on_loop(self._patiently(call), self.loop)

    async def _run(self, statements: Sequence[Statement]) -> list[Any]:
        async with self.pool.connection() as connection, AsyncClientCursor(connection) as cursor:
            await cursor.execute(";".join(cursor.mogrify(*each) for each in statements))
            await cursor.set_result(-1)
            return await cursor.fetchall() if cursor.description else []

    async def _connect(self) -> None:
        if os.getpid() not in self._open:
            made = self._open[os.getpid()] = _Connections(self.address)
            weakref.finalize(self, made.abandon, os.getpid(), self.loop).atexit = False
        connections = self._open[os.getpid()]
        async with connections.opening:
            if not connections.is_open:
                await schema.prepare(self.address)
                # The pool's tasks outlive this caller, and must not keep its context alive.
                await asyncio.Task(connections.pool.open(), context=contextvars.Context())
                connections.is_open = True

    async def _patiently(self, call: Callable[[], Awaitable[T]]) -> T:
        delay, failed = 0.02, None
        with self.address.explained():
            while True:
                await self._connect()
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


class _Connections:
    def __init__(self, address: Address) -> None:
        self.session = AdvisoryLock(address)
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
        self.opening = asyncio.Lock()
        self.is_open = False

    async def close(self) -> None:
        await self.session.close()
        await self.pool.close()

    def abandon(self, process: int, loop: asyncio.AbstractEventLoop) -> None:
        """Close from any thread without waiting, as the garbage collector must."""
        if process == os.getpid():
            asyncio.run_coroutine_threadsafe(self.close(), loop)


def _may_pass(error: psycopg.Error) -> bool:
    is_lasting = isinstance(error, PoolClosed) or (error.sqlstate or "").startswith(_TOO_BIG)
    return isinstance(error, psycopg.OperationalError) and not is_lasting


async def _configure(connection: AsyncConnection[Any]) -> None:
    # The functions in schema.sql take a run's lock, and then must see what its last holder wrote.
    await connection.execute("SET default_transaction_isolation = 'read committed'")
    await connection.execute("SET victor.keeps_index = on")
