import asyncio

import pytest

from tests.delegation.rig import (
    ACCEPT,
    OBJECT,
    Run,
    broken,
    charges,
    delegate,
    note,
    orders,
    play,
    remarks,
    saying,
    scripted,
    statuses,
    team_of,
    told,
)
from victor import (
    Changes,
    Limits,
    Member,
    TeamChangedError,
    UnifiedTeamCoordinator,
    WorkspaceIsolation,
    answer,
    approve,
    requests,
)
from victor.testing import call
from victor.tools import read_file, write_file

WRITE, REVIEW = delegate(writer="Write."), delegate(critic="Review.")


def edit() -> str:
    """Change the work."""
    return "edited"


async def test_an_objection_blocks_until_mended_work_is_accepted():
    steps = WRITE, "Unreviewed.", REVIEW, "Overruled.", delegate(writer="Cite."), REVIEW, "Done."
    lead, critic = scripted("lead", *steps), scripted("critic", OBJECT, ACCEPT)
    writer = scripted("writer", note("A source"), "Draft one.", "Draft two.")
    output = await play(lead, writer, critic, reviewers=["critic"])

    assert statuses(lead) == [["completed"], ["objected"], ["completed"], ["accepted"]]
    assert told(lead)[1]["results"][0]["objection_kind"] == "incomplete"
    assert "'critic' has yet to review" in remarks(lead)[0]
    assert "'critic' objects (incomplete)" in remarks(lead)[1]
    brief = critic.model.calls[-1].messages[-1].text
    assert all(part in brief for part in ("the report", "Draft one.", "Draft two.", "A source"))
    review = {**ACCEPT, "objection_kind": None, "feedback": "", "revision": 3, "current": True}
    assert output["reviews"] == {"critic": review}


@pytest.mark.parametrize(
    "change",
    [
        delegate(writer="One more thing."),
        [delegate(spare="Try."), call("waive", delegation_id="d3", reason="Optional.")],
        note("A late fact"),
        call("update_register", kind="question", text="Is it true?"),
        call("edit"),
    ],
)
async def test_any_change_after_an_acceptance_calls_for_a_new_review(change):
    lead = scripted("lead", WRITE, REVIEW, change, "Stale.", REVIEW, "Done.", tools=[edit])
    members = saying("writer"), broken("spare"), saying("critic", ACCEPT)
    output = await play(lead, *members, reviewers=["critic"])

    assert "has changed since 'critic' accepted" in remarks(lead)[0]
    assert output["members"]["lead"]["result"] == "Done."


async def test_reading_and_saying_the_same_again_change_nothing():
    looks = [note("A fact"), call("read_register"), call("read_evidence", id="e1")]
    lead = scripted("lead", note("A fact"), REVIEW, looks, "Done.")
    output = await play(lead, saying("critic", ACCEPT), reviewers=["critic"])
    assert (output["status"], len(output["evidence"])) == ("completed", 1)


async def test_a_change_during_a_review_makes_it_stale_but_not_its_authors():
    recorded = asyncio.Event()

    async def accept_late(messages):
        await recorded.wait()
        return ACCEPT

    async def accept(messages):
        recorded.set()
        return ACCEPT

    both = delegate(critic="Review.", auditor="Audit.")
    lead = scripted("lead", both, "Stale.", REVIEW, "Done.")
    members = saying("critic", accept_late), scripted("auditor", note("A doubt"), accept)
    output = await play(lead, *members, reviewers=["critic", "auditor"])

    assert statuses(lead) == [["accepted", "accepted"], ["accepted"]]
    assert "'critic' accepted" in remarks(lead)[0]
    assert "auditor" not in remarks(lead)[0]
    assert output["status"] == "completed"


async def test_asking_again_without_progress_starts_nobody():
    both = delegate(critic="Look again.", auditor="Audit.")
    lead = scripted("lead", REVIEW, both, delegate(writer="Mend."), REVIEW, *["Done."] * 3)
    members = broken("writer"), scripted("critic", note("Mine"), OBJECT), saying("auditor", ACCEPT)
    output = await play(lead, *members, reviewers=["critic", "auditor"])

    assert statuses(lead) == [
        ["objected"],
        ["progress_required", "accepted"],
        ["failed"],
        ["progress_required"],
    ]
    assert (output["status"], charges(output)) == ("not_accepted", (10, 5, 3))


async def test_a_review_that_the_budget_refused_is_no_attempt():
    lead = scripted("lead", REVIEW, WRITE, REVIEW, "Done.")
    members, run = (lead, saying("writer"), scripted("critic", OBJECT, ACCEPT)), Run()
    output = await run.go(team_of(*members, reviewers=["critic"], limits=Limits(max_delegations=2)))
    assert (output["status"], len(output["delegations"])) == ("limit_reached", 2)

    await run.go(team_of(*members, reviewers=["critic"]), None)
    assert statuses(lead) == [["objected"], ["completed"], ["accepted"]]


@pytest.mark.parametrize(
    "verdict", ["APPROVED", {"accepted": "yes"}, {"accepted": False}, {**OBJECT, "accepted": True}]
)
async def test_nothing_but_a_sound_verdict_counts(verdict):
    waive = call("waive", delegation_id="d1", reason="Skip the review.")
    lead = scripted("lead", REVIEW, waive, *["Done."] * 3)
    output = await play(lead, saying("critic", verdict), reviewers=["critic"])
    assert (statuses(lead), output["status"]) == ([["failed"]], "not_accepted")


async def test_a_refused_run_resumes_with_the_same_reviewers_only():
    lead = scripted("lead", *["Done."] * 3, REVIEW, "Done.")
    members, run = (lead, saying("critic", ACCEPT)), Run()
    assert (await run.go(team_of(*members, reviewers=["critic"])))["status"] == "not_accepted"
    with pytest.raises(TeamChangedError):
        await run.go(team_of(*members), None)
    assert (await run.go(team_of(*members, reviewers=["critic"]), None))["status"] == "completed"


@pytest.mark.parametrize(("edits", "status"), [(False, "completed"), (True, "not_accepted")])
async def test_functions_and_teams_review_and_a_function_is_gated(edits, status):
    async def lead(task, ctx):
        await ctx.use("review", "delegate", orders(check="x", panel="x"))
        return await ctx.step("edit", edit) if edits else "Done."

    panel = UnifiedTeamCoordinator("pipeline", [scripted("judge", ACCEPT)], name="panel")
    check = Member("check", agent=lambda task: ACCEPT)
    assert (await play(lead, check, panel, reviewers=["check", "panel"]))["status"] == status


@pytest.mark.parametrize("gated", ["lead", "writer", "critic"])
async def test_nothing_starts_ahead_of_a_member_that_waits(gated):
    scripts = {"lead": [WRITE, REVIEW, "Done."], "writer": ["Draft."], "critic": [ACCEPT]}
    scripts[gated].insert(0, call("edit"))
    members = [scripted(id, *s, tools=[edit], policy={"edit": "ask"}) for id, s in scripts.items()]
    run, team = Run(), team_of(*members, reviewers=["critic"])

    assert await run.go(team) is None
    assert run.of("member_start")[-1].member == gated
    output = await run.go(team, answer(run.state, *map(approve, requests(run.state))))
    assert (output["status"], charges(output)) == ("completed", (6, 3, 2))


async def test_with_isolation_everyone_sees_the_work_before_them(tmp_path):
    options = {"tools": [read_file, write_file], "policy": {"write_file": "allow"}}
    reads = [call("read_file", path=f"{id}.txt") for id in "ab"]

    def writer(id, *later):
        write = call("write_file", path=f"{id}.txt", content=f"by {id}")
        return scripted(id, write, "Written.", *later, **options)

    steps = delegate(a="x", b="x"), delegate(a="Read."), reads, REVIEW, "Done."
    lead, a = scripted("lead", *steps, **options), writer("a", reads, "Read.")
    critic, workspace = scripted("critic", reads, ACCEPT, **options), WorkspaceIsolation(tmp_path)
    output = await play(lead, a, writer("b"), critic, reviewers=["critic"], workspace=workspace)

    for member in (a, lead, critic):
        assert all(f"by {id}" in str(told(member)) for id in "ab")
    assert list(Changes.of(output).files) == ["a.txt", "b.txt"]


async def test_with_isolation_a_reviewers_edit_makes_the_others_review_stale(tmp_path):
    fix = call("write_file", path="fix.txt", content="Unreviewed.")
    auditor = scripted("auditor", fix, ACCEPT, tools=[write_file], policy={"write_file": "allow"})
    lead = scripted("lead", delegate(critic="x", auditor="x"), "Stale.", REVIEW, "Done.")
    options = {"reviewers": ["critic", "auditor"], "workspace": WorkspaceIsolation(tmp_path)}
    output = await play(lead, saying("critic", ACCEPT), auditor, **options)
    assert output["members"]["lead"]["result"] == "Done."
