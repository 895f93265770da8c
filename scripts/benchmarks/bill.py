"""What runs cost through the real Anthropic client, by a meter that simulates its prompt cache.

To run some of the cases: `python -m scripts.benchmarks.bill [--quick] CASE...`.
"""

import argparse
import asyncio
import json
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.tools import BaseTool, tool

from scripts.benchmarks.measuring import Target, scratch_file, show
from tests.support.loopback import Loopback, Reply, Request
from tests.support.meter import Bill, Meter
from victor import (
    Hierarchical,
    Limits,
    Member,
    SqliteCheckpointer,
    UnifiedTeamCoordinator,
    answer,
    approve,
    idempotent,
    requests,
)
from victor.testing import call

CONFIG: Any = {"configurable": {"thread_id": "bill"}, "recursion_limit": 1_000_000}
LIMITS = Limits(max_model_calls=None, max_tool_calls=None)
WORKING_TOKENS = 80_000
SUMMARY_TOKENS = 1000


def words(tokens: int, seed: object) -> str:
    return random.Random(str(seed)).randbytes(2 * tokens).hex()


INSTRUCTIONS = words(1500, "instructions")


@dataclass(frozen=True)
class Work:
    """A member fetches `calls` pages a turn, and answers on the last. Sizes are mean tokens."""

    name: str = "1,000-token results"
    turns: int = 150
    result: int = 1000
    said: int = 30
    calls: int = 1
    task: int = 200
    context: int = 200_000

    @property
    def tool(self) -> BaseTool:
        @tool
        async def fetch(page: int, part: int) -> str:
            """Fetch a part of a page."""
            size = random.Random(f"{page}/{part}").triangular(0.1, 2.6, 0.3)
            return words(int(size * self.result), (page, part))

        return fetch

    def reply(self, request: Request) -> Reply:
        """It reads its turn from its last call, which either side keeps when it compacts."""
        last = request.messages[-1]["content"]
        if not request.tools or "summary" in json.dumps(last[-1])[:400]:
            return Reply(words(SUMMARY_TOKENS, len(json.dumps(last))))
        page = last_input(request, "fetch").get("page", 0) + 1
        if page >= self.turns:
            return Reply("Done.")
        calls = [call("fetch", page=page, part=part) for part in range(self.calls)]
        return Reply(words(self.said, page), calls)


def last_input(request: Request, name: str) -> dict[str, Any]:
    replies = (m["content"] for m in reversed(request.messages) if m["role"] == "assistant")
    blocks = (block for content in replies if isinstance(content, list) for block in content)
    return next((block["input"] for block in blocks if block.get("name") == name), {})


@asynccontextmanager
async def metered(script: Callable[[Request], Reply], context: int) -> AsyncIterator[Any]:
    """A meter, and a model whose requests it bills."""

    def step(request: Request) -> Any:
        server.requests.clear()
        return meter(request)

    meter = Meter(script)
    with Loopback(always=step) as server:
        yield meter, server.model("anthropic", profile={"max_input_tokens": context})
    server.assert_done()


def member_for(work: Work, model: Any, id: str = "worker", **options: Any) -> Member:
    options = {"tools": [work.tool], "instructions": INSTRUCTIONS, **options}
    return Member(id, model=model, **options)


def peer_for(model: Any, tools: Sequence[BaseTool], trigger: Any = ("fraction", 0.85)) -> Any:
    middleware: Any = [
        SummarizationMiddleware(model, trigger=trigger),
        AnthropicPromptCachingMiddleware(),
    ]
    return create_agent(model, tools, system_prompt=INSTRUCTIONS, middleware=middleware)


async def finish(formation: Any, members: Sequence[Member], task: str) -> None:
    team = UnifiedTeamCoordinator(formation, members, limits=LIMITS)
    assert (await team.ainvoke({"task": task}))["result"] == "Done."


async def victor_alone(work: Work) -> Meter:
    async with metered(work.reply, work.context) as (meter, model):
        await finish("pipeline", [member_for(work, model)], words(work.task, "task"))
    return meter


async def peer_alone(work: Work, **options: Any) -> Meter:
    async with metered(work.reply, work.context) as (meter, model):
        agent = peer_for(model, [work.tool], **options)
        state = await agent.ainvoke({"messages": [("user", words(work.task, "task"))]}, CONFIG)
        assert state["messages"][-1].text == "Done."
    return meter


def costs_by_turn(meter: Meter) -> list[float]:
    """The cost so far after each turn. A summary is charged to the turn that it makes room for."""
    totals = accumulate(bill.cost for bill in meter.bills)
    return [t for t, bill in zip(totals, meter.bills, strict=True) if bill.output != SUMMARY_TOKENS]


async def compare(title: str, works: Sequence[Work], bound: float | None = None) -> None:
    rows = []
    for work in works:
        own, peer = await victor_alone(work), await peer_alone(work)
        tuned = await peer_alone(work, trigger=("tokens", WORKING_TOKENS))
        by_turn = zip(costs_by_turn(own), costs_by_turn(peer), strict=True)
        worst = Target(max(ours / theirs for ours, theirs in by_turn), "<=", 1.15)
        costs = [meter.total.cost / 1e6 for meter in (own, peer, tuned)]
        ratio = costs[0] / costs[1]
        ratios = [Target(ratio, "<=", bound) if bound else ratio, worst, costs[0] / costs[2]]
        rows.append([work.name, work.turns, f"{own.total.cached_share:.1%}", *costs, *ratios])
    header = ["work", "turns", "read", "Victor", "peer", "tuned", "/ peer", "at worst", "/ tuned"]
    show(f"{title}, in millions of uncached input tokens", header, rows)


async def long(quick: bool) -> None:
    await compare("The bill on a context of 200,000", [Work(turns=30 if quick else 150)], 1)


async def longest(quick: bool) -> None:
    work = Work(turns=100 if quick else 400, context=10**6)
    await compare("The bill on a context of a million", [work], 0.5)


async def shapes(quick: bool) -> None:
    works = [
        Work("200-token results", result=200),
        Work("3,000-token results", turns=80, result=3000),
        Work("12 calls a turn", turns=80, result=300, calls=12),
        Work("long replies", turns=120, result=100, said=1200),
        Work("a 30,000-token task", turns=100, task=30_000),
    ]
    works = [replace(work, turns=work.turns // 5) for work in works] if quick else works
    await compare("The bill for other shapes of work", works)


async def voters(quick: bool) -> None:
    task, bills = words(30_000, "task"), []
    for is_victor in (True, False):
        async with metered(slowly(Reply("Done.")), 200_000) as (meter, model):
            if is_victor:
                members = [member_for(Work(), model, f"v{n}", tools=[]) for n in range(5)]
                await finish("consensus", members, task)
            else:
                await peer_for(model, []).abatch([{"messages": [("user", task)]}] * 5)
        assert len(meter.bills) == 5
        bills.append(meter.total.cost / 1e6)
    header = ["Victor", "peer", "/ peer"]
    row = [*bills, Target(bills[0] / bills[1], "<=", 0.5)]
    show("Five voters on a 30,000-token task", header, [row], labels=0)


def slowly(reply: Reply) -> Callable[[Request], Reply]:
    """A provider takes a while to read a long prompt, in which it has no entry for others."""

    def script(_: Request) -> Reply:
        time.sleep(1)
        return reply

    return script


async def supervised(work: Work) -> Bill:
    """Two members record evidence every third turn, and each is given hints of the other's."""
    hinted = []

    def script(request: Request) -> Reply:
        if "delegate" in request.tools:
            orders = [{"member_id": id, "task": f"Work as {id}."} for id in "ab"]
            return (
                Reply("Done.")
                if request.turn
                else Reply("", [call("delegate", assignments=orders)])
            )
        hinted.append("Team board" in json.dumps(request.messages[-1]))
        reply = work.reply(request)
        if reply.calls and request.turn % 3 == 0:
            seen = call("record_evidence", summary=f"Page {request.turn}.", content="Seen.")
            return replace(reply, calls=[seen, *reply.calls])
        return reply

    async with metered(script, work.context) as (meter, model):
        members = [member_for(work, model, id) for id in ("lead", "a", "b")]
        await finish(Hierarchical(supervisor="lead"), members, "Work.")
    assert sum(hinted) > work.turns / 3
    return meter.total


async def interrupted(work: Work) -> Bill:
    """Every tenth call waits for approval, and the run is killed halfway. Each resume has a new
    team and a new connection to the store.
    """
    halfway, fetch = asyncio.Event(), work.tool

    @idempotent
    @tool("fetch")
    async def hanging(page: int, part: int) -> Any:
        """Fetch a part of a page."""
        if page == work.turns // 2 + 1 and not halfway.is_set():
            halfway.set()
            await asyncio.Event().wait()
        return await fetch.ainvoke({"page": page, "part": part})

    policy = {"fetch": lambda args: "allow" if args["page"] % 10 else "ask"}

    async def enter(input: Any) -> Any:
        member = member_for(work, model, tools=[hanging], policy=policy)
        async with SqliteCheckpointer(path) as saver:
            team = UnifiedTeamCoordinator("pipeline", [member], limits=LIMITS, checkpointer=saver)
            return await team.ainvoke(input, CONFIG)

    async def approve_all(input: Any) -> None:
        while asked := requests(output := await enter(input)):
            input = answer(output, approve(*asked))
        assert output["result"] == "Done."

    with scratch_file() as path:
        async with metered(work.reply, work.context) as (meter, model):
            first = asyncio.create_task(approve_all({"task": "Work."}))
            await halfway.wait()
            first.cancel()
            with suppress(asyncio.CancelledError):
                await first
            await approve_all(None)
    return meter.total


async def cached(quick: bool) -> None:
    work = Work(turns=30 if quick else 100)
    bills = {
        "alone": (await victor_alone(work)).total,
        "under a supervisor, with hints": await supervised(work),
        "across approvals and a cancel in mid-call": await interrupted(work),
    }
    rows = [[name, Target(100 * b.cached_share, ">=", 90, ".1f")] for name, b in bills.items()]
    show(f"Input read from the cache in {work.turns} turns", ["member", "read, %"], rows)


CASES: dict[str, Callable[[bool], Awaitable[None]]] = {
    case.__name__: case for case in (cached, long, longest, shapes, voters)
}


def main(quick: bool, names: Sequence[str] = ()) -> None:
    for name in names or CASES:
        asyncio.run(CASES[name](quick))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=CASES)
    parser.add_argument("--quick", action="store_true")
    main(**vars(parser.parse_args()))
