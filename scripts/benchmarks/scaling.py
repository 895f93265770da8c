"""Whether a step costs the same in a job ten times the size, and what resuming costs."""

import asyncio
import resource
from collections.abc import Awaitable, Callable
from contextlib import suppress
from statistics import median
from typing import Any

from langchain_core.messages import AIMessage

from scripts.benchmarks.measuring import Target, cpu, scratch_file, show, wall
from scripts.benchmarks.rivals import CONFIG, Counting, Shape, fetcher, run, victor_graph
from victor import Limits, Member, SqliteCheckpointer, TeamError, UnifiedTeamCoordinator

Cost = Callable[[SqliteCheckpointer, int], Awaitable[float]]


class Direct(Counting):
    """Skips LangChain's own pass over the transcript, which grows with it, and is not Victor's."""

    async def ainvoke(self, input: Any, *args: Any, **kwargs: Any) -> AIMessage:
        return self._generate(input).generations[0].message


def thread(name: object) -> dict[str, Any]:
    return {"configurable": {"thread_id": str(name)}}


async def per_turn(saver: SqliteCheckpointer, shape: Shape, config: Any = CONFIG) -> float:
    graph = victor_graph(shape, saver, model=Direct(turns=shape.turns), context_tokens=None)
    return await cpu(run(graph, config=config)) / shape.total


async def members(saver: SqliteCheckpointer, count: int) -> float:
    return await per_turn(saver, Shape(count, 8))


async def turns(saver: SqliteCheckpointer, count: int) -> float:
    return await per_turn(saver, Shape(4, count))


async def items(saver: SqliteCheckpointer, count: int) -> float:
    stages = [Member(id, model=Direct(turns=2), tools=[fetcher(1000)]) for id in "ab"]
    team = UnifiedTeamCoordinator("pipeline", stages, limits=Limits(max_model_calls=None))
    return await cpu(run(team.graph(saver), {"items": list(range(count))})) / (4 * count)


async def stored_runs(saver: SqliteCheckpointer, count: int) -> float:
    graph = victor_graph(Shape(1, 2), saver)
    await asyncio.gather(*(run(graph, config=thread(n)) for n in range(count)))
    return await per_turn(saver, Shape(8, 25))


async def step_cost(cost: Cost, size: int) -> float:
    with scratch_file() as path, SqliteCheckpointer(path) as saver:
        return 1000 * await cost(saver, size)


async def resuming(shape: Shape) -> tuple[float, float]:
    """A limit stops the run one call short of its end, and the resume makes that call."""
    with scratch_file() as path, SqliteCheckpointer(path) as saver:
        stopped = victor_graph(shape, saver, calls=shape.total - 1, context_tokens=None)

        async def until_stopped() -> None:
            with suppress(TeamError):
                await run(stopped)

        first = await cpu(until_stopped())
        again = await cpu(run(victor_graph(shape, saver, context_tokens=None), None))
    return first, again


async def crowd(count: int) -> list[object]:
    """Every run is held at its first tool call until all have come so far."""
    barrier = asyncio.Barrier(count)

    async def fetch(page: int) -> str:
        if page == 1:
            await barrier.wait()
        return "x" * 1000

    with scratch_file() as path, SqliteCheckpointer(path) as saver:
        member = Member("m", model=Counting(turns=5), tools=[fetch])
        graph = UnifiedTeamCoordinator("pipeline", [member]).graph(saver)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        runs = asyncio.gather(*(run(graph, config=thread(n)) for n in range(count)))
        seconds = await wall(runs)
        grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    finished = sum(output["result"] == "Done." for output in runs.result())
    return [
        count,
        Target(finished, "=", count, "d"),
        seconds,
        Target(grown / 1024 / count, "<=", 1),
    ]


async def report(quick: bool) -> None:
    await step_cost(members, 2)
    header = ["runs", "finished", "seconds", "MB each"]
    show("Concurrent runs on one store", header, [await crowd(200 if quick else 1000)])

    rows = []
    for cost, size in ((members, 30), (turns, 100), (items, 200), (stored_runs, 200)):
        size //= 4 if quick else 1
        pairs = [
            (await step_cost(cost, size), await step_cost(cost, 10 * size))
            for _ in range(1 if quick else 3)
        ]
        small, large = map(median, zip(*pairs, strict=True))
        ratio = Target(large / small, "<=", 1.3)
        rows.append([cost.__name__.replace("_", " "), size, small, large, ratio])
    show("Victor's own CPU per turn, in ms", ["of", "N", "at N", "at 10 N", "ratio"], rows)

    shapes = [Shape(10, 50)] if quick else [Shape(1, 2500), Shape(10, 250), Shape(100, 25)]
    rows = []
    for shape in shapes:
        first, again = await resuming(shape)
        ratio = Target(again / first, "<=", 0.1, ".3f")
        rows.append([f"{shape} ({2 * shape.total} steps)", first, again, ratio])
    show("CPU in seconds", ["members x turns", "running", "resuming", "ratio"], rows)


def main(quick: bool) -> None:
    asyncio.run(report(quick))
