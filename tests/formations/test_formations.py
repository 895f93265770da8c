import asyncio
from decimal import Decimal

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from tests.teams.kit import CONFIG, TASK, Mail, says, team_of
from victor import (
    ConfigurationError,
    Consensus,
    Limits,
    Member,
    Parallel,
    Reflection,
    TeamError,
    answer,
    approve,
    requests,
)
from victor.testing import ScriptedModel, call


def prompt(member, call=0):
    return member.model.calls[call].messages[-1].text


def test_sequential_shows_each_member_the_task_and_all_earlier_outputs():
    members = [says(id, id.upper()) for id in "abc"]
    result = team_of(*members, formation="sequential").invoke({"task": "T"})["result"]
    assert prompt(members[2]) == "T\n\n## a\nA\n\n## b\nB"
    assert result == "## a\nA\n\n## b\nB\n\n## c\nC"


def test_a_pipeline_stage_sees_no_output_but_that_of_the_stage_before():
    members = [says(id, id.upper()) for id in "abc"]
    assert team_of(*members).invoke(TASK)["result"] == "C"
    _, told = members[2].model.calls[0].messages
    assert told.text == "## The team's task\nSend the notice.\n\n## Your input\nB"


async def test_pipeline_stages_overlap_across_items():
    second_stage_began = asyncio.Event()

    async def first(item):
        if item == 2:
            await second_stage_began.wait()
        return item * 10

    async def second(value):
        second_stage_began.set()
        return value + 1

    output = await team_of(first, second).ainvoke({"items": [1, 2]})
    assert output["team_output"]["items"] == [11, 21]


def test_parallel_deals_items_out_with_the_task_as_the_brief():
    members = [says("a", "A1", "A3"), says("b", "B2")]
    team = team_of(*members, formation="parallel", limits=Limits(max_parallel=1))
    output = team.invoke({"task": "Sum up.", "items": ["x", "y", "z"]})
    assert output["team_output"]["items"] == ["A1", "B2", "A3"]
    system, item = members[1].model.calls[0].messages
    assert (system.text.split("\n\n")[-1], item.text) == ("Sum up.", "y")


def test_parallel_goes_on_with_enough_successes_and_shows_the_failure():
    members = [says("a", "A"), says("b", OSError("Down.")), says("sum", "both")]
    formation = Parallel(aggregator="sum", min_successes=1)
    output = team_of(*members, formation=formation).invoke(TASK)["team_output"]
    assert [member["status"] for member in output["members"].values()] == [
        "completed",
        "failed",
        "completed",
    ]
    assert "member 'b' failed: OSError: Down." in prompt(members[2])


def test_consensus_starts_no_call_once_the_quorum_is_certain():
    members = [says("a", " Paris. "), says("b", "paris"), says("c")]
    team = team_of(*members, formation="consensus", limits=Limits(max_parallel=1))
    output = team.invoke(TASK)
    assert output["team_output"]["tally"] == {" Paris. ": 2}
    assert not members[2].model.calls


def test_a_certain_quorum_withdraws_the_requests_of_other_voters():
    mail = Mail()
    members = [mail.sender(), says("a", "yes"), says("b", "yes")]
    team = team_of(*members, formation="consensus", limits=Limits(max_parallel=1))
    assert (team.invoke(TASK)["result"], mail.sent) == ("yes", [])


def test_a_ballot_settles_differing_answers_and_keeps_the_dissent():
    votes = {"c": 3, "a": 2, "b": 2}
    members = [says(id, id.upper(), {"candidate": votes[id]}) for id in "cab"]
    team = team_of(*members, formation="consensus", limits=Limits(max_parallel=1))
    output = team.invoke(TASK)
    assert (output["result"], output["team_output"]["dissent"]) == ("A", {"c": "B"})


@pytest.mark.parametrize("quorum", [None, 2])
def test_a_tie_is_no_consensus(quorum):
    members = [says(f"m{n}", vote) for n, vote in enumerate("xxyy")]
    with pytest.raises(TeamError) as failed:
        team_of(*members, formation=Consensus(quorum=quorum, rounds=1)).invoke(TASK)
    assert failed.value.status == "no_consensus"
    assert failed.value.outcome["tally"] == {"x": 2, "y": 2}


def test_the_quorum_counts_voters_who_failed():
    members = [says("a", "x"), says("b", OSError(), "x"), says("c", OSError(), "x")]
    team = team_of(*members, formation="consensus", checkpointer=InMemorySaver())
    with pytest.raises(TeamError, match=r"'b' failed.*'c' failed"):
        team.invoke(TASK, CONFIG)
    assert team.invoke(None, CONFIG)["result"] == "x"


def test_no_vote_is_counted_before_its_gate_opens():
    mail = Mail()
    members = [mail.sender(), says("other", "sent to a")]
    team = team_of(*members, formation="consensus", checkpointer=InMemorySaver())
    paused = team.invoke(TASK, CONFIG)
    assert "result" not in paused
    assert team.invoke(answer(paused, approve(*requests(paused))), CONFIG)["result"] == "sent to a"


def test_reflection_revises_on_feedback_and_keeps_every_draft():
    writer = says("writer", "one", "two")
    critic = says(
        "critic", {"accepted": False, "feedback": "Longer."}, call("Verdict", accepted=True)
    )
    output = team_of(writer, critic, formation="reflection").invoke(TASK)
    assert output["result"] == "two"
    assert [draft["accepted"] for draft in output["team_output"]["drafts"]] == [False, True]
    assert "Longer." in prompt(writer, 1)


@pytest.mark.parametrize("garbage", ["APPROVED", {"accepted": "yes"}, 'So {"accepted": true}'])
def test_only_a_structured_verdict_accepts(garbage):
    critic = Member("critic", model=ScriptedModel.always(garbage))
    with pytest.raises(TeamError, match="no usable answer"):
        team_of(says("w", "APPROVED"), critic, formation="reflection").invoke({"task": "APPROVED"})


@pytest.mark.parametrize(
    ("verdict", "ruling", "status"),
    [
        (True, "The tests fail.", "not_accepted"),
        (True, False, "not_accepted"),
        (True, None, "completed"),
        (False, True, "completed"),
        (False, None, "not_accepted"),
    ],
)
def test_a_check_overrules_the_critic(verdict, ruling, status):
    formation = Reflection(max_drafts=1, check=lambda draft: ruling)
    members = says("w", "draft"), says("c", {"accepted": verdict, "feedback": "Short."})
    output = team_of(*members, formation=formation, on_failure="return").invoke(TASK)
    assert output["team_output"]["status"] == status


def test_a_team_can_be_a_critic():
    panel = team_of(says("judge", {"accepted": True}), name="panel")
    assert (
        team_of(says("w", "draft"), panel, formation="reflection").invoke(TASK)["result"] == "draft"
    )


@pytest.mark.parametrize("formation", ["pipeline", "sequential", "parallel", "consensus"])
def test_a_team_whose_answer_is_prose_has_a_member_restate_it(formation):
    judge = says("judge", "Fine by me.", "I said so.", call("Verdict", accepted=True))
    panel = team_of(judge, formation=formation, name="panel")
    team = team_of(says("w", "draft"), panel, formation="reflection")
    assert team.invoke(TASK)["result"] == "draft"
    assert "Fine by me." in prompt(judge, 1)


def test_a_team_that_never_gave_its_ballot_is_asked_again_on_resuming():
    inner = says("inner", "b", *["The first."] * 4, {"candidate": 1})
    voters = says("a", "a", {"candidate": 1}), team_of(inner, name="panel")
    team = team_of(*voters, formation="consensus", checkpointer=InMemorySaver())
    with pytest.raises(TeamError, match=r"panel/inner.*not a valid Ballot"):
        team.invoke(TASK, CONFIG)
    assert team.invoke(None, CONFIG)["result"] == "a"
    inner.model.assert_done()


@pytest.mark.parametrize(
    ("ballot", "status"), [("b", "no_consensus"), (ValueError("Down."), "failed")]
)
def test_voters_who_cast_no_valid_ballot_leave_no_consensus(ballot, status):
    voters = Member("a", agent=lambda task: "a"), says("b", "b", *[ballot] * 3)
    team = team_of(*voters, formation="consensus", on_failure="return")
    output = team.invoke(TASK)["team_output"]
    assert (output["status"], "member 'b' failed" in output["error"]) == (status, True)


@pytest.mark.parametrize("accepted", [True, False])
def test_a_verdict_follows_a_local_models_inline_thinking_and_is_never_read_from_it(accepted):
    verdict = f'{{"accepted": {str(accepted).lower()}, "feedback": "Hm."}}'
    said = f'<think>{{"accepted": true}}?</think>\n{verdict}'
    formation = Reflection(max_drafts=1)
    team = team_of(says("w", "draft"), says("c", said), formation=formation, on_failure="return")
    assert team.invoke(TASK)["team_output"]["drafts"][0]["accepted"] is accepted


def test_a_function_is_not_run_again_to_restate_its_teams_answer():
    judged = []
    panel = team_of(Member("judge", agent=lambda task: judged.append(task) or "Fine."))
    with pytest.raises(TeamError, match="not a valid Verdict"):
        team_of(says("w", "draft"), panel, formation="reflection").invoke(TASK)
    assert len(judged) == 1


@pytest.mark.parametrize(
    ("key", "answers"), [(Decimal, ["1.0", "1.00"]), (lambda t: {*map(int, t)}, ["08", "80"])]
)
def test_keys_that_are_equal_count_as_one_however_they_print(key, answers):
    voters = [says(f"v{n}", said) for n, said in enumerate(answers)]
    assert team_of(*voters, formation=Consensus(key=key)).invoke(TASK)["result"] == answers[0]


@pytest.mark.parametrize(
    "formation",
    ["sequential", "pipeline", Parallel(aggregator="other"), "hierarchical", "reflection"],
)
def test_nothing_that_depends_on_a_gated_member_starts_early(formation):
    mail, other = Mail(), Member("other", model=ScriptedModel.always({"accepted": True}))
    team = team_of(mail.sender(), other, formation=formation, checkpointer=InMemorySaver())
    paused = team.invoke(TASK, CONFIG)
    assert (mail.sent, other.model.calls, "result" in paused) == ([], [], False)
    done = team.invoke(answer(paused, approve(*requests(paused))), CONFIG)
    assert (mail.sent, done["team_output"]["status"]) == (["a"], "completed")


def test_ones_own_formation_pauses_and_resumes_for_free():
    async def debate(team):
        said = team.task
        for round in range(2):
            for member in team.members:
                said = (await team.ask(member, said, key=f"{round}/{member.id}")).text
        return said

    mail, opener = Mail(), says("opener", "first", "second")
    team = team_of(opener, mail.sender(), formation=debate, checkpointer=InMemorySaver())
    output = team.invoke(TASK, CONFIG)
    while waiting := requests(output):
        output = team.invoke(answer(output, *map(approve, waiting)), CONFIG)
    assert (len(opener.model.calls), mail.sent) == (2, ["a", "a"])


@pytest.mark.parametrize(
    ("formation", "message"),
    [
        (Parallel(aggregator="bb"), "Did you mean 'b'"),
        (Consensus(quorum=3), "cannot reach quorum=3"),
        (Reflection(generator="a", critic="a"), "its own critic"),
    ],
)
def test_members_that_do_not_fit_the_formation_are_refused(formation, message):
    with pytest.raises(ConfigurationError, match=message):
        team_of(says("a"), says("b"), formation=formation)
