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
    submit,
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

WRITE, REVIEW = delegate(writer="Write."), submit("Done.", critic="Review.")


def edit() -> str:
    """Change the work."""
    return "edited"


async def test_an_objection_blocks_until_mended_work_is_accepted():
    lead = scripted("lead", WRITE, REVIEW, "Done.", delegate(writer="Cite."), REVIEW, "Done.")
    critic = scripted("critic", OBJECT, ACCEPT)
    writer = scripted("writer", note("A source"), "Draft one.", "Draft two.")
    output = await play(lead, writer, critic, reviewers=["critic"])

    assert statuses(lead) == [["completed"], ["objected"], ["completed"], ["accepted"]]
    assert told(lead)[1]["results"][0]["objection_kind"] == "incomplete"
    assert "'critic' objects (incomplete)" in remarks(lead)[0]
    seen = "".join(message.text for message in critic.model.calls[-1].messages)
    assert [seen.count(text) for text in ("the report", "Draft one.", "Draft two.")] == [1, 1, 1]
    assert "A source" in seen
    review = {**ACCEPT, "objection_kind": None, "feedback": "", "revision": 3, "current": True}
    assert output["reviews"] == {"critic": review}


def pharmacist(messages):
    proposed = messages[-1].text.partition("## Proposed answer")[2]
    return {**OBJECT, "feedback": "It is 5 mg."} if "500" in proposed else ACCEPT


@pytest.mark.parametrize(
    "review", [[], [delegate(critic="Review.")], [submit("Take 5 mg.", critic="Review.")]]
)
async def test_only_an_answer_that_the_reviewers_accepted_is_returned(review):
    lead, run = scripted("lead", WRITE, *review, "Take 500 mg.", "Take 5 mg."), Run()
    members = saying("writer", "5 mg."), saying("critic", pharmacist)
    await run.go(team_of(lead, *members, reviewers=["critic"]))

    assert run.state["result"] == "Take 5 mg."
    assert "It is 5 mg." in remarks(lead)[0]


@pytest.mark.parametrize(("review", "calls"), [([], 4), ([REVIEW], 5)])
async def test_an_answer_goes_with_the_work_in_one_review(review, calls):
    lead, critic = scripted("lead", WRITE, *review, "Done.\n"), scripted("critic", ACCEPT)
    output = await play(lead, saying("writer", "Draft."), critic, reviewers=["critic"])

    assert (output["status"], charges(output)) == ("completed", (calls, 2, 2))
    assert all(text in critic.model.calls[0].messages[-1].text for text in ("Draft.", "Done."))


async def test_a_functions_answer_is_reviewed_too():
    async def lead(task, ctx):
        return {"dose": "500 mg"}

    output = await play(lead, saying("critic", pharmacist), reviewers=["critic"])
    assert (output["status"], "It is 5 mg." in output["error"]) == ("not_accepted", True)


async def test_rewording_does_not_wear_a_reviewer_down():
    tries = [step for n in range(5) for step in (f"Done {n}.", call("read_register", start=n))]
    lead, critic = scripted("lead", *tries, *["Done."] * 3), scripted("critic", *[OBJECT] * 3)
    assert (await play(lead, critic, reviewers=["critic"]))["status"] == "not_accepted"
    assert len(critic.model.calls) == 3


async def test_more_reviewers_than_a_batch_holds_are_asked_in_turn_until_one_objects():
    critics = scripted("a", OBJECT, ACCEPT), scripted("b", ACCEPT)
    lead = scripted("lead", "Draft.", "Done.")
    output = await play(lead, *critics, reviewers=["a", "b"], max_batch=1)
    assert [slot["member_id"] for slot in output["delegations"]] == ["a", "a", "b"]
    assert output["status"] == "completed"


@pytest.mark.parametrize("content", ["", " \n"])
async def test_empty_evidence_is_no_progress(content):
    lead = scripted(
        "lead", REVIEW, note("Mended", content), REVIEW, note("Mended"), REVIEW, "Done."
    )
    await play(lead, scripted("critic", OBJECT, ACCEPT), reviewers=["critic"])
    assert statuses(lead) == [["objected"], ["progress_required"], ["accepted"]]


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
    lead = scripted("lead", WRITE, REVIEW, change, "Done.", tools=[idempotent(edit)])
    members = saying("writer"), broken("spare"), scripted("critic", ACCEPT, ACCEPT)
    output = await play(lead, *members, reviewers=["critic"])

    assert (output["status"], len(members[-1].model.calls)) == ("completed", 2)


async def test_reading_and_saying_the_same_again_change_nothing():
    looks = [note("A fact"), call("read_register"), call("read_evidence", id="e1")]
    lead = scripted("lead", note("A fact"), REVIEW, looks, "Done.")
    output = await play(lead, scripted("critic", ACCEPT), reviewers=["critic"])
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
        await ctx.use("review", "delegate", orders(critic="Review."))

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

    lead = scripted("lead", "Done.", "Done.")
    members = saying("critic", accept_late), scripted("auditor", note("A doubt"), accept)
    output = await play(lead, *members, reviewers=["critic", "auditor"])

    assert [slot["member_id"] for slot in output["delegations"]] == ["critic", "auditor", "critic"]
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
    lead = scripted("lead", *["Done."] * 3, "Mended.")
    members, run = (lead, scripted("critic", OBJECT, ACCEPT)), Run()
    assert (await run.go(team_of(*members, reviewers=["critic"])))["status"] == "not_accepted"
    with pytest.raises(TeamChangedError):
        await run.go(team_of(*members), None)
    assert (await run.go(team_of(*members, reviewers=["critic"]), None))["status"] == "completed"


@pytest.mark.parametrize(("edits", "reviews"), [(False, 2), (True, 4)])
async def test_functions_and_teams_review_and_a_function_is_gated(edits, reviews):
    async def lead(task, ctx):
        await ctx.use("review", "delegate", orders(check="x", panel="x") | {"answer": "edited"})
        return await ctx.step("edit", edit) if edits else "edited"

    panel = UnifiedTeamCoordinator("pipeline", [saying("judge", ACCEPT)], name="panel")
    check = Member("check", agent=lambda task: ACCEPT)
    output = await play(lead, check, panel, reviewers=["check", "panel"])
    assert (output["status"], len(output["delegations"])) == ("completed", reviews)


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
