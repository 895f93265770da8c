import asyncio

import pytest

from tests.delegation.rig import (
    Run,
    broken,
    charges,
    delegate,
    orders,
    play,
    remarks,
    saying,
    scripted,
    statuses,
    team_of,
    told,
)
from victor import UnifiedTeamCoordinator
from victor.testing import call


def replacing(id, member, task):
    return call("delegate", assignments=[{"member_id": member, "task": task, "replaces": id}])


@pytest.mark.parametrize(
    "remedy",
    [
        [delegate(b="Fetch.")],
        [replacing("d1", "b", "Fetch it another way.")],
        [replacing("d1", "a", "Try again."), replacing("d3", "b", "You try.")],
        [replacing("d1", "a", "Try again."), delegate(b="Try again.")],
    ],
)
async def test_a_failed_slot_blocks_completion_until_it_is_reassigned(remedy):
    lead = scripted("lead", delegate(a="Fetch.", b="Count."), "Too early.", *remedy, "Done.")
    output = await play(lead, broken("a"), saying("b"))

    assert statuses(lead)[0] == ["failed", "completed"]
    assert "disk full" in told(lead)[0]["results"][0]["content"]
    assert "d1, given to 'a', failed" in remarks(lead)[0]
    assert (output["status"], output["failures"], output["waivers"]) == ("completed", [], [])


async def test_neither_other_work_nor_a_siblings_success_makes_up_for_a_failure():
    lead = scripted("lead", delegate(a="Fetch.", b="Fetch."), delegate(b="Count."), *["Done."] * 3)
    output = await play(lead, broken("a"), saying("b"))

    assert output["status"] == "failed"
    assert [failure["task"] for failure in output["failures"]] == ["Fetch."]


@pytest.mark.parametrize(
    ("remedy", "left"),
    [
        (delegate(b="Report."), ["d1"]),
        (delegate(c="Report."), ["d2"]),
        (replacing("d2", "c", "Report."), ["d1"]),
        (delegate(c="Report.", a="Report."), ["d4"]),
    ],
)
async def test_a_reassignment_takes_over_one_failure(remedy, left):
    lead = scripted("lead", delegate(a="Report.", b="Report."), remedy, *["Done."] * 3)
    output = await play(lead, broken("a"), scripted("b", "", "", "", "Well."), saying("c"))
    assert [failure["delegation_id"] for failure in output["failures"]] == left


async def test_a_waiver_needs_a_failure_and_a_reason_and_shows_in_the_outcome():
    tries = [("d1", " "), ("d2", "Why not."), ("d1", "The source is optional."), ("d1", "Twice.")]
    waivers = [call("waive", delegation_id=id, reason=reason) for id, reason in tries]
    lead = scripted("lead", delegate(a="Fetch.", b="Count."), waivers, "Done.")
    output = await play(lead, broken("a"), saying("b"))

    assert [isinstance(result, dict) for result in told(lead)[1:]] == [False, False, True, False]
    assert output["status"] == "completed"
    assert output["waivers"] == [
        {
            "delegation_id": "d1",
            "member_id": "a",
            "status": "failed",
            "task": "Fetch.",
            "error": "OSError: disk full",
            "reason": "The source is optional.",
        }
    ]


async def test_a_failure_that_the_supervisor_has_seen_is_not_retried_by_a_resume():
    tries = []

    async def flaky(task):
        tries.append(task)
        raise OSError("disk full")

    waive = call("waive", delegation_id="d1", reason="Optional.")
    lead, run = scripted("lead", delegate(flaky="x"), ValueError("Outage."), waive, "Done."), Run()
    assert (await run.go(team_of(lead, flaky)))["status"] == "failed"
    assert (await run.go(team_of(lead, flaky), None))["status"] == "completed"
    assert tries == ["x"]


async def test_a_failed_nested_team_keeps_its_report_across_a_resume():
    inner = team_of(scripted("head", delegate(a="x"), *["Done."] * 3), broken("a"), name="inner")
    waive = call("waive", delegation_id="d1", reason="Optional.")
    lead, run = scripted("lead", delegate(inner="x"), ValueError("Outage."), waive, "Done."), Run()
    before = await run.go(team_of(lead, inner))
    after = await run.go(team_of(lead, inner), None)
    assert after["teams"] == before["teams"]
    assert (after["status"], len(after["teams"]["inner"]["failures"])) == ("completed", 1)


async def swallowing(task, ctx):
    try:
        return await ctx.use("all", "delegate", orders(a="1", b="2"))
    except Exception:
        return "Nothing happened."


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("by_function", [False, True])
async def test_a_model_failure_stops_the_run_and_a_resume_loses_nothing(by_function, nested):
    effects, is_working, run = [], asyncio.Event(), Run()

    async def slow() -> str:
        """Ends only after the sibling has failed."""
        is_working.set()
        while not any(event.member == "a" for event in run.of("member_error")):  # noqa: ASYNC110
            await asyncio.sleep(0.001)
        effects.append("slow")
        return "finished"

    async def outage(messages):
        await is_working.wait()
        return ValueError("Provider is down.")

    a = scripted("a", outage, "A.")
    a = UnifiedTeamCoordinator("pipeline", [a], name="a") if nested else a
    b = scripted("b", call("slow"), "B.", tools=[slow])
    lead = swallowing if by_function else scripted("lead", delegate(a="1", b="2"), "Done.")
    output = await run.go(team_of(lead, a, b))

    assert output["status"] == "failed"
    assert "Provider is down" in output["error"]
    assert (effects, len(b.model.calls)) == (["slow"], 1)

    output = await run.go(team_of(lead, a, b), None)
    assert [slot["status"] for slot in output["delegations"]] == ["completed"] * 2
    assert (effects, told(b)) == (["slow"], ["finished"])
    assert charges(output) == (4 if by_function else 6, 3, 2)


async def test_a_time_out_is_a_failed_slot():
    async def hang(messages):
        await asyncio.Event().wait()

    lead = scripted("lead", delegate(a="x"), delegate(b="x"), "Done.")
    await play(lead, saying("a", hang, timeout=0.01), saying("b"))
    assert statuses(lead) == [["failed"], ["completed"]]
