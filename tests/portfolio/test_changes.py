import pytest

from tests.portfolio.rig import Rig
from victor.portfolio.report import report
from victor.portfolio.requests import Goal, TopUp


@pytest.fixture
def rig():
    return Rig()


def shares(rig):
    return {charter.id: charter.share for charter in rig.state.live.values()}


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"by": "a/1"}, "denied"),
        ({"members": ["stranger"]}, "denied"),
        ({"team": "coder"}, "denied"),
        ({"expected_version": 1}, "stale"),
        ({"share": 41}, "no_capacity"),
        ({"team": "a"}, "invalid"),
    ],
)
def test_a_refused_registration_leaves_the_allocation(rig, fields, status):
    before = rig.allocation()
    assert rig.register(**{"team": "d"} | fields).status == status
    assert rig.allocation() == before


@pytest.mark.parametrize(
    ("args", "fields"),
    [
        (("split", "a", "x"), {}),
        (("split", "a", "xx"), {}),
        (("merge", "aa", "x"), {}),
        (("retask", "a", "x"), {}),
        (("retire", "z"), {}),
        (("retire", "a"), {"cites": ["f9"]}),
        (("retire", "a"), {"open_work": "hand_over"}),
        (("rollback",), {"undo": "d9"}),
    ],
)
def test_a_malformed_proposal_is_invalid(rig, args, fields):
    assert rig.propose("a", *args, **fields).status == "invalid"
    assert not rig.state.decisions


@pytest.mark.parametrize(
    ("policy", "args", "status"),
    [
        ({"adaptive": False}, ("retire", "b"), "denied"),
        ({"reserve": 3}, ("retire", "b"), "denied"),
        ({}, ("retask", "a", [{"team": "a", "approach": "x", "members": ["coder"]}]), "denied"),
        ({}, ("create", "", [{"team": "x", "approach": "x", "members": ["coder"]}]), "denied"),
        ({}, ("create", "", [{"team": "x", "approach": " B!"}]), "denied"),
        ({}, ("split", "a", [{"team": team, "approach": "x"} for team in "xy"]), "denied"),
        ({}, ("retask", "a", "a"), "denied"),
        ({}, ("retask", "a", [{"team": "a", "approach": "x", "share": 61}]), "no_capacity"),
        ({"max_teams": 3}, ("split", "a", "xy"), "no_capacity"),
    ],
)
def test_a_change_that_the_rules_forbid_is_refused_at_once(policy, args, status):
    rig = Rig(**policy)
    before = rig.allocation()
    outcome = rig.propose("a", *args)
    assert (outcome.status, outcome.id, rig.state.decisions["d1"].state) == (status, "d1", status)
    assert rig.allocation() == before


def test_a_team_may_ask_for_a_larger_share_under_its_old_approach(rig):
    more = [{"team": "a", "approach": "a", "share": 30}]
    assert rig.propose("a", "retask", into=more).status == "pending"


def test_a_proposal_is_not_made_twice_unless_it_cites_more(rig):
    before, first = rig.allocation(), rig.propose("a", "retire", "b").id
    assert "repeats d1, which still waits" in rig.propose("c", "retire", "b").reason
    assert rig.apply(first, approve=False, reason="Too soon.").status == "denied"
    assert (rig.allocation(), "Too soon." in rig.notices("a")) == (before, True)
    assert "was refused. Too soon." in rig.propose("a", "retire", "b").reason
    assert rig.propose("a", "retire", "b", cites=[rig.share("a").id]).status == "pending"


@pytest.mark.parametrize("how", ["ended", "stopped"])
def test_a_hand_over_passes_on_the_work_that_its_decider_was_shown(rig, how):
    shown = rig.declare("a", scope=["db"]).id
    decision = rig.propose("a", "split", "a", "xy", open_work="hand_over").id
    later = rig.declare("a").id
    rig.end("a", how)
    rig.now = 61
    assert rig.declare("b", scope=["db"]).status == "conflict"
    assert rig.apply(decision).status == "applied"
    assert [(i.id, i.owner) for i in rig.state.open.values()] == [(shown, "x")]
    assert rig.state.intents[later].state == "relinquished"


def test_a_team_that_has_used_its_share_gets_the_free_calls_and_then_idle_teams(rig):
    rig.end("b")
    rig.spent["a"] = 20
    while rig.do("host", TopUp(team="a")).status == "applied":
        assert rig.facts.left(rig.state, "b") == 20 or not rig.facts.free(rig.state)
        rig.spent["a"] += rig.facts.left(rig.state, "a")
    assert (rig.spent["a"], rig.facts.left(rig.state, "c")) == (80, 20)


def test_the_judges_part_is_not_given_out_while_an_answer_is_judged():
    rig = Rig(judging=25)
    answer = rig.share("a", answers=True).id
    assert rig.facts.spare(rig.state) == 15
    rig.judge(answer, False)
    assert rig.facts.spare(rig.state) == 40


def test_only_the_decider_applies_and_only_a_person_changes_the_goal(rig):
    decision = rig.propose("a", "retire", "b").id
    assert rig.apply(decision, by="a/1").status == "denied"
    assert rig.apply(decision, expected_version=0).status == "stale"
    assert rig.do("decider", Goal(text="More.", acceptance="Less.")).status == "denied"
    assert rig.state.decisions[decision].state == "pending"


def test_a_proposal_goes_stale_with_its_charters_or_the_goal_and_is_not_rewritten(rig):
    assert rig.propose("a", "retire", "b", expected_version=0).status == "stale"
    overtaken, aside, outdated = (
        rig.propose("a", "split", team, [f"{team}1", f"{team}2"]).id for team in "abc"
    )
    proposed = rig.state.decisions[overtaken]
    rig.change("b", "retask", "a", [{"team": "a", "approach": "new"}])
    assert (rig.apply(overtaken).status, rig.apply(aside).status) == ("stale", "draining")
    assert rig.state.decisions[overtaken].into == proposed.into
    rig.do("person", Goal(text="Find the bug.", acceptance="Two tests show it."))
    outcome = rig.apply(outdated)
    assert (outcome.status, outcome.related["acceptance"]) == ("stale", "Two tests show it.")


def test_a_split_drains_and_then_divides_only_what_is_unspent(rig):
    done, dropped = rig.declare("a").id, rig.declare("a", scope=["db"]).id
    rig.spent["a"] = 4
    assert rig.change("a", "split", "a", "xy").status == "draining"
    assert rig.declare("a").status == "denied"
    assert rig.propose("a", "retire", "b").status == "stale"
    assert rig.declare("b", scope=["db"]).status == "conflict"
    rig.spent["a"] = 8
    rig.share("a", done)
    assert "x" not in rig.state.teams
    rig.end("a")
    decision = rig.state.decisions["d1"]
    assert (decision.state, decision.before, decision.after) == (
        "applied",
        ("a@1",),
        ("x@1", "y@1"),
    )
    assert decision.resources == {"a@1": -12, "x@1": 6, "y@1": 6}
    assert decision.fates == {
        done: "completed, its scope freed",
        dropped: "relinquished, its scope freed",
    }
    assert rig.facts.free(rig.state) == 40


def test_budget_promised_to_a_draining_change_is_not_given_twice(rig):
    rig.change("a", "retask", "a", [{"team": "a", "approach": "x", "share": 60}])
    assert rig.change("b", "create", "", "y").status == "no_capacity"
    assert report(rig.state, rig.facts)["uncovered"] == ["d2 found no capacity: create y"]
    rig.end("a")
    assert shares(rig) == {"b@1": 20, "c@1": 20, "a@2": 60}


def test_a_merge_waits_for_all_and_hands_their_work_over(rig):
    work = rig.declare("a", scope=["db"]).id
    rig.change("c", "merge", "ab", "x", open_work="hand_over")
    assert all(rig.state.last_stint[team].fenced for team in "ab")
    rig.end("a", "stopped")
    assert rig.state.decisions["d1"].state == "draining"
    rig.end("b", "stopped")
    intent = rig.state.intents[work]
    assert (intent.owner, intent.charter, intent.scope) == ("x", "a@1", ("db",))
    assert (rig.state.live["x"].members, rig.state.live["x"].share) == (("reader", "coder"), 40)


def test_a_created_team_may_use_a_spare_member_and_starts_from_its_evidence(rig):
    finding = rig.share("a").id
    new = {"team": "x", "approach": "x", "members": ["extra"], "evidence": [finding]}
    assert rig.change("a", "create", "", [new]).status == "applied"
    rig.begin("x")
    assert rig.read("x") == [finding]


def test_a_rollback_is_a_new_decision_and_refunds_nothing(rig):
    rig.change("a", "split", "a", "xy")
    rig.end("a")
    rig.spent["x"] = 7
    assert rig.change("b", "rollback", undo="d1").status == "applied"
    assert shares(rig) == {"b@1": 20, "c@1": 20, "a@2": 13}
    assert [decision.state for decision in rig.state.decisions.values()] == ["applied"] * 2
    assert rig.state.charters["a@1"].state == "retired"
    assert rig.propose("b", "rollback", undo="d1").status == "stale"


def test_the_reserve_keeps_an_alternative_until_a_verified_finding_rules_it_out(rig):
    claim = rig.share("a", evidence=["e1"], rules_out=["c"]).id
    for team in "bc":
        rig.share(team, evidence=[f"e{team}"], supports=claim)
    assert rig.change("a", "retire", "b", cites=[claim]).status == "draining"
    for change in (("retire", "c"), ("retask", "c", [{"team": "c", "approach": "A"}])):
        assert rig.change("a", *change, cites=[claim]).status == "denied"
    rig.judge(claim, True)
    assert rig.change("a", "retire", "c", cites=[claim]).status == "draining"


def test_no_other_verified_finding_lifts_the_reserve():
    rig = Rig(reserve=3)
    aside, outdated = rig.share("a", verify=True).id, rig.share("a", rules_out=["c"]).id
    disputed = rig.share("a", rules_out=["b"]).id
    for id in (aside, outdated, disputed):
        rig.judge(id, True)
    rig.share("b", contradicts=disputed)
    rig.change("a", "retask", "c", [{"team": "c", "approach": "new"}])
    rig.end("c")
    for team in "bc":
        assert rig.change("a", "retire", team, cites=[aside, outdated, disputed]).status == "denied"


def test_a_larger_budget_is_shared_out_and_a_smaller_one_takes_nothing_back(rig):
    for budget in (130, 50):
        rig.do("person", rig.state.head.policy.but(budget=budget))
        assert [rig.facts.left(rig.state, team) for team in "abc"] == [30] * 3
        assert rig.facts.free(rig.state) == 40
