"""Victor runs a copy of a user's graph, which shares its code and leaves the original alone."""

import copy
import functools
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, TypeAlias

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.channels import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.graph import add_messages
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from victor.compat.graphs import middleware_of, nodes_due
from victor.journal.journal import Journal
from victor.journal.pages import store_errors
from victor.members.graph.resumes import ResumeCheck
from victor.runtime.retries import reason_for

Graph: TypeAlias = Pregel[Any, Any, Any, Any]
Node: TypeAlias = Runnable[Any, Any]
AroundNode: TypeAlias = Callable[[Graph, Node, Any, Any], Awaitable[Any]]

_NEVER = 10**9


def tools_in(graph: Graph) -> Iterator[BaseTool]:
    for inner in _graphs_in(graph):
        for node in inner.nodes.values():
            if isinstance(node.bound, ToolNode):
                yield from node.bound.tools_by_name.values()


def middleware_in(graph: Graph) -> list[Any]:
    nodes = (node.bound for inner in _graphs_in(graph) for node in inner.nodes.values())
    return [each for node in nodes for each in middleware_of(node)]


def has_breakpoints(graph: Graph) -> bool:
    return any(g.interrupt_before_nodes or g.interrupt_after_nodes for g in _graphs_in(graph))


def _graphs_in(graph: Graph) -> Iterator[Graph]:
    yield graph
    for node in graph.nodes.values():
        if isinstance(node.bound, Pregel):
            yield from _graphs_in(node.bound)


def supervised(graph: Graph, around: AroundNode) -> Graph:
    """A copy that uses its caller's checkpointer, and runs each node through `around`."""
    nodes = {}
    for name, node in graph.nodes.items():
        inner = node.bound
        proxy = _Proxy(functools.partial(around, graph, inner))
        bound = supervised(inner, around) if isinstance(inner, Pregel) else proxy
        nodes[name] = node.copy({"bound": bound})
    channels = {name: _linear(name, channel) for name, channel in graph.channels.items()}
    # `Pregel.copy` would forget which of the state's types may be read back.
    twin = copy.copy(graph)
    twin.nodes, twin.channels, twin.checkpointer = nodes, channels, None
    return twin


class _Proxy(Runnable[Any, Any]):
    """Unlike a `RunnableLambda`, it adds no span to traces."""

    def __init__(self, run: Callable[[Any, Any], Awaitable[Any]]) -> None:
        self._run = run

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        raise NotImplementedError("A graph member is run asynchronously.")

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await self._run(input, config)


def _linear(name: str, channel: Any) -> Any:
    """Store each message once. `add_messages` would store all of them again at every step."""
    adds_messages = getattr(channel, "operator", None) is add_messages
    if not adds_messages and not isinstance(channel, TranscriptChannel):
        return channel
    delta: DeltaChannel[Any] = DeltaChannel(_add_all, snapshot_frequency=_NEVER)
    delta.key = name
    return delta


def _add_all(messages: Any, updates: Sequence[Any]) -> Any:
    return functools.reduce(add_messages, _joined(updates), messages)


def _joined(updates: Sequence[Any]) -> Iterator[Any]:
    """Neighbours that name different messages become one, since each costs a pass over them all."""
    joined: list[BaseMessage] = []
    ids: set[str | None] = set()
    for update in updates:
        parts = update if isinstance(update, list) else [update]
        is_plain = all(isinstance(m, BaseMessage) and m.type != "remove" for m in parts)
        if joined and (not is_plain or any(m.id in ids for m in parts if m.id)):
            yield joined
            joined, ids = [], set()
        if is_plain and parts:
            joined += parts
            ids.update(message.id for message in parts)
        else:
            yield update
    if joined:
        yield joined


def guarded(
    saver: BaseCheckpointSaver[Any],
    journal: Journal,
    on_write: Callable[[], None],
    due: dict[str, set[str]],
    check: ResumeCheck,
) -> BaseCheckpointSaver[Any]:
    """A copy that stores no API key, and no step whose records are not yet in the journal.

    For each graph that looks for its checkpoint, `due` gets the nodes that are due there.
    """

    def seen(config: RunnableConfig, saved: CheckpointTuple | None) -> CheckpointTuple | None:
        namespace = _namespace(config)
        due[namespace] = nodes_due(saved.checkpoint) if saved else set()
        if saved:
            check.loaded(namespace, saved)
        return saved

    async def aget_tuple(config: RunnableConfig) -> CheckpointTuple | None:
        return seen(config, await saver.aget_tuple(config))

    async def write(method: Callable[..., Awaitable[Any]], *args: Any) -> Any:
        await journal.flush()
        with store_errors():
            return await method(*args)

    def put_writes(config: RunnableConfig, writes: Any, task_id: str, task_path: str = "") -> None:
        check.storing(_namespace(config), task_id, task_path, writes)
        on_write()
        saver.put_writes(config, _redacted(writes), task_id, task_path)

    async def aput_writes(
        config: RunnableConfig, writes: Any, task_id: str, task_path: str = ""
    ) -> None:
        check.storing(_namespace(config), task_id, task_path, writes)
        on_write()
        await write(saver.aput_writes, config, _redacted(writes), task_id, task_path)

    def put(config: RunnableConfig, *args: Any) -> RunnableConfig:
        check.storing(_namespace(config))
        return saver.put(config, *args)

    async def aput(config: RunnableConfig, *args: Any) -> Any:
        check.storing(_namespace(config))
        return await write(saver.aput, config, *args)

    twin = copy.copy(saver)
    vars(twin).update(
        put_writes=put_writes,
        aput_writes=aput_writes,
        put=put,
        aput=aput,
        get_tuple=lambda config: seen(config, saver.get_tuple(config)),
        aget_tuple=aget_tuple,
        with_allowlist=lambda types: guarded(
            saver.with_allowlist(types), journal, on_write, due, check
        ),
    )
    return twin


def _namespace(config: RunnableConfig) -> str:
    return str(config["configurable"].get("checkpoint_ns", ""))


def _redacted(writes: Sequence[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """LangGraph stores a failed node's error, in which a provider may quote the key."""
    return [
        (channel, reason_for(value) if isinstance(value, BaseException) else value)
        for channel, value in writes
    ]
