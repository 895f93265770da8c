"""SEQUENTIAL, as a graph's node, with an approval on the way.

The models are scripted, so this runs without a key. For real work, write model="openai:MODEL".
"""

import tempfile
from pathlib import Path

from langgraph.graph import START, StateGraph

from victor import (
    Member,
    SqliteCheckpointer,
    TeamState,
    UnifiedTeamCoordinator,
    answer,
    approve,
    requests,
)
from victor.testing import ScriptedModel, call


def post_status(text: str) -> str:
    """Post to the status page."""
    print(f"Status page: {text}")
    return "Posted."


analyst = Member("analyst", model=ScriptedModel("A certificate expired at 09:12."))
herald = Member(
    "herald",
    model=ScriptedModel(call("post_status", text="Sign-in is down."), "Customers are told."),
    tools=[post_status],
    policy={"post_status": "ask"},
)
team = UnifiedTeamCoordinator("sequential", [analyst, herald])
graph = StateGraph(TeamState).add_node("team", team).add_edge(START, "team")

with tempfile.TemporaryDirectory() as folder, SqliteCheckpointer(Path(folder, "a.db")) as saver:
    app = graph.compile(checkpointer=saver)
    config = {"configurable": {"thread_id": "outage"}}
    paused = app.invoke({"task": "Find out why sign-in fails, and tell customers."}, config)
    [request] = requests(paused)
    print(f"Approving {request['name']}({request['args']}) for {request['member']}.")
    print(app.invoke(answer(paused, approve(request)), config)["result"])
