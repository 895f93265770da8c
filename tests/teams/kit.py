"""Small teams and graphs that the tests of the team's node share."""

from typing import TypedDict

from langgraph.graph import START, StateGraph

from victor import Member, UnifiedTeamCoordinator
from victor.testing import ScriptedModel, call

CONFIG = {"configurable": {"thread_id": "t"}}
TASK = {"task": "Send the notice."}


class State(TypedDict, total=False):
    task: str
    result: str
    team_output: dict
    note: str


class Mail:
    def __init__(self):
        self.sent = []

    def send_mail(self, to: str, copies: int = 1) -> str:
        """Send a mail."""
        self.sent.append(to)
        return f"sent to {to}"

    def sender(self, id="sender", to=("a",), policy="ask", **options):
        """Mails each of `to` in a turn of its own, then repeats the last result."""
        steps = [call("send_mail", to=address) for address in to]
        model = ScriptedModel.by_turn(*steps, lambda messages: str(messages[-1].text))
        rules = {"send_mail": policy}
        return Member(id, model=model, tools=[self.send_mail], policy=rules, **options)

    def team(self, *args, **options):
        return team_of(self.sender(*args, **options))


def team_of(*members, formation="pipeline", **options):
    return UnifiedTeamCoordinator(formation, members=list(members), **options)


def says(id, *steps, **options):
    return Member(id, model=ScriptedModel(*steps), **options)


def graph_of(node, saver=None, state=State, **options):
    builder = StateGraph(state).add_node("team", node).add_edge(START, "team")
    return builder.compile(checkpointer=saver, **options)
