"""Takeover, scaling, and the cost of waiting runs, on real workers and a local Postgres.

The models are scripted, and their latency is a sleep. The server does not sync to disk.
"""

import asyncio
import os
import shutil
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

from langchain_core.messages import BaseMessage

from scripts.benchmarks.measuring import Target, show
from tests.support.fleet import Fleet, until
from tests.support.postgres import Postgres
from victor import Member, UnifiedTeamCoordinator
from victor.cluster import open_runs
from victor.cluster.runs import ClusterRuns
from victor.runs import Job
from victor.testing import ScriptedModel, call

LATENCY = 1.0
SLOTS = 8


async def _slow_reply(messages: list[BaseMessage]) -> str:
    await asyncio.sleep(LATENCY)
    return "A reply of a few words."


def send() -> str:
    """Send the notice."""
    return "sent"


_slow, _asking = ScriptedModel.always(_slow_reply), ScriptedModel.by_turn(call("send"), "Sent.")
slow = UnifiedTeamCoordinator("pipeline", [Member(id, model=_slow) for id in "abc"])
asking = UnifiedTeamCoordinator(
    "pipeline", [Member("a", model=_asking, tools=[send], policy={"send": "ask"})]
)
SLOW, ASKING = "teams.py:slow", "teams.py:asking"


class Bench:
    def __init__(self, fleet: Fleet, runs: ClusterRuns) -> None:
        self.fleet, self.runs = fleet, runs
        self.rows: list[tuple[str, object, float]] = []

    def note(self, what: str, figure: object) -> None:
        self.rows.append((what, figure, os.getloadavg()[0]))

    async def submit(self, team: str, count: int) -> list[Job]:
        jobs = [Job.new(team, "Go.", folder=self.fleet.folder) for _ in range(count)]
        for start in range(0, count, SLOTS):
            await asyncio.gather(*map(self.runs.submit, jobs[start : start + SLOTS]))
        return jobs

    async def settle(self) -> None:
        due = "SELECT FROM dbos.workflow_status WHERE status IN ('ENQUEUED', 'PENDING') LIMIT 1"
        while self.fleet.sql(due):  # noqa: ASYNC110
            await asyncio.sleep(0.5)

    async def rate(self, count: int) -> float:
        """Runs a second, from the first submission to the last ending."""
        began = time.time()
        jobs = await self.submit(SLOW, count)
        await self.settle()
        found = [await self.runs.get(job) for job in jobs]
        assert all(run.state == "finished" for run in found)
        return count / (max(run.updated for run in found) - began)

    async def takeover(self) -> float:
        """From SIGKILL to the run's next entry in the journal."""
        [job] = await self.submit(SLOW, 1)
        await until(lambda: self.runs.history(job))
        victim = next(worker for worker in self.fleet.workers if self.fleet.held_by(worker))
        victim.send(signal.SIGKILL)
        killed = time.time()
        await self.fleet.start(SLOW, ASKING, "-c", str(SLOTS))
        await self.runs.wait(job)
        return next(a.at for a in await self.runs.history(job) if a.kind == "team_resume") - killed

    async def answers(self, count: int) -> float:
        """The median time from an answer to the end of a run that has one step left."""
        times = []
        for job in await self.submit(ASKING, count):
            await self.runs.wait(job)
            [waiting] = await self.runs.requests(job)
            began = time.time()
            await self.runs.answer(job, waiting.request.id, {"type": "approve"})
            await self.runs.wait(job)
            times.append((await self.runs.get(job)).updated - began)
        return statistics.median(times)

    def spent(self) -> tuple[int, int, int]:
        """The writing transactions, the bytes of log, and the bytes of tables so far."""
        query = """SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint,
            (pg_current_wal_insert_lsn() - '0/0')::bigint, pg_database_size(current_database())"""
        return tuple(self.fleet.sql(query)[0])

    async def measure(self, quick: bool) -> None:
        rounds, crowd, trials = (2, 200, 1) if quick else (5, 10_000, 3)
        rates = []
        for workers in (1, 3):
            while len(self.fleet.workers) < workers:
                await self.fleet.start(SLOW, ASKING, "-c", str(SLOTS))
            await self.rate(workers * SLOTS)
            rates.append(await self.rate(workers * SLOTS * rounds))
            self.note(f"runs a second, {workers} x {SLOTS} slots", f"{rates[-1]:.2f}")
        self.note("three workers against one", Target(rates[1] / rates[0], ">=", 2.7))
        self.note("answer to end, median", f"{await self.answers(2 * trials + 1):.2f} s")
        takeovers = [await self.takeover() for _ in range(trials)]
        self.note(f"takeover, worst of {trials}, s", Target(max(takeovers), "<=", 10, ".1f"))

        before, began = self.spent(), time.monotonic()
        await self.submit(ASKING, crowd)
        await self.settle()
        self.note(f"{crowd:,} runs up to their request", f"{time.monotonic() - began:.0f} s")
        writes, log, size = ((b - a) / crowd for a, b in zip(before, self.spent(), strict=True))
        self.note("  writing transactions for each", f"{writes:.1f}")
        self.note("  kB of log, and of tables", f"{log / 1e3:.0f}, {size / 1e3:.0f}")
        held = sum(len(self.fleet.held_by(worker)) for worker in self.fleet.workers)
        self.note("  waiting runs held by a worker", Target(held, "=", 0, "d"))
        began = time.monotonic()
        assert len(await self.runs.requests()) == crowd
        self.note("  listing all their requests", f"{time.monotonic() - began:.2f} s")
        rate = await self.rate(3 * SLOTS * rounds)
        self.note("  runs a second beside them", rate)
        self.note("  that over the rate without them", Target(rate / rates[1], ">=", 0.95))
        self.note("  answer to end, median", f"{await self.answers(2 * trials + 1):.2f} s")


async def _run(fleet: Fleet, quick: bool) -> None:
    async with open_runs(fleet.url) as runs:
        await (bench := Bench(fleet, runs)).measure(quick)
    show("Workers", ["", "", "load"], bench.rows)


def main(quick: bool) -> None:
    print(f"Scripted models. A timed run makes 3 calls of {LATENCY:.0f} s. {os.cpu_count()} cores.")
    with tempfile.TemporaryDirectory() as folder, Postgres() as server:
        shutil.copy(__file__, Path(folder, "teams.py"))
        with Fleet(server.url(), Path(folder)) as fleet:
            asyncio.run(_run(fleet, quick))


if __name__ == "__main__":
    main(quick="--quick" in sys.argv)
