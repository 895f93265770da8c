"""How others tell that this process is alive, and so that the runs which it holds are busy."""

import asyncio
import contextvars
import secrets

import psycopg

from victor.postgres.address import Address

# The server drops the connection of a machine that has vanished, but never for being idle.
_SETTINGS = """SET idle_session_timeout = 0; SET tcp_user_timeout = 10000;
    SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3"""
_RETRY = 0.2
_PATIENCE = 2.0


class AdvisoryLock:
    """An advisory lock on a connection of its own, which is taken again after an outage.

    Postgres frees it when the process dies. Until it is back, another caller may take a run over,
    and the fence then stops this one.
    """

    def __init__(self, address: Address) -> None:
        self._address = address
        self._key = secrets.randbits(63)
        self._keeper: asyncio.Task[None] | None = None
        self._is_held = asyncio.Event()
        self._failure = "no connection was made"

    async def hold(self) -> int:
        """The lock's key, once it is held. Raises `OperationalError` while it cannot be."""
        self._keeper = self._keeper or asyncio.Task(self._keep(), context=contextvars.Context())
        try:
            await asyncio.wait_for(self._is_held.wait(), _PATIENCE)
        except TimeoutError:
            raise psycopg.OperationalError(self._failure) from None
        return self._key

    async def close(self) -> None:
        if self._keeper:
            self._keeper.cancel()
            await asyncio.wait([self._keeper])

    async def _keep(self) -> None:
        while True:
            try:
                await self._hold_while_connected()
            except psycopg.Error as error:
                self._failure = str(error)
            await asyncio.sleep(_RETRY)

    async def _hold_while_connected(self) -> None:
        connection = await psycopg.AsyncConnection.connect(self._address.conninfo, autocommit=True)
        try:
            await connection.execute(f"{_SETTINGS}; SELECT pg_advisory_lock({self._key})")
            self._is_held.set()
            async for _ in connection.notifies():
                pass  # None ever comes. Waiting for one is how a lost connection shows at once.
        finally:
            self._is_held.clear()
            await connection.close()
