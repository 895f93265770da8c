"""How LangGraph runs a graph, its nodes and their interrupts."""

import asyncio
import copy
import functools
import inspect
import itertools
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.checkpoint.base import BaseCheckpointSaver, Checkpoint
from langgraph.prebuilt.tool_node import ToolCallRequest, ToolNode

from victor.compat.check import private, unsupported

_STOCK = (
    "langgraph.prebuilt.",
    "langchain.agents.factory",
    "langchain.agents.middleware.",
    "deepagents.middleware.",
)
_DECORATED = "langchain.agents.middleware.types"
_BRANCH = "branch:to:"
_ADDED = ("__pregel_", "checkpoint_")


def _key(name: str) -> Any:
    return private("langgraph", f"langgraph._internal._constants:{name}")


def graph_config(
    member: RunnableConfig, saver: BaseCheckpointSaver[Any], *, resuming: bool, **values: Any
) -> RunnableConfig:
    """The config of a graph member, as the one task of the `checkpoint_ns` among `values`.

    Only a root graph tells its subgraphs whether to resume, so here they are told directly.
    """
    _allow_graphs_without_checkpoints()
    own = {
        _key("CONFIG_KEY_TASK_ID"): values["checkpoint_ns"],
        _key("CONFIG_KEY_CHECKPOINTER"): saver,
        _key("CONFIG_KEY_RESUMING"): resuming,
    }
    if store := values.pop("store", None):
        runtime = _key("CONFIG_KEY_RUNTIME")
        own[runtime] = member["configurable"][runtime].override(store=store)
    return {**member, "configurable": {**member["configurable"], **own, **values}}


def with_previous(channels: Mapping[str, Any], config: RunnableConfig) -> RunnableConfig:
    """A node's config, with the value that an entrypoint's channel for `previous` starts at.

    LangGraph reads that value from the checkpoint, and never asks the channel.
    """
    if (channel := channels.get(_key("PREVIOUS"))) is None:
        return config
    start = channel.from_checkpoint(private("langgraph", "langgraph._internal._typing:MISSING"))
    runtime = config["configurable"][key := _key("CONFIG_KEY_RUNTIME")]
    if runtime.previous is not None or not start.is_available():
        return config
    own = {key: runtime.override(previous=start.get())}
    return {**config, "configurable": config["configurable"] | own}


@functools.cache
def _allow_graphs_without_checkpoints() -> None:
    """Under `durability="sync"`, such a subgraph fails as it waits for a write never begun."""

    class NoWrite:
        def result(self) -> None:
            pass

        def __await__(self) -> Iterator[None]:
            return iter(())

    private("langgraph", "langgraph.pregel._loop:PregelLoop")._put_checkpoint_fut = NoWrite()


def interruptible(
    config: RunnableConfig, answers: Sequence[Any], on_lost: Callable[[], None] = lambda: None
) -> RunnableConfig:
    """The config of one call, in which LangGraph's `interrupt()` returns `answers` in turn.

    `on_lost` is told of an `interrupt()` in a graph that the call invokes without a checkpointer.
    Such a graph just returns, and nothing can resume it.
    """

    def lacks_answer(consume: bool) -> None:
        conf = ensure_config()["configurable"]
        if (
            consume
            and _key("CONFIG_KEY_TASK_ID") in conf
            and not conf.get(_key("CONFIG_KEY_CHECKPOINTER"))
        ):
            on_lost()

    fields = {
        "step": 0,
        "stop": 1,
        "call_counter": itertools.count().__next__,
        "interrupt_counter": itertools.count().__next__,
        "get_null_resume": lacks_answer,
        "resume": list(answers),
        "subgraph_counter": itertools.count().__next__,
    }
    scratchpad = private("langgraph", "langgraph._internal._scratchpad:PregelScratchpad", *fields)
    own = {
        _key("CONFIG_KEY_SCRATCHPAD"): scratchpad(**fields),
        _key("CONFIG_KEY_SEND"): lambda writes: None,
    }
    return {**config, "configurable": {**config["configurable"], **own}}


def own_settings(configurable: Mapping[str, Any]) -> dict[str, Any]:
    """The caller's part of `config["configurable"]`, without what LangGraph adds for a task."""
    if not _key("CONFIG_KEY_SEND").startswith(_ADDED):
        raise unsupported("langgraph", "it names its part of a config in another way")
    return {key: value for key, value in configurable.items() if not key.startswith(_ADDED)}


def stable_namespace(config: RunnableConfig, checkpointed: Collection[str]) -> str:
    """The task in which `config` is used. One of a graph without checkpoints has no lasting id."""
    separator = _key("NS_SEP")
    stable, *parts = config.get("configurable", {}).get("checkpoint_ns", "").split(separator)
    for part in parts:
        if not part.isdecimal() and stable not in checkpointed:
            break
        stable += separator + part
    return str(stable)


def task_namespace(graph: str, node: str, task: str) -> str:
    return f"{graph}{_key('NS_SEP')}{node}{_key('NS_END')}{task}"


def nodes_due(checkpoint: Checkpoint) -> set[str]:
    """The nodes to which an edge or a `Send` has led. LangGraph drops any that a graph lacks."""
    if private("langgraph", "langgraph.graph.state:_CHANNEL_BRANCH_TO") != _BRANCH + "{}":
        raise unsupported("langgraph", "it names the channels of edges in another way")
    values = checkpoint["channel_values"]
    led = {name.removeprefix(_BRANCH) for name in values if name.startswith(_BRANCH)}
    return led | {send.node for send in values.get(_key("TASKS"), ())}


def is_stock(node: object) -> bool:
    """Whether `node` is a library's own model or middleware node, and so has no effects."""
    if node is private("langgraph", "langgraph.pregel._read:DEFAULT_BOUND"):
        return True
    function = getattr(node, "func", None) or getattr(node, "afunc", None)
    module = getattr(function, "__module__", None) or ""
    return module.startswith(_STOCK) and module != _DECORATED


def with_async_middleware(node: ToolNode, in_thread: Callable[..., Awaitable[Any]]) -> ToolNode:
    """`node`, or a copy whose middleware runs `in_thread` if it has no async hook."""
    private("langgraph-prebuilt", "langgraph.prebuilt:ToolNode._afunc")
    if not vars(node).keys() >= {"_wrap_tool_call", "_awrap_tool_call"}:
        raise unsupported("langgraph-prebuilt", "a ToolNode keeps its middleware in another way")
    wrap: Any = node._wrap_tool_call
    if not wrap or (node._awrap_tool_call and not _ends_in_stub(node._awrap_tool_call)):
        return node

    async def wrap_in_thread(request: ToolCallRequest, inner: Callable[..., Any]) -> Any:
        loop = asyncio.get_running_loop()

        def execute(changed: ToolCallRequest) -> Any:
            return asyncio.run_coroutine_threadsafe(inner(changed), loop).result()

        return await in_thread(wrap, request, execute)

    twin = copy.copy(node)
    vars(twin).update(afunc=twin._afunc, _awrap_tool_call=wrap_in_thread)
    return twin


def messages_before(node: ToolNode, input: Any, config: RunnableConfig) -> Sequence[object]:
    """The messages of the state in which `node` runs, though `input` may be just a call."""
    extract = private("langgraph-prebuilt", "langgraph.prebuilt:ToolNode._extract_state")
    state, key = extract(node, input, config), node._messages_key
    if isinstance(state, list):
        return state
    return (state.get(key) if isinstance(state, Mapping) else getattr(state, key, None)) or ()


def only_blocks(node: object) -> bool:
    """Whether `node` runs middleware that has no async hook, by itself or around a model."""
    function = getattr(node, "afunc", None)
    if function is None:
        return bool(getattr(node, "func", None) and middleware_of(node))
    return getattr(function, "__name__", "") == "amodel_node" and _ends_in_stub(function)


def middleware_of(node: object) -> list[Any]:
    """The middleware whose hooks a node of an agent runs."""
    parts = ("func", "afunc", "_wrap_tool_call", "_awrap_tool_call")
    owners = (hook.__self__ for part in parts for hook in _methods_in(getattr(node, part, None)))
    return [owner for owner in owners if hasattr(type(owner), "awrap_model_call")]


def _ends_in_stub(function: Any) -> bool:
    """A missing hook is one that raises."""
    return any(m.__qualname__.startswith("AgentMiddleware.awrap_") for m in _methods_in(function))


def _methods_in(function: Any) -> Iterator[Any]:
    """An agent keeps its middleware only in closures."""
    found, seen = [function], set()
    while found:
        function = found.pop()
        if inspect.ismethod(function):
            yield function
        elif inspect.isfunction(function) and function not in seen:
            seen.add(function)
            for cell in function.__closure__ or ():
                with suppress(ValueError):  # The cell is empty.
                    found.append(cell.cell_contents)
