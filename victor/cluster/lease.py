"""A worker's hold on one run."""

import secrets
from dataclasses import dataclass

from victor.cluster.database import OF_RUN, Database, Statement
from victor.journal.inbox import StopRequest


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


async def claim(
    database: Database, thread: str, run: str, worker: str, workflow: str
) -> Lease | None:
    """None where the run has been stopped or taken over since `worker` dequeued `workflow`."""
    query = "SELECT epoch, queue, deaths, stop, proposal FROM victor_claim(%s, %s, %s, %s, %s)"
    rows = await database.run((query, (thread, run, new_token(), worker, workflow)))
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
