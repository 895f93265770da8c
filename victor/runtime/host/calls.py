"""What LangGraph does around a tool call, for calls that no graph makes."""

import itertools
from collections.abc import Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langchain_core.tools.base import _format_output
from langgraph._internal import _constants as keys
from langgraph._internal._scratchpad import PregelScratchpad
from langgraph.prebuilt.tool_node import _get_all_injected_args


def injected_arguments(tool: BaseTool) -> tuple[dict[str, str | None], str | None, str | None]:
    """The arguments of `tool` that take the state or a key of it, the store, and the runtime."""
    injected = _get_all_injected_args(tool)
    return injected.state, injected.store, injected.runtime


def tool_message(output: object, call: str) -> object:
    """What `BaseTool.invoke` makes of a function's output."""
    return _format_output(output, None, call, "", "success")


def call_config(member: RunnableConfig, answers: Sequence[Any], **values: Any) -> RunnableConfig:
    """The config of one call, in which LangGraph's `interrupt()` returns `answers` in turn."""
    scratchpad = PregelScratchpad(
        step=0,
        stop=1,
        call_counter=itertools.count().__next__,
        interrupt_counter=itertools.count().__next__,
        get_null_resume=lambda consume: None,
        resume=list(answers),
        subgraph_counter=itertools.count().__next__,
    )
    own = {keys.CONFIG_KEY_SCRATCHPAD: scratchpad, keys.CONFIG_KEY_SEND: lambda writes: None}
    return {**member, "configurable": {**member["configurable"], **own, **values}}
