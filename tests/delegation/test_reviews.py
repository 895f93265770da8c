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
    Limits,
    Member,
    TeamChangedError,
    UnifiedTeamCoordinator,
    answer,
    approve,
    idempotent,
    read_only,
    requests,
)
from victor.testing import call
from victor.tools import file_tools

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
    lead = scripted(
        "lead", WRITE, REVIEW, change, "Stale.", REVIEW, "Done.", tools=[idempotent(edit)]
    )
    members = saying("writer"), broken("spare"), saying("critic", ACCEPT)
    output = await play(lead, *members, reviewers=["critic"])

    assert "has changed since 'critic' accepted" in remarks(lead)[0]
    assert output["members"]["lead"]["result"] == "Done."


async def test_reading_and_saying_the_same_again_change_nothing():
    looks = [note("A fact"), call("read_register"), call("read_evidence", id="e1")]
    lead = scripted("lead", note("A fact"), REVIEW, looks, "Done.")
    output = await play(lead, saying("critic", ACCEPT), reviewers=["critic"])
    assert (output["status"], len(output["evidence"])) == ("completed", 1)


async def test_a_read_neither_makes_a_review_stale_nor_counts_as_progress(tmp_path):
    (tmp_path / "a.txt").write_text("The draft.")
    reads = [call("read_file", path="a.txt"), call("edit")]
    steps = REVIEW, reads, REVIEW, WRITE, REVIEW, reads, "Done."
    lead = scripted("lead", *steps, tools=[*file_tools(tmp_path), idempotent(read_only(edit))])
    members = saying("writer"), scripted("critic", OBJECT, ACCEPT)
    output = await play(lead, *members, reviewers=["critic"])

    assert "The draft." in told(lead)[-2]
    assert statuses(lead) == [["objected"], ["progress_required"], ["completed"], ["accepted"]]
    assert output["status"] == "completed"


async def test_a_reviewer_is_asked_in_the_same_words_as_often_as_the_work_changes():
    drafts = [[note(f"Draft {n}"), REVIEW] for n in range(5)]
    lead, critic = scripted("lead", *drafts, "Done."), scripted("critic", *[OBJECT] * 4, ACCEPT)
    assert (await play(lead, critic, reviewers=["critic"]))["status"] == "completed"


async def test_a_review_is_given_every_new_result_and_a_bounded_part_of_the_rest():
    briefs = []

    async def lead(task, ctx):
        for n in range(60):
            await ctx.use(f"note {n}", "record_evidence", note(f"<fact {n}> {'x' * 1900}").args)
            await ctx.use(f"work {n}", "delegate", orders(writer=f"<{n}>"))
        for key in ("first", "second"):
            await ctx.use(key, "delegate", orders(critic="Review."))

    async def critic(task):
        briefs.append(task)
        return ACCEPT

    await play(lead, saying("writer", "y" * 10_000), critic, reviewers=["critic"])

    first, second = briefs
    assert all(f"<{n}>" in first for n in range(60))
    assert all(part in second for part in ("<59>", "<fact 59>", "[50 older ones left out]"))
    assert not any(part in second for part in ("<0>", "<fact 0>"))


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
