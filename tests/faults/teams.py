"""The teams that are killed. Each has effects in every role, and most need an approval."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from tests.contract import teams as formations
from tests.faults.world import SlowWorld
from tests.portfolio import scripts
from tests.workspaces.projects import git, write
from victor import Consensus, Member, Parallel, UnifiedTeamCoordinator, WorkspaceIsolation
from victor.testing import ScriptedModel, call

OPTIONAL = "maybe"
"""Begins the name of an effect that a run may finish without, depending on who is faster."""

CREW = "abc"


def three_turns(world: SlowWorld, id: str) -> ScriptedModel:
    calls = [
        call("act", what=f"{id} 1"),
        call("gated", what=f"gated {id} 2"),
        call("act", what=f"{id} 3"),
    ]

    def reply(messages: list[BaseMessage]) -> Any:
        return [*calls, "Done."][sum(message.type == "ai" for message in messages)]

    return world.model(id, reply)


def _member(world: SlowWorld, id: str) -> Member:
    tools = [world.act, world.gated]
    return Member(id, model=three_turns(world, id), tools=tools, policy={"gated": "ask"})


def crew(world: SlowWorld) -> UnifiedTeamCoordinator:
    """The work that Victor and the peer both do: three members at once, with three calls each."""
    return UnifiedTeamCoordinator("parallel", [_member(world, id) for id in CREW])


def graphs(world: SlowWorld) -> UnifiedTeamCoordinator:
    """One graph is gated by its member's policy, and the other by its own middleware."""
    plain = create_agent(three_turns(world, "plain"), [world.act, world.gated])
    gate = HumanInTheLoopMiddleware({"gated": True})
    gated = create_agent(three_turns(world, "a"), [world.act, world.gated], middleware=[gate])
    members = [Member("plain", agent=plain, policy={"gated": "ask"}), Member("gated", agent=gated)]
    return UnifiedTeamCoordinator("parallel", members)


def early_quorum(world: SlowWorld) -> UnifiedTeamCoordinator:
    voters = [_member(world, f"{OPTIONAL}-{id}") for id in CREW]
    return UnifiedTeamCoordinator(Consensus(quorum=2), voters)


def deep(world: SlowWorld) -> UnifiedTeamCoordinator:
    """Teams three deep, under a supervisor."""
    lead = formations.hierarchical(world).members[0]
    inner = UnifiedTeamCoordinator("sequential", [crew(world), world.member("last")], name="a")
    return UnifiedTeamCoordinator("hierarchical", [lead, inner, world.member("b")])


def portfolio(world: SlowWorld) -> UnifiedTeamCoordinator:
    """`a` splits after its work, and its offspring `y` has the answer."""

    def act(seen: scripts.Seen) -> Any:
        return call("act", what=f"{OPTIONAL} {seen.team} at {seen.turn}")

    share, declare = scripts.share, scripts.declare
    steps = {
        "a": [declare("logs"), act, share("Noisy."), scripts.propose("split", "a", "xy")],
        "x": [declare("rows", scope=["db"]), act, share("Clean.")],
        "y": [act, *scripts.solve()],
    }
    worker = Member("w", model=world.model("w", scripts.replier(steps)), tools=[world.act])
    judge = Member("judge", model=world.model("judge", lambda _: {"accepted": True}))
    return scripts.portfolio([worker, judge], "a", verifier="judge", check=None, reserve=1)


def workspaces(world: SlowWorld) -> UnifiedTeamCoordinator:
    root = world.folder / "project"
    write(root, {"README": "A project.\n"})
    for command in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        git(root, *command)

    def act(what: str, config: RunnableConfig) -> str:
        """Write a file."""
        Path(config["configurable"]["workspace"], what).write_text(what)
        return world.act(what)

    def author(id: str) -> Member:
        model, tools = three_turns(world, id), [act, world.gated]
        return Member(id, model=model, tools=tools, policy={"gated": "ask"})

    members, isolation = [author(id) for id in CREW], WorkspaceIsolation(root)
    return UnifiedTeamCoordinator(Parallel(aggregator="c"), members, workspace=isolation)


TEAMS: dict[str, Callable[[SlowWorld], UnifiedTeamCoordinator]] = {
    **formations.TEAMS,
    **{build.__name__: build for build in (early_quorum, deep, graphs, portfolio, workspaces)},
}
