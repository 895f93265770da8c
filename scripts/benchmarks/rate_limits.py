"""Members under a provider's rate limit, through the real clients and the loopback server.

The limits are scaled down from a minute to a second or two, so that a case takes seconds.
"""

import asyncio
import logging
import math
import multiprocessing
import os
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from statistics import median
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware
from langchain.chat_models import init_chat_model
from langchain_core.tools import tool

from scripts.benchmarks.measuring import Target, scratch_file, show
from tests.calls.simulation import Simulation
from tests.support.loopback import Loopback, Reply
from tests.support.rate_limits import Bucket, Limiter
from victor import Limits, Member, SqliteCheckpointer, UnifiedTeamCoordinator
from victor.calls.throttle import Throttle
from victor.testing import call

LATENCY = 0.1
TASK = "Work. " * 300


@dataclass(frozen=True)
class Case:
    api: str
    headers: str
    members: int
    turns: int
    limited: str
    size: int
    rate: int

    def __str__(self) -> str:
        limit = f"{self.rate:,} {self.limited}/s, {self.size:,} at once"
        return f"{self.members} x {self.turns}, {limit}"


CASES = (
    Case("openai", "openai", 8, 12, "requests", 15, 15),
    Case("anthropic", "anthropic", 64, 2, "requests", 30, 15),
    Case("anthropic", "anthropic", 8, 12, "tokens", 50_000, 25_000),
    Case("openai", "openai", 64, 2, "tokens", 12_000, 12_000),
    Case("openai", "none", 8, 12, "tokens", 25_000, 25_000),
    Case("openai", "none", 64, 2, "requests", 18, 18),
)


@tool
async def look() -> str:
    """Look something up."""
    return "word " * random.randint(50, 350)


def serve(case: Case, pipe: Connection) -> None:
    limiter = Limiter(case.headers, **{case.limited: Bucket(case.size, case.rate)})

    def answer(request: Any) -> Reply:
        return Reply("Done.") if request.turn + 1 == case.turns else Reply(calls=[call("look")])

    step = limiter.guard(answer, lambda: LATENCY * random.uniform(0.5, 1.5))
    with Loopback(always=step) as server:
        pipe.send((server.name(case.api), server.options(case.api)))
        pipe.recv()
        pipe.send((limiter.taken, limiter.refusals, limiter.least_seconds()))


@contextmanager
def provider(case: Case) -> Iterator[Connection]:
    """In a process of its own, so that it keeps time whatever the client does."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=serve, args=(case, theirs))
    process.start()
    try:
        yield ours
    finally:
        process.kill()
        process.join()


async def victor(case: Case, name: str, options: dict[str, Any]) -> int:
    model = init_chat_model(name, **options)
    members = [Member(f"m{n}", model=model, tools=[look]) for n in range(case.members)]
    with scratch_file() as path, SqliteCheckpointer(path) as saver:
        limits = Limits(max_parallel=case.members)
        team = UnifiedTeamCoordinator("parallel", members, limits=limits, checkpointer=saver)
        await team.ainvoke({"task": TASK}, {"configurable": {"thread_id": "bench"}})
    return case.members


async def peer(case: Case, name: str, options: dict[str, Any]) -> int:
    """All on its defaults: two retries by the middleware, each with two more by the client."""
    middleware = [ModelRetryMiddleware[Any, Any]()]
    agent: Any = create_agent(init_chat_model(name, **options), [look], middleware=middleware)
    runs = (agent.ainvoke({"messages": [("user", TASK)]}) for _ in range(case.members))
    return sum(done["messages"][-1].text == "Done." for done in await asyncio.gather(*runs))


def measure(case: Case, side: Any) -> tuple[int, float, float]:
    """The members that finished, their time over the least, and the refusals for 100 calls."""
    with provider(case) as pipe:
        finished = asyncio.run(side(case, *pipe.recv()))
        end = time.time()
        pipe.send(None)
        taken, refusals, least = pipe.recv()
    ratio = (end - taken[0][0]) / max(least + LATENCY, case.turns * LATENCY)
    return finished, ratio if finished == case.members else math.inf, 100 * refusals / len(taken)


def simulate(count: int) -> None:
    """Limits of real length, drawn at random, for the throttle alone on a simulated clock."""
    choose, ratios, refusals = random.Random(11).choice, [], []
    for seed in range(count):
        members, turns = choose([(8, 16), (24, 6), (64, 3)])
        limited, unit = choose([("requests", 1), ("tokens", 1000)])
        size, latency = unit * choose([3, 5, 10, 20, 40]), choose([0.2, 1, 3, 8])
        buckets = {limited: Bucket(size, size / choose([2, 10, 60, 60]))}
        headers = choose(["openai", "anthropic", "retry-after", "none"])
        paced = Simulation(headers, buckets, latency=latency, seed=seed)
        seconds = paced.run(members, turns)
        free = Simulation("none", {}, latency=latency, seed=seed)
        free.throttle = Throttle(math.inf)
        least = max(paced.limiter.least_seconds() + latency, free.run(members, turns))
        ratios.append(seconds / least)
        refusals.append(100 * paced.refusals / (members * turns))
    rows = [
        ("Time over the least", median(ratios), max(ratios), sum(x > 1.25 for x in ratios)),
        ("Refusals for 100 calls", median(refusals), max(refusals), sum(x >= 30 for x in refusals)),
    ]
    show(f"{count} simulated limits", ["", "Median", "Worst", "Cases that miss the goal"], rows)


def main(quick: bool) -> None:
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)
    for api in "openai", "anthropic":
        # A client's first request loads much of its package.
        measure(Case(api, "none", 1, 2, "requests", 9, 9), victor)
    rows = []
    for case in CASES[:2] if quick else CASES:
        finished, ratio, refusals = measure(case, victor)
        ours = (
            Target(finished, "=", case.members, "d"),
            Target(ratio, "<=", 1.25),
            Target(refusals, "<", 30, ".0f"),
        )
        rows.append((case, case.api, case.headers, *ours, *measure(case, peer)))
    sides = ("finished", "time over the least", "refusals for 100 calls")
    header = [f"{side}: {name}" for side in ("Victor", "Peer") for name in sides]
    title = f"Under a rate limit, at a load average of {os.getloadavg()[0]:.1f}"
    show(title, ["Members x turns, limit", "Client", "Headers", *header], rows, labels=3)
    simulate(40 if quick else 400)
