"""The crew's work, done by `create_agent` members in a plain graph."""

from typing import Any

from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.types import Command

from scripts.benchmarks import rivals
from tests.contract.stores import Store
from tests.faults.driving import CONFIG, TASK
from tests.faults.teams import CREW, three_turns
from tests.faults.world import SlowWorld
from victor import requests


def peer_crew(world: SlowWorld) -> list[Any]:
    tools: Any = [world.act, world.gated]
    gate = HumanInTheLoopMiddleware({"gated": True})
    return [rivals.peer_agent(three_turns(world, id), tools, middleware=[gate]) for id in CREW]


async def live_as_peer(agents: list[Any], world: SlowWorld, store: Store) -> None:
    """The peer at its safest: each step is stored before the next, and it resumes with `None`."""
    app = rivals.peer_graph(agents, store.saver)
    state = await app.aget_state(CONFIG)
    output = await rivals.run(app, None if state.created_at else TASK, CONFIG)
    while pauses := output.get("__interrupt__"):
        for request in requests(output):
            world.record("approval", request["args"]["what"])
        approvals = {pause.id: {"decisions": [{"type": "approve"}]} for pause in pauses}
        output = await rivals.run(app, Command(resume=approvals), CONFIG)
