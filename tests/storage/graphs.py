"""Small LangGraph graphs for the tests of the store."""

import operator
from dataclasses import dataclass
from typing import Annotated, TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

CONFIG = {"configurable": {"thread_id": "t"}}


@dataclass
class Note:
    text: str


class State(TypedDict):
    log: Annotated[list[str], operator.add]
    note: Note


def counting(saver, state=State):
    graph = StateGraph(state).add_node("step", lambda state: {"log": [str(len(state["log"]))]})
    return graph.add_edge(START, "step").compile(checkpointer=saver)


def asking(saver):
    graph = StateGraph(State).add_node("draft", lambda _: {"note": Note("draft")})
    graph.add_node("ask", lambda state: {"log": [state["note"].text, interrupt("Send?")]})
    return graph.add_edge(START, "draft").add_edge("draft", "ask").compile(checkpointer=saver)
