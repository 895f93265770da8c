"""Runs teams of graph members, with a new team and a new connection to the store each time."""

import asyncio
import sqlite3
from contextlib import closing

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition

from victor import Member, SqliteCheckpointer, UnifiedTeamCoordinator
from victor.testing import ScriptedModel, call

CONFIG = {"configurable": {"thread_id": "thread"}}
TASK = {"task": "Go"}
BOTH = [call("look"), call("send", to="a")]


def last_result(messages):
    return messages[-1].text


class Rig:
    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self.path = folder / "project.db"
        self.effects = []
        self._models = []

        def look() -> str:
            """Look."""
            self.effects.append("look")
            return "seen"

        def send(to: str) -> str:
            """Send."""
            self.effects.append(to)
            return "sent"

        self.look, self.send = look, send

    def model(self, *steps):
        self._models.append(ScriptedModel.by_turn(*steps))
        return self._models[-1]

    @property
    def model_calls(self):
        return sum(len(model.calls) for model in self._models)

    async def run(self, members, input=TASK, *, formation="pipeline", control=None, **options):
        team = UnifiedTeamCoordinator(formation, members, **options)
        with SqliteCheckpointer(self.path) as saver:
            async with asyncio.timeout(60):
                return await team.graph(saver).ainvoke(input, CONFIG, control=control)

    def bytes_stored(self):
        query = """SELECT (SELECT sum(length(checkpoint)) FROM checkpoints)
            + (SELECT sum(length(value)) FROM writes)"""
        with closing(sqlite3.connect(self.path)) as connection:
            return connection.execute(query).fetchone()[0]

    @staticmethod
    def chain(state, *nodes, **options):
        named = [(f"step{number}", node) for number, node in enumerate(nodes)]
        return StateGraph(state).add_sequence(named).add_edge(START, "step0").compile(**options)

    @staticmethod
    def loop(model, tools):
        """A hand-built agent, whose model node blocks and whose one task makes a turn's calls."""
        graph = StateGraph(MessagesState).add_node("tools", tools)
        graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
        graph.add_edge(START, "model").add_edge("tools", "model")
        return graph.add_conditional_edges("model", tools_condition).compile()


def agent(rig, *steps, middleware=(), tools=(), id="agent", **options):
    model = rig.model(*steps)
    graph = create_agent(model, [rig.look, rig.send, *tools], middleware=middleware)
    return Member(id, agent=graph, **options)


def gated(rig, gate, *steps, **options):
    if gate == "policy":
        return agent(rig, *steps, policy={"send": "ask"}, **options)
    middleware = [HumanInTheLoopMiddleware({"send": True}, interrupt_mode=gate)]
    return agent(rig, *steps, middleware=middleware, **options)


each_gate = pytest.mark.parametrize("gate", ["policy", "batched", "per_call"])
