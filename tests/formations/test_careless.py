"""Slips that a careless model made in each formation, replayed by scripted ones."""

import asyncio

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from tests.delegation.rig import ACCEPT, OBJECT, TASK, delegate, remarks, saying, scripted, told
from tests.portfolio.scripts import portfolio, share, worker
from tests.support.loopback import Loopback
from victor import (
    BestOf,
    Hierarchical,
    Limits,
    Member,
    Reflection,
    TeamError,
    UnifiedTeamCoordinator,
    WorkspaceIsolation,
)
from victor.testing import ScriptedModel, call
from victor.tools import edit_file, file_tools

CONFIG = {"configurable": {"thread_id": "1"}}
REVIEWED = Hierarchical(reviewers=["critic"])
VERIFIED = {"verifier": "judge", "check": None}
FAILED_EDIT = call("edit_file", path="a.py", old="no such line", new="x = 2")
EDIT = call("edit_file", path="a.py", old="x = 1", new="x = 2")


def run(formation, *members, **options):
    return UnifiedTeamCoordinator(formation, members, on_failure="return", **options).invoke(TASK)


def read_by(member, request=-1):
    return "\n".join(message.text for message in member.model.calls[request].messages)


@pytest.fixture
def coder(tmp_path):
    (tmp_path / "a.py").write_text("import os\n\nx = 1\n")

    def coder(*steps, id="coder", tools=()):
        return scripted(id, *steps, tools=tools or file_tools(tmp_path), policy={"*": "allow"})

    return coder


@pytest.mark.parametrize("isolated", [False, True])
def test_supervisor_and_reviewer_hear_that_a_claimed_fix_changed_nothing(coder, tmp_path, isolated):
    lead = scripted("lead", delegate(coder="Fix it.", writer="Describe it."), "Fixed.")
    author = coder(FAILED_EDIT, "Done, tests pass.", tools=[edit_file] * isolated)
    critic, workspace = saying("critic", ACCEPT), WorkspaceIsolation(tmp_path) if isolated else None
    run(REVIEWED, lead, author, saying("writer"), critic, workspace=workspace)

    coded, written = told(lead)[0]["results"]
    assert (coded["changed_files"], coded["note"][:19]) == ([], "No file was changed")
    assert "changed_files" not in written
    assert "## Changed files\nNo file was changed" in read_by(critic)
    assert "Done, tests pass.\n\n[No file was changed" in read_by(critic)


def test_a_critic_hears_that_nothing_changed_and_later_sees_every_drafts_edits(coder):
    author = coder("I fixed it.", EDIT, "Now I did.", "I did, in a.py.")
    refusal = {"accepted": False, "feedback": "Show me."}
    critic = scripted("critic", refusal, refusal, call("read_diff"), ACCEPT)
    assert run("reflection", author, critic)["result"] == "I did, in a.py."
    assert "No file was changed with write_file or edit_file." in read_by(critic, 0)
    assert "## Changed files\na.py" in read_by(critic, 2)
    assert told(critic) == ["--- a.py\n+++ a.py\n@@ somewhere in the file @@\n-x = 1\n+x = 2"]


def test_the_judges_of_candidates_hear_which_changed_nothing(coder, tmp_path):
    idle = coder("Fixed.", id="idle", tools=[edit_file])
    busy = coder(EDIT, "Edited.", id="busy", tools=[edit_file])
    critic, judge = saying("critic", ACCEPT), saying("judge", {"candidate": 2})
    run(BestOf(critic="critic"), idle, busy, critic, judge, workspace=WorkspaceIsolation(tmp_path))
    edited, fixed = sorted(read_by(critic, n).partition("## Draft")[2] for n in (0, 1))
    assert ("a.py" in edited, "No file was changed." in fixed) == (True, True)
    assert "Fixed.\n\nNo file was changed." in read_by(judge)


def test_a_verifier_sees_the_edits_of_a_teams_earlier_stints(coder):
    wrong, right = (call("share_finding", claim=claim, answers=True) for claim in "AB")
    author = coder(EDIT, wrong, "I wait.", right, "Done.")
    judge = scripted("judge", {"accepted": False}, {"accepted": False, "reason": "Not A."}, ACCEPT)
    team = portfolio([author, judge], "a", {"limits": Limits(max_parallel=1)}, **VERIFIED)
    assert team.invoke(TASK)["result"] == "B"
    assert "f1 is contradicted. Not A." in read_by(author)
    assert "## Changed files\na.py" in read_by(judge)


def test_a_wrong_path_gets_a_near_match_but_never_a_guarded_one(coder, tmp_path):
    for name in ("__init__.py", ".env"):
        (tmp_path / name).touch()
    author = coder([call("read_file", path=path) for path in ("init.py", "env")], "Done.")
    run("pipeline", author)
    near, guarded = told(author)
    assert ("Its folder has __init__.py." in near, ".env" in guarded) == (True, False)


@pytest.mark.parametrize("feedback", ["Name the line.", ""])
def test_a_refusal_without_a_reason_is_asked_for_one_once_also_over_a_resume(feedback):
    writer = scripted("writer", "Draft.", ValueError("Outage."), "Better.")
    refusals = {"accepted": False}, {"accepted": False, "feedback": feedback}
    critic = scripted("critic", *refusals, ACCEPT)
    team = UnifiedTeamCoordinator(Reflection(), [writer, critic], checkpointer=InMemorySaver())
    with pytest.raises(TeamError, match="Outage"):
        team.invoke(TASK, CONFIG)
    assert team.invoke(None, CONFIG)["result"] == "Better."
    assert "without a reason" in read_by(critic, 1)
    assert (feedback or "Improve it.") in remarks(writer)[0]


def test_a_supervisor_that_only_announces_a_delegation_is_told_how_to_make_one():
    lead = scripted("lead", "I will now delegate this.", delegate(coder="Fix it."), "Fixed.")
    critic = scripted("critic", OBJECT | {"feedback": ""}, OBJECT, ACCEPT)
    assert run(REVIEWED, lead, saying("coder"), critic)["result"] == "Fixed."
    assert "No member has been given work." in read_by(critic, 0)
    assert all(part in remarks(lead)[0] for part in ("No sources.", "a call of delegate"))


@pytest.mark.parametrize(
    ("text", "is_call"),
    [
        ('hand_off(to="bugs", note="13rd bug")', True),
        ('One moment.\n\n`hand_off({"to": "bugs"})`', True),
        ('```\nhand_off(to="bugs")\n```', False),
        ('I would use hand_off(to="bugs")', False),
        ("ordinalize(number=13)", False),
    ],
)
def test_a_call_that_is_typed_out_is_no_reply_to_the_user(text, is_call):
    with Loopback(text, call("hand_off", to="bugs")) as server:
        desk = Member("desk", model=server.model("openai"))
        result = run("handoff", desk, saying("bugs", "Line 7."))["result"]
    assert result == ("Line 7." if is_call else text)


def test_a_vote_in_prose_is_called_that():
    a = scripted("a", "Line 1.", "I vote for Candidate 2.", {"candidate": 2})
    b = scripted("b", "Line 2.", {"candidate": 2})
    assert run("consensus", a, b)["result"] == "Line 2."
    assert "not a valid Ballot. It is plain text.\nCall Ballot" in read_by(a)


def test_reviewers_accept_a_nested_teams_answer_in_the_type_that_is_returned():
    class Dose(BaseModel):
        mg: int

    lead = scripted("lead", delegate(nurse="Look it up."), "5 mg", {"mg": 500}, {"mg": 5})
    critic = saying("critic", lambda messages: OBJECT if "500" in messages[-1].text else ACCEPT)
    ward = UnifiedTeamCoordinator(REVIEWED, [lead, saying("nurse", "5 mg"), critic])
    doses = []
    last = Member("last", agent=lambda dose: doses.append(dose) or "Given.")
    run("pipeline", Member("ward", agent=ward, output=Dose), last)
    assert doses == [Dose(mg=5)]


async def test_an_answer_that_was_shared_as_a_mere_finding_is_pointed_out_before_the_end():
    stopped = asyncio.Event()

    def a(seen):
        if "Nobody has judged f1" in seen.text:
            return [share("the cache", answers=True)]
        return [share("the cache"), lambda _: stopped.set() or "I have shared the answer."]

    async def outlast(seen):
        await stopped.wait()
        return "Nothing."

    team = portfolio([worker(a=a, b=[outlast])], "ab")
    assert (await team.ainvoke(TASK))["result"] == "the cache"


async def test_a_verifier_can_set_two_claims_against_each_other_that_it_judges_at_once():
    both_asked = asyncio.Barrier(2)

    async def judge(messages):
        await both_asked.wait()
        return {"accepted": True, "contradicts": "f1" * ("- f1: It is not" in messages[-1].text)}

    claims = [share("It is not the cache", verify=True), share("It is the cache", answers=True)]
    members = [
        worker(a=lambda seen: [] if "News" in seen.text else claims),
        Member("judge", model=ScriptedModel.always(judge)),
    ]
    with pytest.raises(TeamError, match="f1 and f2 contradict each other"):
        await portfolio(members, "a", **VERIFIED).ainvoke(TASK)
