"""Teams of scripted agents, with effects in every role and an approval on the way."""

from collections import Counter

from tests.acp.rig import Scripted, end, run, until, use
from tests.contract.harness import TASK, finish
from victor import UnifiedTeamCoordinator, approve, respond


class World:
    """A folder with the agents' homes, and with the log to which each effect adds a line."""

    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self.folder, self.agents = folder, []
        self.config = {"configurable": {"thread_id": folder.name, "workspace": str(folder)}}

    @property
    def effects(self):
        log = self.folder / "log"
        return Counter(log.read_text().split() if log.exists() else ())

    def member(self, id, *steps):
        self.agents.append(agent := Scripted(self.folder / id, *steps))
        return agent.member(
            id, policy={"shell": lambda a: "ask" if "gated" in a["command"] else "allow"}
        )

    def decide(self, request):
        """What a person who looks at the log would answer."""
        what = request["args"].get("command", "- -").split()[1]
        if request["kind"] == "outcome_unknown" and what in self.effects:
            return respond(request, "It is in the log.")
        return approve(request)


def act(what, **options):
    return run(f"echo {what} >> log", **options)


def sequential(world):
    members = [world.member("a", act("free"), act("gated"), end("Done."))]
    return UnifiedTeamCoordinator("sequential", members)


def parallel(world):
    members = [world.member("a", act("gated"), end("A.")), world.member("b", act("b"), end("B."))]
    return UnifiedTeamCoordinator("parallel", members)


def hierarchical(world):
    order = use("delegate", {"assignments": [{"member_id": "a", "task": "Act."}]})
    lead = world.member("lead", order, end("It acted.", when="I acted."))
    return UnifiedTeamCoordinator(
        "hierarchical", [lead, world.member("a", act("gated"), end("I acted."))]
    )


def reflection(world):
    writer = world.member("writer", end("First."), act("second"), end("Second."))
    critic = world.member(
        "critic",
        end('{"accepted": true}', when="Second."),
        end(tool="Verdict", args={"accepted": False}),
    )
    return UnifiedTeamCoordinator("reflection", [writer, critic])


TEAMS = {build.__name__: build for build in (sequential, parallel, hierarchical, reflection)}


async def resume_and_compare(build, world, store, unbroken, expected):
    build(world)
    await until(lambda: not any(agent.is_running for agent in world.agents))
    output = await finish(build, world, store, world.config, TASK)
    assert output["result"] == expected["result"], world.folder
    assert world.effects == unbroken.effects, world.folder
