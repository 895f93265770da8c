import pytest

from tests.portfolio.rig import Rig
from victor.portfolio.report import report
from victor.portfolio.requests import Goal, JudgeFinding, ShareFinding


@pytest.fixture
def rig():
    return Rig()


def test_recording_delivery_and_adoption_are_three_things(rig):
    def receipts():
        return rig.state.letters["f1>b"].delivered, rig.state.letters["f1>b"].adopted

    assert rig.share("a", to=["b"]).status == "recorded"
    assert receipts() == (False, False)
    assert (rig.read("b"), rig.read("c")) == (["f1"], [])
    assert receipts() == (True, False)
    rig.share("b", depends_on=["f1"])
    assert receipts() == (True, True)


def test_refused_shares_record_no_finding(rig):
    mine, private = rig.declare("a").id, rig.share("b").id
    assert rig.share("b", mine).status == "denied"
    assert rig.do("host", ShareFinding(intent=mine, claim="So.")).status == "denied"
    assert rig.share("a", mine, depends_on=[private]).status == "denied"
    for bad in ({"to": ["z"]}, {"evidence": ["x1"]}, {"supports": "f9"}, {"depends_on": ["f9"]}):
        assert rig.share("a", mine, **bad).status == "invalid"
    assert list(rig.state.findings) == [private]


def test_an_active_charter_does_not_make_a_recipient_available(rig):
    rig.end("b", "failed")
    rig.spent["c"] = 60
    for team in "bc":
        assert rig.state.teams[team].state == "active"
        outcome = rig.share("a", to=[team])
        assert (outcome.status, outcome.related["id"]) == ("recipient_unavailable", f"{team}@1")


@pytest.mark.parametrize(("policy", "share"), [({}, {"sealed": True}), ({"sealed": True}, {})])
def test_a_sealed_finding_waits_for_the_recipients_own_results(policy, share):
    rig = Rig(**policy)
    rig.share("a", to=["b"], **share)
    assert rig.read("b") == []
    rig.end("b", "stopped")
    rig.begin("b")
    assert rig.read("b") == []
    work = rig.declare("b").id
    rig.share("b", work, completes=False)
    assert rig.read("b") == []
    rig.share("b", work)
    assert rig.read("b") == ["f1"]


def test_only_a_finding_that_owes_another_nothing_supports_it(rig):
    rig.share("a", evidence=["e1"], to=["b"])
    rig.read("b")
    child = rig.share("b", evidence=["e2"], depends_on=["f1"], supports="f1", to=["c"]).id
    rig.read("c")
    rig.share("c", evidence=["e3"], depends_on=[child], supports="f1")
    rig.share("c", evidence=["e1"], supports="f1")
    rig.share("c", supports="f1")
    rig.share("a", evidence=["e4"], supports="f1")
    rig.share("c", evidence=["e5"], supports="f1")
    rig.register("d")
    rig.begin("d")
    independent = rig.share("d", evidence=["e6"], supports="f1").id
    assert report(rig.state, rig.facts)["findings"][0]["support"] == [independent]


def test_delivery_makes_later_claims_dependent_at_any_remove(rig):
    rig.share("a", evidence=["e1"], to=["b"])
    before = rig.share("b", evidence=["e2"], supports="f1").id
    rig.read("b")
    rig.share("b")
    rig.share("b", evidence=["e3"], supports="f1")
    rig.share("b", to=["c"])
    rig.read("c")
    rig.share("c", evidence=["e4"], supports="f1")
    assert report(rig.state, rig.facts)["findings"][0]["support"] == [before]


@pytest.mark.parametrize("fields", [{"of": "f1"}, {"of": "w1"}, {"of": "w1", "uses": ["f1"]}])
def test_a_declared_replication_counts_but_only_with_evidence_of_its_own(rig, fields):
    rig.share("a", evidence=["e1"], to=["b"])
    rig.read("b")
    work = rig.declare("b", purpose="replicate", **fields).id
    rig.share("b", work, evidence=["e1"], supports="f1", completes=False)
    replica = rig.share("b", work, evidence=["e2"], supports="f1").id
    rig.share("b", work, evidence=["e3"], supports="f1")
    assert report(rig.state, rig.facts)["findings"][0]["support"] == [replica]


def test_the_host_fills_in_the_work_that_a_finding_came_of(rig):
    def share():
        return rig.state.findings[rig.as_team("a", ShareFinding(claim=str(len(rig.stored)))).id]

    undeclared = share()
    first, second = rig.declare("a").id, rig.declare("a").id
    assert [f.intent for f in (undeclared, share(), share(), share())] == ["", second, first, first]
    assert not any(finding.late for finding in rig.state.findings.values())


@pytest.mark.parametrize("order", [("f1", "f2"), ("f2", "f1")])
def test_two_verified_findings_at_odds_keep_the_answer_back_until_one_falls(rig, order):
    rig.share("a", answers=True)
    rig.share("b", contradicts="f1")
    for id in order:
        rig.judge(id, True)
        assert not rig.state.head.answer
    assert all("contradict each other" in rig.notices(team) for team in "ab")
    assert (rig.read("a"), rig.read("b")) == (["f2"], ["f1"])
    rig.judge(rig.share("a", evidence=["e1"], contradicts="f2").id, True)
    assert not rig.state.head.answer
    rig.judge("f2", False)
    assert rig.state.head.answer == "f1"


def test_a_contradiction_that_only_the_verifier_notices_counts_too(rig):
    rig.judge(rig.share("b", verify=True).id, True)
    rig.judge(rig.share("a", answers=True).id, True, contradicts="f1")
    assert (rig.state.head.answer, rig.state.conflicts["c1"].kind) == ("", "contradiction")


@pytest.mark.parametrize("has_verifier", [True, False])
def test_a_challenge_that_cannot_be_judged_does_not_hold_the_answer_for_ever(has_verifier):
    rig = Rig(has_verifier=has_verifier)
    rig.share("a", answers=True)
    rig.share("b", contradicts="f1")
    rig.judge("f1", True)
    if has_verifier:
        rig.judge("f2", None, reason="It failed.")
    assert rig.state.head.answer == "f1"


def test_dependence_that_the_host_can_see_need_not_be_declared(rig):
    rig.share("a", evidence=["e1"], to=["b"])
    rig.read("b")
    rig.share("b", evidence=["e2"], depends_on=["f1"], to=["c"])
    rig.change("a", "create", "", [{"team": "x", "approach": "x", "evidence": ["f1"]}])
    rig.begin("x")
    assert (rig.read("c"), rig.read("x")) == (["f2"], ["f1"])
    rig.share("c", evidence=["e2"], supports="f1")
    rig.share("x", evidence=["e3"], supports="f1")
    assert report(rig.state, rig.facts)["findings"][0]["support"] == []


def test_a_refusal_does_not_give_a_private_finding_away(rig):
    outcome = rig.share("a", depends_on=[rig.share("b", claim="A secret.").id])
    assert (outcome.status, outcome.related["id"]) == ("denied", "f1")
    assert "secret" not in outcome.model_dump_json()


def test_a_contradiction_is_settled_by_validation_and_not_by_numbers(rig):
    rig.share("a", evidence=["e1"])
    rig.share("b", evidence=["e2"], supports="f1")
    lone = rig.share("c", evidence=["e3"], contradicts="f1").id
    due = [(f.id, f.state) for f in rig.state.findings.values() if f.review > f.judged]
    assert due == [("f1", "observed"), (lone, "observed")]
    standing = "c1 is an open contradiction of c with f1"
    assert standing in report(rig.state, rig.facts)["open_questions"]
    rig.judge(lone, True)
    rig.judge("f1", False)
    assert standing not in report(rig.state, rig.facts)["open_questions"]
    assert "f1 is contradicted" in rig.notices("a")
    assert list(rig.state.conflicts) == ["c1"]


def test_only_a_verified_answer_completes(rig):
    rig.share("a", evidence=["e1"], answers=True)
    rig.share("b", evidence=["e2"], supports="f1")
    rig.share("c", evidence=["e3"], supports="f1", verify=True)
    rig.judge("f3", True)
    assert rig.as_team("a", JudgeFinding(finding="f1", review=1, holds=True)).status == "denied"
    assert not rig.state.head.answer
    rig.judge("f1", True)
    assert rig.state.head.answer == "f1"


def test_a_verdict_under_an_older_goal_does_not_count(rig):
    rig.share("a", answers=True)
    rig.do("person", Goal(text="Find the bug.", acceptance="Two tests show it."))
    assert rig.do("verifier", JudgeFinding(finding="f1", review=1, holds=True)).status == "stale"
    assert not rig.state.head.answer


def test_a_late_result_keeps_its_old_charter_and_is_judged_afresh(rig):
    work = rig.declare("a").id
    rig.change("b", "retask", "a", [{"team": "a", "approach": "new"}], open_work="stop")
    rig.end("a", "stopped")
    rig.share("a", work, evidence=["e1"])
    rig.begin("a")
    rig.share("a", work, evidence=["e2"])
    late = [(f.charter, f.late, f.state, f.review) for f in rig.state.findings.values()]
    assert late == [("a@1", True, "proposed", 1)] * 2
    assert rig.state.intents[work].state == "relinquished"
