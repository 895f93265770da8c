"""What a resume costs late in a run of many approvals, each given by a fresh `invoke`."""

import asyncio
import time
from collections.abc import Callable
from statistics import median
from typing import Any

from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from langgraph.types import Command

from scripts.benchmarks.measuring import Target, scratch_file, show
from scripts.benchmarks.rivals import TASK, Counting, fetcher, open_saver, run
from scripts.benchmarks.scaling import Direct
from victor import Limits, Member, UnifiedTeamCoordinator
from victor.journal import contents

EARLY = 20
_AROUND = 4
_GATED: Any = {"policy": {"fetch": "ask"}}


def models(count: int, approvals: int) -> list[Member]:
    model, tools = Direct(turns=approvals // count + 1), [fetcher(1000)]
    return [Member(f"m{n}", model=model, tools=tools, **_GATED) for n in range(count)]


def function(approvals: int) -> list[Member]:
    async def work(task: str, ctx: Any) -> str:
        for page in range(approvals):
            await ctx.approve(f"page/{page}", {"page": page})
            await ctx.step(f"page/{page}", lambda: "x" * 1000)
        return "Done."

    return [Member("m", agent=work)]


def graph(approvals: int) -> list[Member]:
    agent = create_agent(Counting(turns=approvals + 1), [fetcher(1000)])
    return [Member("m", agent=agent, **_GATED)]


ELSEWHERE = "With nothing kept, as in another process"
CHAT = {"messages": [HumanMessage("Work.")]}
CASES: dict[str, tuple[Callable[[int], list[Member]], str, Any]] = {
    "A model member": (lambda approvals: models(1, approvals), "own", TASK),
    ELSEWHERE: (lambda approvals: models(1, approvals), "own", TASK),
    "On the stock saver": (lambda approvals: models(1, approvals), "stock", TASK),
    "In a conversation": (lambda approvals: models(1, approvals), "own", CHAT),
    "Four model members": (lambda approvals: models(4, approvals), "own", TASK),
    "A function member": (function, "own", TASK),
    "A graph member": (graph, "own", TASK),
}


async def resumes(
    members: list[Member], store: str, input: Any, *, keeps: bool = True
) -> list[float]:
    """The CPU of each resume, which approves one request."""
    costs = []
    team = UnifiedTeamCoordinator("parallel", members, limits=Limits(max_model_calls=None))
    with scratch_file() as path:
        async with open_saver(store, path) as saver:
            app = team.graph(saver)
            output = await run(app, input)
            while waiting := output.get("__interrupt__"):
                decision = {"id": waiting[0].value["action_requests"][0]["id"], "type": "approve"}
                if not keeps:
                    contents._kept.clear()
                start = time.process_time()
                output = await run(app, Command(resume={"decisions": [decision]}))
                costs.append(time.process_time() - start)
    return costs


async def report(late: int) -> None:
    rows = []
    for name, (members, store, input) in CASES.items():
        costs = await resumes(members(late + 2 * _AROUND), store, input, keeps=name != ELSEWHERE)
        first, last = (1000 * median(costs[n - _AROUND : n + _AROUND]) for n in (EARLY, late))
        each = 1000 * (last - first) / (late - EARLY)
        rows.append([name, first, last, Target(last / first, "<=", 2), each])
    header = ["", f"after {EARLY}", f"after {late}", "ratio", "µs for each earlier one"]
    show("CPU of one resume, in ms", header, rows)


def main(quick: bool) -> None:
    asyncio.run(report(60 if quick else 400))
