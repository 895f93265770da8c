"""CPU per durable model turn, and bytes stored, beside `create_agent` and a bare loop."""

import asyncio
from collections.abc import Callable
from statistics import median
from typing import Any

from scripts.benchmarks.measuring import Target, cpu, scratch_file, show
from scripts.benchmarks.rivals import (
    Shape,
    bare,
    counting_peer,
    fetcher,
    floor,
    open_saver,
    run,
    victor_graph,
)
from victor import SqliteCheckpointer

SHAPES = [Shape(1, 100), Shape(8, 25), Shape(100, 4), Shape(3, 40, 8192), Shape(30, 10, 100)]
SIDES = [(victor_graph, "own"), (victor_graph, "stock"), (counting_peer, "stock")]


async def measure(build: Callable[..., Any], kind: str, shape: Shape) -> tuple[float, int]:
    """Milliseconds of CPU a turn, and the size of the closed file."""
    with scratch_file() as path:
        async with open_saver(kind, path) as saver:
            seconds = await cpu(run(build(shape, saver)))
        return 1000 * seconds / shape.total, path.stat().st_size


async def compare(shape: Shape, repeats: int) -> list[object]:
    """The sides take turns, so that a change in the machine's load falls on all of them."""
    rounds = []
    for _ in range(repeats):
        with scratch_file() as path, SqliteCheckpointer(path) as saver:
            loops = await cpu(bare(shape, fetcher(shape.size))), await cpu(floor(shape, saver))
        sides = [(await measure(*side, shape))[0] for side in SIDES]
        rounds.append([*(1000 * seconds / shape.total for seconds in loops), *sides])
    *references, own, stock, peer = map(median, zip(*rounds, strict=True))
    gains = Target(peer / own, ">=", 5 if shape.members > 1 else 2.5), Target(peer / stock, ">=", 2)
    return [shape, *references, own, stock, peer, *gains]


async def report(quick: bool) -> None:
    await compare(Shape(2, 3), 1)
    rows = [await compare(shape, 1 if quick else 5) for shape in SHAPES]
    header = [
        "members x turns",
        "bare",
        "floor",
        "Victor",
        "on stock",
        "peer",
        "gain",
        "gain on stock",
    ]
    show("CPU per turn, in ms (medians)", header, rows)

    shape = Shape(1, 400)
    sizes = [(await measure(*side, shape))[1] / (shape.total * shape.size) for side in SIDES]
    row = [shape, Target(sizes[0], "<=", 2), *sizes[1:]]
    show("Bytes on disk per byte of results", ["shape", *header[3:6]], [row])


def main(quick: bool) -> None:
    asyncio.run(report(quick))
