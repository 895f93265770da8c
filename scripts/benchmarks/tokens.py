"""CPU to bring one token from a model to a consumer."""

import asyncio
from collections.abc import AsyncIterator
from statistics import median
from typing import Any

from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk

from scripts.benchmarks.measuring import Target, cpu, scratch_file, show
from scripts.benchmarks.rivals import (
    CONFIG,
    TASK,
    Counting,
    Shape,
    open_saver,
    peer_agent,
    peer_graph,
    victor_graph,
)


class Talking(Counting):
    tokens: int

    async def _astream(self, *args: Any, **kwargs: Any) -> AsyncIterator[ChatGenerationChunk]:
        for _ in range(self.tokens):
            await asyncio.sleep(0)
            yield ChatGenerationChunk(message=AIMessageChunk("word "))


async def per_token(side: str, mode: str, members: int, tokens: int) -> float:
    model = Talking(turns=1, tokens=tokens)

    async def consume(graph: Any) -> None:
        parts = graph.astream(TASK, CONFIG, stream_mode=mode, subgraphs=side == "stock")
        assert len([None async for _ in parts]) >= members * tokens

    with scratch_file() as path:
        async with open_saver(side, path) as saver:
            if side == "own":
                graph = victor_graph(Shape(members, 1), saver, model=model)
            else:
                graph = peer_graph([peer_agent(model, [])] * members, saver)
            return 1e6 * await cpu(consume(graph)) / (members * tokens)


async def report(quick: bool) -> None:
    sides = [("own", "custom"), ("own", "messages"), ("stock", "messages")]
    rows = []
    for size in [(1, 2000)] if quick else [(1, 10_000), (16, 1000)]:
        rounds = [
            [await per_token(*side, *size) for side in sides] for _ in range(3 if quick else 5)
        ]
        custom, messages, peer = map(median, zip(*rounds, strict=True))
        ratios = (Target(cost / peer, "<=", 1) for cost in (custom, messages))
        rows.append(["{} x {}".format(*size), custom, messages, peer, *ratios])
    header = ["members x tokens", "Victor, custom", "Victor, messages", "peer, messages"]
    header += ["custom / peer", "messages / peer"]
    show("CPU per token, in microseconds (medians)", header, rows)


def main(quick: bool) -> None:
    asyncio.run(report(quick))
