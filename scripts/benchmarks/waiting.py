"""Wall time against the critical path, with model latency and approvals that come at once.

Member `n` meets a gate on its turn `n`, so that each waits at another time.
"""

import asyncio
from typing import Any

from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatResult
from langchain_core.tools import tool
from langgraph.types import Command

from scripts.benchmarks.measuring import Target, scratch_file, show, wall
from scripts.benchmarks.rivals import Counting, fetcher, open_saver, peer_agent, peer_graph, run
from victor import Member, UnifiedTeamCoordinator

MEMBERS = 4
TURNS = 6


class Slow(Counting):
    latency: float
    gate: int

    async def _agenerate(
        self, messages: list[BaseMessage], *args: Any, **kwargs: Any
    ) -> ChatResult:
        await asyncio.sleep(self.latency)
        result = self._generate(messages)
        for call in result.generations[0].message.tool_calls:
            if call["id"] == str(self.gate):
                call["name"] = "publish"
        return result


@tool
async def publish(page: int) -> str:
    """Publish a page."""
    return "published"


async def approver(request: object) -> dict[str, str]:
    return {"type": "approve"}


async def drive_peer(graph: Any) -> None:
    output = await run(graph)
    while waiting := output.get("__interrupt__"):
        approvals = {pause.id: {"decisions": [{"type": "approve"}]} for pause in waiting}
        output = await run(graph, Command(resume=approvals))


async def compare(latency: float) -> list[object]:
    models = [Slow(turns=TURNS, latency=latency, gate=n + 1) for n in range(MEMBERS)]
    tools = [fetcher(1000), publish]
    members = [
        Member(f"m{n}", model=model, tools=tools, policy={"publish": "ask"})
        for n, model in enumerate(models)
    ]
    gate = [HumanInTheLoopMiddleware({"publish": True})]
    agents = [peer_agent(model, tools, middleware=gate) for model in models]
    with scratch_file() as one, scratch_file() as other:
        async with open_saver("own", one) as own, open_saver("stock", other) as stock:
            team = UnifiedTeamCoordinator("parallel", members, approver=approver)
            times = (
                await wall(run(team.graph(own))),
                await wall(drive_peer(peer_graph(agents, stock))),
            )
    ours, theirs = (seconds / (TURNS * latency) for seconds in times)
    return [latency, TURNS * latency, Target(ours, "<=", 1.05), theirs]


async def report(quick: bool) -> None:
    await compare(0.001)
    rows = [await compare(latency) for latency in ([0.2] if quick else [0.2, 1.0])]
    header = ["latency, s", "critical path, s", "Victor", "peer"]
    show(f"Wall time over the critical path, {MEMBERS} members x {TURNS} turns", header, rows)


def main(quick: bool) -> None:
    asyncio.run(report(quick))
