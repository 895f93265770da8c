"""A graph with a team in it, for `langgraph dev`. The models are scripted, so it needs no key.

    pip install 'langgraph-cli[inmem]'
    langgraph dev        # in this folder
    python client.py     # in another terminal

The server brings the checkpointer, so the graph is compiled without one.
"""

from langgraph.graph import START, StateGraph

from victor import Member, TeamState, UnifiedTeamCoordinator
from victor.testing import ScriptedModel, call

NOTICE = "The service is down from 02:00 to 02:30 on Sunday."


def send_mail(to: str, text: str) -> str:
    """Send a mail."""
    print(f"Mail to {to}: {text}")
    return "sent"


writer = ScriptedModel.by_turn(NOTICE)
sender = ScriptedModel.by_turn(call("send_mail", to="all@example.com", text=NOTICE), "It is sent.")
team = UnifiedTeamCoordinator(
    "pipeline",
    [
        Member("writer", model=writer, instructions="Draft the notice."),
        Member("sender", model=sender, tools=[send_mail], policy={"send_mail": "ask"}),
    ],
)
graph = StateGraph(TeamState).add_node("team", team).add_edge(START, "team").compile()
