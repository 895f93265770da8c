"""A function as the supervisor."""

import asyncio
import json

import pytest

from tests.contract.harness import stop_at_every_write
from tests.contract.stores import open_store
from tests.delegation.rig import (
    ACCEPT,
    Run,
    broken,
    charges,
    orders,
    part,
    play,
    saying,
    scripted,
    team_of,
)
from victor import Limits, Member, answer, approve, read_only, requests


async def test_a_functions_concurrent_batches_keep_their_order_on_replay():
    first_is = ["one"]

    async def lead(task, ctx):
        keys = sorted(["one", "two"], key=lambda key: key != first_is[0])
        texts = await asyncio.gather(*(ctx.use(k, "delegate", orders(a=k)) for k in keys))
        await ctx.approve("publish")
        return {k: json.loads(text)["batch_id"] for k, text in zip(keys, texts, strict=True)}

    a, run = scripted("a", "1", "2"), Run()
    assert await run.go(team_of(lead, a)) is None
    first_is[0] = "two"
    output = await run.go(team_of(lead, a), answer(run.state, *map(approve, requests(run.state))))

    assert output["value"] == {"one": "b1", "two": "b2"}
    assert [part(m) for m in a.model.calls[-1].messages[1:]] == ["one", "1", "two"]
    assert charges(output) == (2, 2, 2)


async def test_a_function_cannot_finish_over_a_failure():
    def lead(task, ctx):
        return json.loads(ctx.use("all", "delegate", orders(a="x")))["results"][0]["status"]

    run, team = Run(), team_of(lead, broken("a"))
    for input in ({"task": "Go."}, None):
        output = await run.go(team, input)
        assert output["status"] == "failed"
        assert "d1, given to 'a', failed" in output["error"]


async def test_a_function_that_cancels_a_batch_does_not_complete():
    started = asyncio.Event()

    async def hang(messages):
        started.set()
        await asyncio.Event().wait()

    async def lead(task, ctx):
        batch = asyncio.ensure_future(ctx.use("all", "delegate", orders(a="x")))
        await started.wait()
        batch.cancel()
        return "Done."

    output = await play(Member("lead", agent=lead), scripted("a", hang))
    assert (output["status"], "cancelled a call" in output["error"]) == ("failed", True)


@pytest.mark.parametrize(("skipped", "status"), [("waive", "not_accepted"), ("", "failed")])
async def test_a_function_that_is_mended_goes_on_from_its_work_so_far(skipped, status):
    def team(skipped=None, reviewer="critic"):
        def lead(task, ctx):
            ctx.use("work", "delegate", orders(a="x", b="x"))
            if skipped != "waive":
                ctx.use("waive", "waive", {"delegation_id": "d2", "reason": "Optional."})
                ctx.use("review", "delegate", orders(**{reviewer: "x"}) | {"answer": "Done."})
            return "Done."

        return team_of(lead, *members, reviewers=["critic"])

    members, run = (scripted("a", "A."), broken("b"), scripted("critic", ACCEPT)), Run()
    assert (await run.go(team(skipped, "crtic")))["status"] == status
    output = await run.go(team(), None)
    assert (output["status"], charges(output)) == ("completed", (2, 3, 3))


@pytest.mark.parametrize(("mark", "reviews"), [(read_only, 1), (None, 2)])
async def test_a_step_that_ends_after_a_review_began_makes_it_stale(mark, reviews):
    begun, reviewed = asyncio.Event(), asyncio.Event()

    async def slow():
        begun.set()
        await reviewed.wait()

    async def lead(task, ctx):
        step = asyncio.ensure_future(ctx.step("slow", mark(slow) if mark else slow))
        await begun.wait()
        await ctx.use("review", "delegate", orders(critic="x") | {"answer": "Done."})
        reviewed.set()
        await step
        return "Done."

    output = await play(lead, saying("critic", ACCEPT), reviewers=["critic"])
    assert (output["status"], len(output["delegations"])) == ("completed", reviews)


async def test_a_function_survives_a_stop_at_any_write_with_one_slot():
    def build(world):
        async def lead(task, ctx):
            uses = (ctx.use(id, "delegate", orders(**{id: id})) for id in "ab")
            results = await asyncio.gather(*uses)
            await ctx.use("review", "delegate", orders(critic="Review."))
            return str(results)

        critic = Member("critic", model=world.model("critic", lambda _: ACCEPT))
        members = lead, world.member("a"), world.member("b"), critic
        return team_of(*members, reviewers=["critic"], limits=Limits(max_parallel=1))

    async with open_store("memory", None) as store:
        assert await stop_at_every_write(build, store) > 8
