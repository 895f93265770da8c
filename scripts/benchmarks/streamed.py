"""CPU for a streamed turn through a provider's real client, beside the client and the peer."""

import asyncio
import multiprocessing
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from statistics import median
from typing import Any

from langchain.chat_models import init_chat_model
from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage, ToolMessage

from scripts.benchmarks.measuring import Target, cpu, scratch_file, show
from scripts.benchmarks.rivals import (
    CONFIG,
    TASK,
    Shape,
    fetcher,
    open_saver,
    peer_agent,
    peer_graph,
    victor_graph,
)
from tests.support.loopback import PROVIDERS, Loopback, Reply, Request
from victor.testing import call

SHAPE = Shape(members=1, turns=20, size=4000)
INSTRUCTIONS = "Work with care. " * 400


def serve(pipe: Connection, chunks: int) -> None:
    def reply(request: Request) -> Reply:
        server.requests.clear()
        is_last = request.turn + 1 == SHAPE.turns
        return Reply("a piece " * chunks, [] if is_last else [call("fetch", page=request.turn)])

    with Loopback(always=reply, keep_alive=True) as server:
        pipe.send({api: (server.name(api), server.options(api)) for api in PROVIDERS})
        pipe.recv()


@contextmanager
def served_elsewhere(chunks: int) -> Iterator[dict[str, Any]]:
    """Each provider's model, whose server has a process of its own so that it is not counted."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(theirs, chunks), daemon=True)
    process.start()
    yield {
        api: init_chat_model(name, stream_usage=True, **options)
        for api, (name, options) in ours.recv().items()
    }
    ours.send(None)
    process.join()


async def client_alone(model: Any) -> float:
    """The same requests, with no tool call, listener or store."""
    bound = model.bind_tools([fetcher(SHAPE.size)])

    async def converse() -> None:
        messages: list[BaseMessage] = [SystemMessage(INSTRUCTIONS), HumanMessage(TASK["task"])]
        while (reply := await bound.ainvoke(messages, stream=True)).tool_calls:
            result = ToolMessage("x" * SHAPE.size, tool_call_id=reply.tool_calls[0]["id"])
            messages += [reply, result]
        assert len(messages) == 2 * SHAPE.turns

    return await cpu(converse())


async def through_victor(model: Any, chunks: int) -> float:
    async def watch(graph: Any) -> None:
        events = graph.astream(TASK, CONFIG, stream_mode="custom")
        assert sum([event.kind == "token" async for event in events]) == SHAPE.turns * chunks

    with scratch_file() as path:
        async with open_saver("own", path) as saver:
            return await cpu(
                watch(victor_graph(SHAPE, saver, model=model, instructions=INSTRUCTIONS))
            )


async def through_peer(model: Any, chunks: int) -> float:
    async def watch(graph: Any) -> None:
        parts = graph.astream(
            TASK, CONFIG, stream_mode="messages", subgraphs=True, durability="sync"
        )
        texts = [part.text async for _, (part, _) in parts if part.type != "tool"]
        assert sum(map(bool, texts)) == SHAPE.turns * chunks

    agent = peer_agent(model, [fetcher(SHAPE.size)], system_prompt=INSTRUCTIONS)
    with scratch_file() as path:
        async with open_saver("stock", path) as saver:
            return await cpu(watch(peer_graph([agent], saver)))


async def report(quick: bool) -> None:
    rows = []
    for chunks in [100] if quick else [20, 100, 300]:
        with served_elsewhere(chunks) as models:
            for api, model in models.items():
                rounds = [
                    (
                        await client_alone(model),
                        await through_victor(model, chunks),
                        await through_peer(model, chunks),
                    )
                    for _ in range(1 if quick else 5)
                ]
                sides = [1e3 * median(side) / SHAPE.turns for side in zip(*rounds, strict=True)]
                ratio = Target(median(own / alone for alone, own, _ in rounds), "<=", 1.25)
                gain = median(peer / own for _, own, peer in rounds)
                rows.append([api, chunks, *sides, ratio, gain])
    header = ["client", "chunks a reply", "client alone", "Victor", "peer", "over client", "gain"]
    show("CPU for a streamed turn, in milliseconds (medians)", header, rows, labels=2)


def main(quick: bool) -> None:
    asyncio.run(report(quick))
