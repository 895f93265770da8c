"""One team of each formation, with effects in every role and an approval on the way."""

import json

from victor import BestOf, Consensus, Member, Parallel, UnifiedTeamCoordinator
from victor.testing import call


def sequential(world):
    return UnifiedTeamCoordinator("sequential", [world.member("a"), world.member("b", gate=True)])


def pipeline(world):
    async def publish(task, ctx):
        await ctx.step("draft", world.act, {"what": "draft"})
        return task + await ctx.step("send", world.act, {"what": "send"}, ask=True)

    return UnifiedTeamCoordinator("pipeline", [world.member("a"), publish])


def parallel(world):
    members = [world.member("a", gate=True), world.member("b"), world.member("sum")]
    return UnifiedTeamCoordinator(Parallel(aggregator="sum"), members)


def hierarchical(world):
    def supervise(messages):
        if messages[-1].type == "tool":
            return " ".join(slot["content"] for slot in json.loads(messages[-1].text)["results"])
        return call("delegate", assignments=[{"member_id": id, "task": id} for id in "ab"])

    lead = Member("lead", model=world.model("lead", supervise, by_position=True))
    return UnifiedTeamCoordinator(
        "hierarchical", [lead, world.member("a"), world.member("b", gate=True)]
    )


def consensus(world):
    def voter(id, **options):
        def say(messages):
            return {"candidate": 2} if any("Candidate" in m.text for m in messages) else id

        return world.member(id, say, **options)

    return UnifiedTeamCoordinator(Consensus(quorum=2), [voter("a", gate=True), voter("b")])


def reflection(world):
    def draft(messages):
        return f"draft {sum(message.type == 'human' for message in messages)}"

    def judge(messages):
        return {"accepted": any("draft 2" in m.text for m in messages), "feedback": "More."}

    members = [world.member("writer", draft), world.member("critic", judge, gate=True)]
    return UnifiedTeamCoordinator("reflection", members)


def handoff(world):
    def route(messages):
        return call("hand_off", to="b", note=messages[-1].text)

    return UnifiedTeamCoordinator(
        "handoff", [world.member("a", route), world.member("b", gate=True)]
    )


def best_of(world):
    critic = world.member("critic", lambda _: {"accepted": True})
    judge = world.member("judge", lambda _: {"candidate": 2})
    solvers = [world.member("a", gate=True), world.member("b")]
    return UnifiedTeamCoordinator(BestOf(critic="critic"), [*solvers, critic, judge])


def nested(world):
    inner = UnifiedTeamCoordinator("pipeline", [world.member("worker", gate=True)], name="inner")
    outer = world.member("worker", instructions="You are the outer one.")
    return UnifiedTeamCoordinator("parallel", [inner, outer])


TEAMS = {
    build.__name__: build
    for build in (
        sequential,
        pipeline,
        parallel,
        hierarchical,
        consensus,
        reflection,
        handoff,
        best_of,
        nested,
    )
}
