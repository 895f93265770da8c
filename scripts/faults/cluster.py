"""Runs with approvals on three workers, while workers die and freeze and Postgres restarts.

Fails if a run is lost, an effect is missing or repeats unasked, or a state goes backwards.
The models are scripted. The workers, their signals and the database are real.
"""

import argparse
import asyncio
import itertools
import os
import random
import secrets
import shutil
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from scripts.faults import cluster_team
from scripts.faults.cluster_team import EFFECTS, MEMBERS, TOOLS
from tests.support.fleet import Fleet, Worker, until
from tests.support.postgres import Postgres
from victor.cluster import open_runs
from victor.cluster.runs import ClusterRuns
from victor.journal.journal import Journal
from victor.journal.pages import page_name
from victor.journal.records import CallEnded, CallStarted, ModelStarted, Replied
from victor.runs import Job, Waiting

WORKERS = 3
TEAM = "orders.py:team"
QUICK = (8, ["kill", "freeze", "restart"])
FULL = (20, ["kill"] * 4 + ["freeze"] * 3 + ["restart"] * 2 + ["drain"])
"""The runs submitted before each fault, and the faults."""

_RESULTS = """SELECT DISTINCT ON (thread_id) thread_id, checkpoint -> 'channel_values' ? 'result'
    FROM checkpoints WHERE checkpoint_ns = '' ORDER BY thread_id, checkpoint_id DESC"""


class Chaos:
    def __init__(self, server: Postgres, fleet: Fleet, runs: ClusterRuns, seed: int) -> None:
        self.server, self.fleet, self.runs = server, fleet, runs
        self.random = random.Random(seed)
        self.workers: list[Worker] = []
        self.jobs: list[Job] = []
        self.problems: list[str] = []
        self.finished: set[str] = set()
        self.with_result: set[str] = set()
        self.permitted: Counter[str] = Counter()
        """By effect, how many approvals it has had."""
        self.tally: Counter[str] = Counter()
        self.restarting = asyncio.Lock()

    async def play(self, wave: int, faults: list[str]) -> None:
        self.workers += await asyncio.gather(*(self.fleet.start(TEAM) for _ in range(WORKERS)))
        async with asyncio.TaskGroup() as group:
            attending = group.create_task(self.attend())
            for fault in self.random.sample(faults, len(faults)):
                await self.strike(fault, wave)
            await until(lambda: len(self.finished) == len(self.jobs), "the last runs")
            attending.cancel()
        for worker in self.workers:
            worker.send(signal.SIGTERM)
        for worker in self.workers:
            if code := await worker.exit_code():
                self.problems.append(f"Worker {worker.id} exited with {code}.")

    async def strike(self, fault: str, wave: int) -> None:
        """The victim is a worker that holds runs, at some moment in their course."""
        victim = None
        while victim is None:
            await self.submit(wave)
            await asyncio.sleep(self.random.uniform(0.3, 0.9))
            await until(lambda: self.busy() or len(self.finished) == len(self.jobs), "work")
            victim = self.random.choice(self.busy() or [None])
        held, began = self.fleet.held_by(victim), time.monotonic()
        match fault:
            case "kill" | "drain":
                victim.send(signal.SIGKILL if fault == "kill" else signal.SIGTERM)
                self.workers[self.workers.index(victim)] = await self.fleet.start(TEAM)
            case "freeze":
                victim.send(signal.SIGSTOP)
                await until(lambda: self.finished >= set(held), "a frozen worker's runs")
                victim.send(signal.SIGCONT)
            case "restart":
                async with self.restarting:
                    await asyncio.to_thread(self.server.stop, crash=True)
                    await asyncio.sleep(self.random.uniform(0.5, 2))
                    await asyncio.to_thread(self.server.start)
        print(f"{fault:8} hit {len(held):2} runs of one worker ({time.monotonic() - began:.1f} s)")

    def busy(self) -> list[Worker]:
        return [worker for worker in self.workers if self.fleet.held_by(worker)]

    async def submit(self, count: int) -> None:
        for _ in range(count):
            job = Job.new(TEAM, f"order-{len(self.jobs)}", folder=self.fleet.folder)
            await self.runs.submit(job)
            self.jobs.append(job)

    async def attend(self) -> None:
        while True:
            async with self.restarting:
                await self.look()
                for waiting in await self.runs.requests():
                    await self.answer(waiting)
            await asyncio.sleep(0.2)

    async def answer(self, waiting: Waiting) -> None:
        """Like a careful person: where an outcome is unknown, first see whether it happened."""
        request, decision = waiting.request, {"type": "approve"}
        effect = f"{waiting.run.task} {request.member} {request.question.name}"
        self.tally[request.question.kind] += 1
        if request.question.kind == "outcome_unknown" and self.effects()[effect]:
            decision = {"type": "respond", "message": "done"}
        else:
            self.permitted[effect] += 1
            if request.question.kind == "approval" and self.effects()[effect]:
                self.problems.append(f"{effect} happened before its approval.")
        await self.runs.answer(waiting.run, request.id, decision)

    async def look(self) -> None:
        """Neither Victor's state nor LangGraph's may go back from a result."""
        finished = {run.id for run in await self.runs.list() if run.state == "finished"}
        with_result = {thread for thread, has in self.fleet.sql(_RESULTS) if has}
        for run in (self.finished - finished) | (self.with_result - with_result):
            self.problems.append(f"Run {run} had finished, and went backwards.")
        self.finished, self.with_result = finished, with_result

    def effects(self) -> Counter[str]:
        return Counter((self.fleet.folder / EFFECTS).read_text().splitlines())

    async def judge(self) -> None:
        await self.look()
        effects, unasked = self.effects(), 0
        for job in self.jobs:
            if job.id not in self.finished:
                self.problems.append(f"Run {job.id} was lost: {await self.runs.get(job)}")
            journal = await self.runs.journal(job)
            self.problems += _repeated_steps(journal)
            if len(await journal.pages.read(page_name("run", job.id))) != len(journal.commits):
                self.problems.append(f"Run {job.id} took a write from a replaced worker.")
            for member, tool in itertools.product(MEMBERS, TOOLS):
                effect = f"{job.task} {member} {tool}"
                most = self.permitted[effect] + (tool == "reserve")
                unasked += max(effects[effect] - most, 0)
                if not 1 <= effects[effect] <= most:
                    self.problems.append(f"{effect} happened {effects[effect]} times, of {most}.")
        logs = "".join(worker.log for worker in self.fleet.workers)
        print(
            f"{len(self.finished)} of {len(self.jobs)} runs finished, with {effects.total()} "
            f"effects ({effects.total() - len(effects)} repeats, {unasked} of them unasked), "
            f"{self.tally['approval']} approvals and {self.tally['outcome_unknown']} unknown "
            "outcomes asked about.\n"
            f"The fence stopped {logs.count('taken over')} runs in workers that had been replaced."
        )


def _repeated_steps(journal: Journal) -> Iterator[str]:
    done = set()
    for record in (record for commit in journal.commits for record in commit.records):
        if isinstance(record, ModelStarted | Replied | CallStarted | CallEnded):
            if (place := (record.key, record.step)) in done:
                yield f"Run {journal.run} made the finished step {place} again."
            if isinstance(record, Replied | CallEnded):
                done.add(place)


async def _run(server: Postgres, fleet: Fleet, quick: bool, seed: int) -> list[str]:
    async with open_runs(fleet.url) as runs:
        chaos = Chaos(server, fleet, runs, seed)
        try:
            await chaos.play(*(QUICK if quick else FULL))
        except* TimeoutError as errors:
            chaos.problems += map(str, errors.exceptions)
        await chaos.judge()
        return chaos.problems


def main(quick: bool, seed: int) -> int:
    print(f"Cluster chaos, with scripted models. Seed {seed}.")
    began, folder = time.monotonic(), Path(tempfile.mkdtemp(prefix="victor-chaos-"))
    shutil.copy(cluster_team.__file__, folder / TEAM.partition(":")[0])
    (folder / EFFECTS).touch()
    with Postgres() as server, Fleet(server.url(), folder) as fleet:
        problems = asyncio.run(_run(server, fleet, quick, seed))
    print(f"It took {time.monotonic() - began:.0f} s, at a load of {os.getloadavg()[0]:.1f}.")
    if problems:
        print(*problems, f"The workers' logs are in {folder}.", sep="\n")
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    raise SystemExit(main(**vars(parser.parse_args())))
