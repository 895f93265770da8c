"""Who may write to a run: a worker under a lease, or any other caller under a hold."""

import asyncio
import concurrent.futures
import secrets
from contextlib import suppress
from dataclasses import dataclass

from victor.errors import RunBusyError, StoreError
from victor.journal.inbox import StopRequest
from victor.postgres.database import OF_RUN, Database, Statement

_LEAVING = 2.0


@dataclass(slots=True)
class Lease:
    thread: str
    run: str
    epoch: int
    team: str
    deaths: int
    """How many workers were lost with this run since its last finished step."""
    stop: StopRequest | None
    """What was asked of an earlier holder that did not get to it."""
    proposal: bytes | None
    hands_on: bool = False
    """Whether the worker is shutting down, so that a stop is no wish of the user's."""
    is_released: bool = False

    def fence(self) -> Statement:
        return fence(self.thread, self.run, self.epoch)

    def check(self) -> Statement:
        """The fence of a read, which takes no lock unless it is about to fail."""
        query, values = self.fence()
        held = f"SELECT FROM victor_runs {OF_RUN} AND epoch = %s"
        return f"{query} WHERE NOT EXISTS ({held})", (*values, *values)


class Hold:
    """Keeps other callers out of a run until it is dropped, the run leaves or the process dies.

    Both steps go on in the database's loop even if their caller is cancelled, since a hold that
    was left behind would keep the run busy for as long as this process lives.
    """

    def __init__(self, database: Database, thread: str, run: str) -> None:
        self._database = database
        self._values = thread, run, new_token()
        self._taking: concurrent.futures.Future[int] | None = None

    async def take(self, *first: Statement) -> int:
        """Return the run's new epoch, or raise `RunBusyError`."""

        async def take() -> int:
            hold = "SELECT victor_hold(%s, %s, %s, %s)"
            session = await self._database.session()
            [(epoch,)] = await self._database.run(*first, (hold, (*self._values, session)))
            return int(epoch)

        self._taking = asyncio.run_coroutine_threadsafe(take(), self._database.loop)
        return await asyncio.shield(asyncio.wrap_future(self._taking))

    async def drop(self) -> None:
        dropping = asyncio.run_coroutine_threadsafe(self._drop(), self._database.loop)
        await asyncio.wait([asyncio.wrap_future(dropping)], timeout=_LEAVING)

    async def _drop(self) -> None:
        assert self._taking
        with suppress(RunBusyError, StoreError):
            await asyncio.wrap_future(self._taking)
        query = f"UPDATE victor_runs SET token = NULL {OF_RUN} AND token = %s"
        while self._database.is_open:
            with suppress(StoreError):
                await self._database.run((query, self._values))
                return
            await asyncio.sleep(_LEAVING)


async def held_run(database: Database, thread: str, unless: str) -> str | None:
    """A run of the thread that a live caller holds, `unless` the graph has that checkpoint."""
    query = """SELECT id FROM victor_runs
        WHERE thread = %s AND token IS NOT NULL AND victor_is_connected(session)
        AND NOT EXISTS (SELECT FROM checkpoints
            WHERE thread_id = %s AND checkpoint_ns = '' AND checkpoint_id = %s) LIMIT 1"""
    return next((run for (run,) in await database.run((query, (thread, thread, unless)))), None)


async def claim(
    database: Database, thread: str, run: str, worker: str, workflow: str
) -> Lease | None:
    """None where the run has been stopped or taken over since `worker` dequeued `workflow`."""
    query = "SELECT epoch, queue, deaths, stop, proposal FROM victor_claim(%s, %s, %s, %s, %s)"
    # An earlier entrant that was no worker may live on, and must not vouch for this one.
    forget = f"UPDATE victor_runs SET session = NULL {OF_RUN} AND workflow = %s"
    rows = await database.run(
        (forget, (thread, run, workflow)), (query, (thread, run, new_token(), worker, workflow))
    )
    return Lease(thread, run, *rows[0]) if rows else None


async def deaths_so_far(database: Database, thread: str, run: str) -> int:
    """What a claim would count."""
    query = f"SELECT deaths + (holder IS NOT NULL)::integer FROM victor_runs {OF_RUN}"
    return sum(deaths for (deaths,) in await database.run((query, (thread, run))))


def new_token() -> str:
    """Tells an entrant that tries again, having missed the reply, from a new one."""
    return secrets.token_hex(8)


def fence(thread: str, run: str, epoch: int) -> Statement:
    return "SELECT victor_fence(%s, %s, %s)", (thread, run, epoch)


def release(thread: str, run: str, *, hand_on: bool) -> Statement:
    return "SELECT victor_release(%s, %s, %s)", (thread, run, hand_on)
