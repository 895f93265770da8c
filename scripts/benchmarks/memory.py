"""How much memory the process that drives a run holds, early in the run and ten times later."""

import asyncio
import gc
import tracemalloc
from collections.abc import Callable
from typing import Any

from langchain_core.messages import AIMessage

from scripts.benchmarks.measuring import Target, scratch_file, show
from scripts.benchmarks.rivals import CONFIG, TASK, fetcher
from scripts.benchmarks.scaling import Direct
from victor import Limits, Member, SqliteCheckpointer, UnifiedTeamCoordinator

RESULT = 1000
LEVEL = 0.05
"""The kilobytes for each further model call up to which the heap counts as level."""


class Scripted(Direct):
    """Makes `turns` calls in all, or else answers at once. It also answers a call for a summary."""

    on_reply: Callable[[], int]

    async def ainvoke(self, input: Any, *args: Any, **kwargs: Any) -> AIMessage:
        number = self.on_reply()
        if number >= self.turns or (input[-1].type == "human" and len(input) > 2):
            return AIMessage("Done.")
        call = {"name": "fetch", "args": {"page": number}, "id": str(number)}
        return AIMessage("", tool_calls=[call])


async def held(steps: int, members: int, *, items: bool) -> list[int]:
    """The bytes that the run holds after a tenth of its model calls, and after all."""
    found, count = [], 0

    def on_reply() -> int:
        nonlocal count
        count += 1
        if count in (steps // 10, steps):
            gc.collect()
            found.append(tracemalloc.get_traced_memory()[0])
        return count

    model, tools = Scripted(turns=0 if items else steps, on_reply=on_reply), [fetcher(RESULT)]
    team = UnifiedTeamCoordinator(
        "parallel",
        [Member(f"m{n}", model=model, tools=tools, context_tokens=16_000) for n in range(members)],
        limits=Limits(max_model_calls=None),
    )
    input = {"items": list(range(steps))} if items else TASK
    with scratch_file() as path, SqliteCheckpointer(path) as saver:
        tracemalloc.start()
        async for _ in team.graph(saver).astream(input, CONFIG, stream_mode="custom"):
            pass
        tracemalloc.stop()
    return found


async def report(steps: int) -> None:
    await held(20, 1, items=False)
    rows = []
    for name, members in (("One member's turns", 1), ("Four members' turns", 4), ("Items", 1)):
        early, late = await held(steps, members, items=name == "Items")
        each = (late - early) / (steps - steps // 10) / 1000
        rows.append([name, early / 1e6, late / 1e6, Target(each, "<=", LEVEL)])
    header = ["", f"MB after {steps // 10}", f"MB after {steps}", "kB for each more"]
    show(f"Python's heap over a streamed run, with results of {RESULT} bytes", header, rows)


def main(quick: bool) -> None:
    asyncio.run(report(500 if quick else 3000))
