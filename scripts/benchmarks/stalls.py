"""For how long a run over many items keeps its caller's event loop from other work."""

import asyncio
import gc
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

from scripts.benchmarks.measuring import Target, scratch_file, show
from scripts.benchmarks.rivals import CONFIG
from scripts.benchmarks.scaling import Direct
from victor import Limits, Member, SqliteCheckpointer, TeamError, UnifiedTeamCoordinator


@dataclass
class Stall:
    """Seconds of CPU on the loop's thread, so that a busy machine adds nothing."""

    longest: float = 0.0
    without_collector: float = 0.0
    """Python's garbage collector stops any program for a time that grows with its heap."""


@asynccontextmanager
async def watched() -> AsyncIterator[Stall]:
    stall, collecting = Stall(), 0.0

    def on_collection(phase: str, info: Any) -> None:
        nonlocal collecting
        collecting += time.thread_time() * (1 if phase == "stop" else -1)

    async def tick() -> None:
        while True:
            began, collected = time.thread_time(), collecting
            await asyncio.sleep(0.002)
            took = time.thread_time() - began
            stall.longest = max(stall.longest, took)
            stall.without_collector = max(stall.without_collector, took - collecting + collected)

    gc.callbacks.append(on_collection)
    ticker = asyncio.Task(tick())
    try:
        yield stall
        await asyncio.sleep(0.01)
    finally:
        ticker.cancel()
        gc.callbacks.remove(on_collection)


async def stalls(formation: str, items: int, *, streamed: bool) -> list[Stall]:
    """A limit stops the run a few items short of its end, and a resume ends it."""
    found = []
    with scratch_file() as path, SqliteCheckpointer(path) as saver:
        for input, calls in (({"items": list(range(items))}, items - 20), (None, None)):
            members, limits = [Member("m", model=Direct(turns=1))], Limits(max_model_calls=calls)
            graph = UnifiedTeamCoordinator(formation, members, limits=limits).graph(saver)
            async with watched() as stall:
                with suppress(TeamError):
                    if streamed:
                        async for _ in graph.astream(input, CONFIG, stream_mode="custom"):
                            pass
                    else:
                        await graph.ainvoke(input, CONFIG)
            found.append(stall)
    return found


async def report(items: int) -> None:
    await stalls("parallel", 30, streamed=True)
    gc.collect()
    began = time.thread_time()
    gc.collect()
    print(f"Before any run, a full collection takes {1000 * (time.thread_time() - began):.0f} ms.")
    rows = []
    for formation, streamed in (("parallel", False), ("pipeline", True)):
        found = await stalls(formation, items, streamed=streamed)
        for part, stall in zip(("starting and running", "resuming and ending"), found, strict=True):
            seconds = stall.longest, stall.without_collector
            figures = [Target(1000 * each, "<=", 100, ".0f") for each in seconds]
            rows.append([formation, "streamed" if streamed else "invoked", part, *figures])
    header = ["", "", "", "longest", "without the garbage collector"]
    show(f"Stalls of the event loop with {items:,} items, in ms", header, rows, labels=3)


def main(quick: bool) -> None:
    asyncio.run(report(2000 if quick else 20_000))
