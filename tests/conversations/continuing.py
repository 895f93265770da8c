"""A scripted clerk whose effects are counted, for the tests of which run a call continues."""

import asyncio
from typing import Any

import pytest
from langgraph.graph import START, StateGraph

from victor import Member, TeamError, TeamState, UnifiedTeamCoordinator
from victor.runs import Runs
from victor.testing import ScriptedModel, call

CONFIG = {"configurable": {"thread_id": "t"}}


class State(TeamState, total=False):
    customer: int
    stamp: Any
    note: str


class Clerk:
    """Acts once on its latest request, then reports. While `down`, its report fails."""

    def __init__(self):
        self.done = []
        self.down = False

    def act(self, what: str) -> str:
        """Do something."""
        self.done.append(what)
        return f"did {what}"

    def team(self, *, policy="allow", tool=None, **options):
        tool = tool or self.act

        def reply(messages):
            if messages[-1].type == "human":
                return call(tool.__name__, what=str(messages[-1].text))
            return KeyError("The provider is down.") if self.down else str(messages[-1].text)

        model, rules = ScriptedModel.always(reply), {tool.__name__: policy}
        member = Member("clerk", model=model, tools=[tool], policy=rules)
        return UnifiedTeamCoordinator("pipeline", [member], **options)

    def fail(self, app, input, config=CONFIG, **options):
        self.down = True
        with pytest.raises(TeamError):
            app.invoke(input, config, **options)
        self.down = False


def chain(*nodes, saver=None, state=State, **options):
    builder, last = StateGraph(state), START
    for number, node in enumerate(nodes):
        builder.add_node(f"node{number}", node, **options).add_edge(last, f"node{number}")
        last = f"node{number}"
    return builder.compile(checkpointer=saver)


def say(text):
    return {"messages": [("user", text)]}


def runs_do(saver, method, *args, **options):
    return asyncio.run(getattr(Runs.on(saver), method)(*args, **options))


def states(saver, thread="t"):
    """Of the thread's runs, the oldest first."""
    runs = sorted(runs_do(saver, "list", thread=thread), key=lambda run: run.created)
    return [run.state for run in runs]
