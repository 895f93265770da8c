"""Puts a person's messages into a graph's `messages`, by way of the next node that may have them.

The node reads them in its input, and they are stored with its update. A node's place is the same
when it runs again, so a crash neither loses nor repeats one.
"""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage
from langgraph.channels import LastValue
from langgraph.graph import START
from langgraph.prebuilt import ToolNode
from langgraph.types import Command

from victor.compat.graphs import is_stock
from victor.members.graph.copies import Graph, Node
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.mail import worded
from victor.text import digest

_ID = "steering-"


def as_messages(ctx: AssignmentContext, step: str, texts: Sequence[str]) -> list[BaseMessage]:
    return [
        HumanMessage(worded(text), id=_ID + digest(ctx.journal.run, ctx.key, step, number))
        for number, text in enumerate(texts)
    ]


def is_steering(message: object) -> bool:
    return str(getattr(message, "id", "")).startswith(_ID)


def calls_model(name: str, node: Node) -> bool:
    """Whether this is the model node of one of the libraries' own agents, which has no effects."""
    return name in ("model", "agent") and is_stock(node)


def can_go_on(graph: Graph) -> bool:
    """Whether a further message continues the graph's work. Any other would repeat its effects."""
    return any(calls_model(name, node.bound) for name, node in graph.nodes.items())


def may_hear(graph: Graph, name: str, node: Node, input: Any) -> bool:
    """Not while a reply is the last message, since its calls and its readers expect it there."""
    is_after_reply = isinstance(node, ToolNode) or name.endswith((".after_model", ".after_agent"))
    if "messages" not in graph.channels or name == START or is_after_reply:
        return False
    messages = _messages_in(input)
    return bool(messages) and getattr(messages[-1], "type", "ai") != "ai"


def input_with(input: Any, told: Sequence[BaseMessage]) -> Any:
    messages = [*_messages_in(input), *told]
    if isinstance(input, Mapping):
        return {**input, "messages": messages}
    state = copy.copy(input)
    object.__setattr__(state, "messages", messages)  # The state's class may be frozen.
    return state


def output_with(graph: Graph, input: Any, output: Any, told: Sequence[BaseMessage]) -> Any:
    """`input` has `told` already. A list without a reducer takes one write, of the whole."""
    updates = [*output] if isinstance(output, list | tuple) else [output]
    if isinstance(graph.channels["messages"], LastValue):
        if any(_messages_in(u.update if isinstance(u, Command) else u) for u in updates):
            return output
        told = _messages_in(input)
    return [Command(update={"messages": [*told]}), *updates]


def _messages_in(state: Any) -> Sequence[Any]:
    found = state.get("messages") if isinstance(state, Mapping) else getattr(state, "messages", ())
    return found if isinstance(found, Sequence) else ()
