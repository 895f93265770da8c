"""The ways into a graph that works as a member."""

import asyncio
import copy
import functools
import inspect
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph._internal import _constants as keys
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.prebuilt.tool_node import ToolCallRequest, ToolNode

from victor.runtime.bridge import block_on, in_thread


def graph_config(
    member: RunnableConfig, saver: BaseCheckpointSaver[Any], *, resuming: bool, **values: Any
) -> RunnableConfig:
    """The config of a graph member, as the one task of the `checkpoint_ns` among `values`.

    Only a root graph tells its subgraphs whether to resume, so here they are told directly.
    """
    own = {
        keys.CONFIG_KEY_TASK_ID: values["checkpoint_ns"],
        keys.CONFIG_KEY_CHECKPOINTER: saver,
        keys.CONFIG_KEY_RESUMING: resuming,
    }
    if store := values.pop("store", None):
        runtime = member["configurable"][keys.CONFIG_KEY_RUNTIME]
        own[keys.CONFIG_KEY_RUNTIME] = runtime.override(store=store)
    return {**member, "configurable": {**member["configurable"], **own, **values}}


def routed(node: ToolNode, around: Callable[..., Awaitable[Any]]) -> ToolNode:
    """A copy of `node` that awaits `around(request, execute)` for each call, inside any middleware.

    `execute(request, blocking)` makes the call as the node would, in a thread if it is blocking.
    """

    async def execute(input_type: Any, request: ToolCallRequest, blocking: bool) -> Any:
        args = request, input_type, request.runtime.config
        if blocking:
            return await in_thread(node._execute_tool_sync, *args)
        return await node._execute_tool_async(*args)

    async def intercept(request: ToolCallRequest, input_type: Any, config: RunnableConfig) -> Any:
        return await around(request, functools.partial(execute, input_type))

    async def wrap_in_thread(request: ToolCallRequest, inner: Callable[..., Any]) -> Any:
        loop = asyncio.get_running_loop()
        return await in_thread(wrap, request, lambda changed: block_on(inner(changed), loop))

    twin = copy.copy(node)
    vars(twin).update(afunc=twin._afunc, _execute_tool_async=intercept)
    wrap: Any = node._wrap_tool_call
    if wrap and (node._awrap_tool_call is None or _ends_in_stub(node._awrap_tool_call)):
        twin._awrap_tool_call = wrap_in_thread
    return twin


def only_blocks(node: object) -> bool:
    """Whether `node` calls an agent's model through middleware that has no async hook."""
    function = getattr(node, "afunc", None)
    return getattr(function, "__name__", "") == "amodel_node" and _ends_in_stub(function)


def _ends_in_stub(function: Any) -> bool:
    """An agent keeps its middleware only in closures, where a missing hook is one that raises."""
    found, seen = [function], set()
    while found:
        function = found.pop()
        if inspect.ismethod(function):
            if function.__qualname__.startswith("AgentMiddleware.awrap_"):
                return True
        elif inspect.isfunction(function) and function not in seen:
            seen.add(function)
            for cell in function.__closure__ or ():
                with suppress(ValueError):  # The cell is empty.
                    found.append(cell.cell_contents)
    return False
