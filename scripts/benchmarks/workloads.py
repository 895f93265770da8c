"""A team for each formation and each main feature, whose work grows with a size.

The scripted models stream Markdown, and the tools return JSON of uneven length.
"""

import asyncio
import json
import multiprocessing
import random
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import PIIMiddleware, ToolRetryMiddleware
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from scripts.benchmarks.rivals import Counting
from victor import (
    Limits,
    Member,
    Portfolio,
    SqliteCheckpointer,
    UnifiedTeamCoordinator,
    WorkspaceIsolation,
)
from victor.runs import Runs
from victor.runs.project import STORE
from victor.tools import shell, sleep, write_file

MODEL_CALLS = multiprocessing.get_context("fork").Value("i", 0)
"""Counted by the models, in any process that is forked from this one."""
PROSE = "Zürich's `totals` **differ** by 3 €, so I read page {} next.\n"
VERDICT = '{"accepted": true}'

Calls = list[tuple[str, dict[str, Any]]]


class Scripted(Counting):
    """Makes the calls of `script` on each turn before its last, and then answers."""

    script: Callable[[int], Calls]

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        MODEL_CALLS.value += 1
        # Hints and messages from a person may follow the last result.
        last = next((m for m in reversed(messages) if m.type in ("tool", "ai")), None)
        turn = int(getattr(last, "tool_call_id", "0").partition("-")[0]) + 1
        reply = AIMessage(self.answer)
        if turn < self.turns:
            calls = [
                {"name": name, "args": arguments, "id": f"{turn}-{number}"}
                for number, (name, arguments) in enumerate(self.script(turn))
            ]
            reply = AIMessage(PROSE.format(turn), tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _astream(
        self, messages: list[BaseMessage], *args: Any, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        reply = self._generate(messages).generations[0].message
        for word in reply.text.split(" "):
            yield ChatGenerationChunk(message=AIMessageChunk(f"{word} "))
        yield ChatGenerationChunk(message=AIMessageChunk("", tool_calls=reply.tool_calls))


def fetch(page: int) -> str:
    """Fetch a page of orders."""
    chance = random.Random(page)
    orders = (
        {"order": chance.getrandbits(40), "buyer": f"b{n}@example.com", "sum": chance.random()}
        for n in range(chance.choice([1, 2, 5, 30]))
    )
    return json.dumps([*orders], indent=1)


def fetching(turn: int) -> Calls:
    return [("fetch", {"page": turn})]


def member(
    id: str, turns: int, script: Callable[[int], Calls] = fetching, **options: Any
) -> Member:
    model = Scripted(turns=turns, script=script, answer=options.pop("answer", VERDICT))
    return Member(id, model=model, **{"tools": [fetch], **options})


def team(formation: Any, *members: Member, **options: Any) -> UnifiedTeamCoordinator:
    limits = Limits(max_model_calls=None, max_tool_calls=None)
    return UnifiedTeamCoordinator(formation, members, limits=limits, **options)


def pair(formation: str, size: int) -> UnifiedTeamCoordinator:
    return team(formation, member("a", size), member("b", size))


def hierarchical(size: int) -> UnifiedTeamCoordinator:
    def delegate(turn: int) -> Calls:
        batch = [{"member_id": id, "task": f"Check month {turn}."} for id in "ab"]
        return [("delegate", {"assignments": batch})]

    return team("hierarchical", member("lead", size, delegate), member("a", 3), member("b", 3))


def plan(size: int) -> UnifiedTeamCoordinator:
    tasks = [
        {"id": f"t{n}", "task": f"Check month {n}.", "after": [f"t{n // 3}"] if n else []}
        for n in range(size)
    ]
    calls = [("plan_tasks", {"tasks": tasks}), ("wait_for_tasks", {"all": True})]
    return team("hierarchical", member("lead", 2, lambda _: calls), member("a", 3), member("b", 3))


def handoff(size: int) -> UnifiedTeamCoordinator:
    def pass_on(turn: int) -> Calls:
        return fetching(turn) if turn < size else [("hand_off", {"to": "b", "note": "Yours."})]

    return team("handoff", member("a", size + 1, pass_on), member("b", size))


def best_of(size: int) -> UnifiedTeamCoordinator:
    judge = member("judge", 1, answer='{"candidate": 2}')
    return team("bestof", member("a", size), member("b", size), judge)


def portfolio(size: int) -> UnifiedTeamCoordinator:
    def investigate(id: str, turn: int) -> Calls:
        if turn == size:
            return [("share_finding", {"claim": f"It is cause {id}.", "answers": id == "b"})]
        work = {"question": f"Is {id}{turn} at fault?", "method": f"Probe {id}{turn}."}
        finding = {"claim": f"{id}{turn} is sound."}
        return [fetching(turn), [("declare_work", work)], [("share_finding", finding)]][turn % 3]

    members = [member(id, size + 1, partial(investigate, id), description=id) for id in "ab"]
    formation = Portfolio(acceptance="It names a cause.", verifier="v", budget=100 * size)
    return team(formation, *members, member("v", 1))


def approvals(size: int) -> UnifiedTeamCoordinator:
    gated = member("a", size, policy={"fetch": "ask"})
    return team("pipeline", gated, approver=lambda request: {"type": "approve"})


def graph_member(size: int) -> UnifiedTeamCoordinator:
    agent = create_agent(Scripted(turns=size, script=fetching), [fetch])
    return team("pipeline", Member("a", agent=agent))


def middleware(size: int) -> UnifiedTeamCoordinator:
    hooks = [PIIMiddleware("email", apply_to_tool_results=True), ToolRetryMiddleware()]
    return team("pipeline", member("a", size, middleware=hooks))


def steering(size: int) -> UnifiedTeamCoordinator:
    runs = Runs.on(SqliteCheckpointer(STORE))

    async def nudge(page: int) -> str:
        """Send a message through a connection of its own, as another process would."""
        await runs.send(await runs.find(), f"Mind page {page}.", to="a")
        await asyncio.sleep(0.02)
        return f"Sent {page}."

    return team("pipeline", member("a", size, lambda n: [("nudge", {"page": n})], tools=[nudge]))


def waits(size: int) -> UnifiedTeamCoordinator:
    def doze(turn: int) -> Calls:
        return [("sleep", {"seconds": 0.001 + turn / 1e6})]

    return team("pipeline", member("a", size, doze, tools=[sleep]))


def isolation(size: int) -> UnifiedTeamCoordinator:
    def write(turn: int) -> Calls:
        return [("write_file", {"path": f"pages/{turn}.json", "content": fetch(turn)})]

    writer = member("a", size, write, tools=[write_file], policy={"write_file": "allow"})
    return team("pipeline", writer, workspace=WorkspaceIsolation(Path.cwd()))


def sandbox(size: int) -> UnifiedTeamCoordinator:
    def count(turn: int) -> Calls:
        return [("shell", {"command": f"seq {turn} | tail -n 20"})]

    return team("pipeline", member("a", size, count, tools=[shell], policy={"shell": "sandbox"}))


def tracing(size: int) -> UnifiedTeamCoordinator:
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(InMemorySpanExporter()))
    trace.set_tracer_provider(provider)
    return pair("pipeline", size)


@dataclass(frozen=True)
class Workload:
    build: Callable[[int], UnifiedTeamCoordinator]
    large: int = 75
    is_chat: bool = False
    """Its size is then the number of inputs on one thread."""


_PLAIN = "sequential", "pipeline", "parallel", "consensus", "reflection"
WORKLOADS = {
    **{name: Workload(partial(pair, name)) for name in _PLAIN},
    "hierarchical": Workload(hierarchical, 20),
    "plan": Workload(plan, 40),
    "handoff": Workload(handoff),
    "best_of": Workload(best_of),
    "portfolio": Workload(portfolio, 40),
    "approvals": Workload(approvals, 100),
    "graph_member": Workload(graph_member, 50),
    "middleware": Workload(middleware, 100),
    "conversation": Workload(lambda _: team("pipeline", member("a", 4)), 6, is_chat=True),
    "steering": Workload(steering, 40),
    "waits": Workload(waits, 60),
    "isolation": Workload(isolation, 20),
    "sandbox": Workload(sandbox, 20),
    "tracing": Workload(tracing),
}
