"""Bytes and CPU of a long chat: a team, a plain node on the same state, and `create_agent`."""

import asyncio
import os
import time
from collections.abc import Callable, Sequence
from statistics import median
from typing import Any

from langchain.agents import create_agent
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.graph import START, StateGraph

from scripts.benchmarks.measuring import Target, scratch_file, show
from scripts.benchmarks.rivals import Counting, open_saver, peer_agent, run
from victor import Member, TeamState, UnifiedTeamCoordinator

CHARACTERS = 450
SAMPLE = 11
"""The cost of a turn is the median of this many, the last of which is that turn."""
CONTEXT_TOKENS = 16_000
"""Full after some 60 turns, so that any later growth is owed to the thread and not the context."""


def text() -> str:
    return os.urandom(CHARACTERS // 2).hex()


class Chatty(Counting):
    turns: int = 1

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=AIMessage(text()))])


def team(saver: Any) -> Any:
    member = Member("m", model=Chatty(), context_tokens=CONTEXT_TOKENS)
    return UnifiedTeamCoordinator("pipeline", [member]).graph(saver)


def plain_node(saver: Any) -> Any:
    """What LangGraph spends on the team's state, whatever the node is."""

    async def reply(state: TeamState) -> Any:
        return {"messages": [AIMessage(text())]}

    return StateGraph(TeamState).add_node(reply).add_edge(START, "reply").compile(saver)


def peer(saver: Any) -> Any:
    return peer_agent(Chatty(), [], checkpointer=saver)


def default_agent(saver: Any) -> Any:
    return create_agent(Chatty(), [], checkpointer=saver)


async def chat(
    build: Callable[[Any], Any], kind: str, marks: Sequence[int]
) -> dict[int, tuple[float, float]]:
    """At each mark, the milliseconds of CPU for a turn and the megabytes stored so far."""
    figures, costs = {}, []
    with scratch_file() as path:
        for mark in marks:
            async with open_saver(kind, path) as saver:
                graph = build(saver)
                while len(costs) < mark:
                    start = time.process_time()
                    await run(graph, {"messages": [("user", text())]})
                    costs.append(1000 * (time.process_time() - start))
            figures[mark] = median(costs[-SAMPLE:]), path.stat().st_size / 1e6
    return figures


async def report(quick: bool) -> None:
    marks = (20, 100) if quick else (20, 100, 500)
    ours, graph = await chat(team, "own", marks), await chat(plain_node, "own", marks)
    others = await chat(peer, "stock", marks), await chat(default_agent, "stock", marks)
    costs, sizes = [], []
    for mark in marks:
        (cost, size), langgraph = ours[mark], graph[mark][0]
        their_costs, their_sizes = zip(*(side[mark] for side in others), strict=True)
        costs.append([mark, cost, langgraph, cost - langgraph, *their_costs])
        stored = Target(size, "<=", 10) if mark == 500 else size
        sizes.append([mark, 2 * CHARACTERS * mark / 1e6, stored, *their_sizes])
    agents = ["peer", "default agent"]
    show("CPU of one turn, in ms", ["turn", "team", "LangGraph", "Victor", *agents], costs)
    show("Stored, in MB", ["turns", "text", "team", *agents], sizes)
    first, last = (ours[mark][0] - graph[mark][0] for mark in marks[-2:])
    row = [f"turn {marks[-1]} over turn {marks[-2]}", Target(last / first, "<=", 1.3)]
    show("Growth of Victor's share of a turn", ["", "ratio"], [row])


def main(quick: bool) -> None:
    asyncio.run(report(quick))
