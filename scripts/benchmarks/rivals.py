"""The same work done three ways: by Victor, by `create_agent` members, and by a bare loop.

Each member calls one tool a turn, and answers on its last turn. The model is scripted and does as
little as a chat model can, so that what is measured is the cost around it.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from langchain.agents import AgentState, create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import BaseTool, tool
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.graph.message import _messages_delta_reducer

from victor import Limits, Member, SqliteCheckpointer, TeamState, UnifiedTeamCoordinator

CONFIG: Any = {"configurable": {"thread_id": "bench"}, "recursion_limit": 1_000_000}
TASK = {"task": "Work."}
_PRINTABLE = bytes(32 + byte % 95 for byte in range(256))


@dataclass(frozen=True)
class Shape:
    members: int
    turns: int
    size: int = 1024
    """Bytes in a tool's result: random printable ASCII, as incompressible as such text can be."""

    @property
    def total(self) -> int:
        return self.members * self.turns

    def __str__(self) -> str:
        return f"{self.members} x {self.turns}, {self.size / 1024:.1g} KB"


class Counting(BaseChatModel):
    """Reads its turn from the id of the last call, which takes the same time at any length."""

    turns: int
    answer: str = "Done."

    @property
    def _llm_type(self) -> str:
        return "counting"

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Any:
        return self

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        turn = int(getattr(messages[-1], "tool_call_id", 0)) + 1
        calls = [{"name": "fetch", "args": {"page": turn}, "id": str(turn)}]
        reply = AIMessage("", tool_calls=calls) if turn < self.turns else AIMessage(self.answer)
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _agenerate(
        self, messages: list[BaseMessage], *args: Any, **kwargs: Any
    ) -> ChatResult:
        return self._generate(messages)


def fetcher(size: int) -> BaseTool:
    @tool
    async def fetch(page: int) -> str:
        """Fetch a page."""
        return os.urandom(size).translate(_PRINTABLE).decode()

    return fetch


@asynccontextmanager
async def open_saver(kind: str, path: Path) -> AsyncIterator[Any]:
    if kind == "own":
        async with SqliteCheckpointer(path) as own:
            # Connect beforehand, as the stock saver does.
            await own.adelete_thread("none")
            await own.aget_tuple(CONFIG)
            yield own
    else:
        async with AsyncSqliteSaver.from_conn_string(str(path)) as stock:
            await stock.setup()
            yield stock


def victor_graph(shape: Shape, saver: Any, *, calls: int | None = None, **options: Any) -> Any:
    options = {"model": Counting(turns=shape.turns), "context_tokens": 10**8, **options}
    options.setdefault("working_tokens", options["context_tokens"])
    tools = [fetcher(shape.size)]
    members = [Member(f"m{n}", tools=tools, **options) for n in range(shape.members)]
    limits = Limits(max_parallel=shape.members, max_model_calls=calls)
    return UnifiedTeamCoordinator("parallel", members, limits=limits).graph(saver)


class DeltaState(AgentState[Any]):
    messages: Annotated[list[BaseMessage], DeltaChannel(_messages_delta_reducer)]


def peer_graph(agents: Sequence[Any], saver: Any) -> Any:
    """Each agent is a subgraph with a transcript of its own, which the parent does not store."""

    def node(agent: Any) -> Any:
        async def work(state: TeamState) -> None:
            await agent.ainvoke({"messages": [HumanMessage(state["task"])]})

        return work

    builder = StateGraph(TeamState)
    for n, agent in enumerate(agents):
        builder.add_node(f"m{n}", node(agent)).add_edge(START, f"m{n}")
    return builder.compile(checkpointer=saver)


def peer_agent(model: BaseChatModel, tools: Sequence[BaseTool], **options: Any) -> Any:
    return create_agent(model, tools, state_schema=DeltaState, **options)


def counting_peer(shape: Shape, saver: Any) -> Any:
    agent = peer_agent(Counting(turns=shape.turns), [fetcher(shape.size)])
    return peer_graph([agent] * shape.members, saver)


async def run(graph: Any, input: Any = TASK, config: Any = CONFIG) -> Any:
    return await graph.ainvoke(input, config, durability="sync")


async def floor(shape: Shape, saver: SqliteCheckpointer) -> None:
    """The least that a durable turn takes: a model call, and two rows synced to disk.

    One row is due before the tool runs, and one before the model is called again.
    """
    call, writer = Counting(turns=shape.turns).ainvoke, saver.database.writer
    writer.run(lambda connection: connection.execute("CREATE TABLE floor (text)").rowcount)

    def store(text: str) -> Awaitable[object]:
        return writer.arun(lambda c: c.execute("INSERT INTO floor VALUES (?)", [text]).rowcount)

    async def member() -> None:
        messages: list[BaseMessage] = [HumanMessage(TASK["task"])]
        while (reply := await call(messages)).tool_calls:
            await store("started")
            messages += [
                reply,
                ToolMessage("x" * shape.size, tool_call_id=reply.tool_calls[0]["id"]),
            ]
            await store(messages[-1].text)

    await asyncio.gather(*(member() for _ in range(shape.members)))


async def bare(shape: Shape, fetch: BaseTool) -> None:
    """LangChain's model and tool calls, with nothing stored."""
    model = Counting(turns=shape.turns)

    async def member() -> None:
        messages: list[BaseMessage] = [HumanMessage(TASK["task"])]
        while (reply := await model.ainvoke(messages)).tool_calls:
            messages += [reply, await fetch.ainvoke(reply.tool_calls[0])]

    await asyncio.gather(*(member() for _ in range(shape.members)))
