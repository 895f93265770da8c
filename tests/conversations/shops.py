"""Graphs whose teams reserve and then pay, and report both to a ledger. The models are scripted."""

import operator
import re
import uuid
from typing import Annotated

from langchain.agents import create_agent
from langgraph.graph import START, StateGraph
from langgraph.types import RetryPolicy, Send
from typing_extensions import TypedDict

from victor import Member, TeamError, TeamState, UnifiedTeamCoordinator
from victor.testing import ScriptedModel, call


def job_in(text):
    """The branch and the words of the last job that `text` names."""
    return re.findall(r"<(\d):(\w+)>", text)[-1]


class State(TeamState):
    customer: int
    note: str
    stamp: str


class Shop:
    """One team between two plain nodes. `hazard` is awaited or called wherever work can fail."""

    teams = ("shop",)
    state = State
    has_graph_members = False

    def __init__(self, ledger, hazard, model_hazard):
        self.ledger, self.hazard, self.model_hazard = ledger, hazard, model_hazard
        self.nodes = ["before", *self.teams, "after"]

    def build(self):
        middle = [(name, self.team(name)) for name in self.teams]
        return self.around(middle)

    def around(self, middle, **options):
        builder = StateGraph(self.state).add_node("before", self.stamp)
        for name, node in middle:
            builder.add_node(name, node, **options)
        builder.add_node("after", lambda _: self.hazard())
        for earlier, later in zip([START, *self.nodes], self.nodes, strict=False):
            self.connect(builder, earlier, later)
        return builder

    def connect(self, builder, earlier, later):
        builder.add_edge(earlier, later)

    def stamp(self, _):
        """Differs at every invocation, as a timestamp does, and is given to no member."""
        self.hazard()
        return {"stamp": uuid.uuid4().hex}

    def input(self, words, form, customer):
        """The input, and the words that it gives to each place."""
        text = f"<0:{words}>"
        said = {"task": text} if form == "task" else {"messages": [("user", text)]}
        return {**said, "customer": customer}, {f"{team}0": words for team in self.teams}

    def results(self, output):
        """Each thing that a caller may read as the answer, with the places that owe it."""
        places = [f"{self.teams[-1]}0"]
        return [([output["result"]], places), ([output["messages"][-1].text], places)]

    def team(self, name):
        asks = name == self.teams[-1]

        async def reply(messages):
            await self.model_hazard()
            at = max(n for n, message in enumerate(messages) if message.type == "human")
            calls = [made for m in messages[at:] if m.type == "ai" for made in m.tool_calls]
            if not calls:
                branch, words = job_in(messages[at].text)
                return call("reserve", ticket=self.ledger.planned(name + branch, words))
            ticket = calls[0]["args"]["ticket"]
            return call("pay", ticket=ticket) if len(calls) == 1 else f"Done: {ticket}"

        async def reserve(ticket: str) -> str:
            """Reserve the goods."""
            self.ledger.acted("reserve", ticket, needs_approval=False)
            return "Reserved."

        async def pay(ticket: str) -> str:
            """Take the payment."""
            self.ledger.acted("pay", ticket, needs_approval=asks)
            return "Paid."

        model, tools = ScriptedModel.always(reply), [reserve, pay]
        worker = {"model": model, "tools": tools}
        if self.has_graph_members:
            worker = {"agent": create_agent(model, tools)}
        clerk = Member("clerk", policy={"pay": "ask" if asks else "allow"}, **worker)
        return UnifiedTeamCoordinator("pipeline", [clerk], name=name)


class TwoTeams(Shop):
    teams = ("billing", "shipping")


class GraphMember(Shop):
    has_graph_members = True


class RetriedSubgraph(Shop):
    def build(self):
        retry = RetryPolicy(initial_interval=0, jitter=False, max_attempts=2, retry_on=TeamError)
        return self.around([("shop", self.team("shop").graph())], retry_policy=retry)


class Orders(TypedDict, total=False):
    orders: list[str]
    customer: int
    note: str
    stamp: str
    result: Annotated[list[str], operator.add]


class Branches(Shop):
    """The team runs under `Send`, once or twice. The first branch's payload never changes."""

    state = Orders

    def connect(self, builder, earlier, later):
        def spread(state):
            return [Send("shop", {"task": f"<{n}:{w}>"}) for n, w in enumerate(state["orders"])]

        if later == "shop":
            builder.add_conditional_edges(earlier, spread)
        else:
            builder.add_edge(earlier, later)

    def input(self, words, form, customer):
        orders = [words] if form == "task" else ["usual", words]
        places = {f"shop{n}": order for n, order in enumerate(orders)}
        return {"orders": orders, "customer": customer}, places

    def results(self, output):
        width = len(output["orders"])
        return [(output["result"][-width:], [f"shop{n}" for n in range(width)])]


SHOPS = [Shop, TwoTeams, GraphMember, RetriedSubgraph, Branches]
