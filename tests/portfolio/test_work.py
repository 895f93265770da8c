import pytest

from tests.portfolio.rig import Rig
from victor.portfolio.report import report
from victor.portfolio.requests import RuleOverlap
from victor.portfolio.stints import is_due
from victor.portfolio.work import MOST_OPEN


@pytest.fixture
def rig():
    return Rig()


def resolutions(rig):
    return [(conflict.kind, conflict.resolution) for conflict in rig.state.conflicts.values()]


def test_a_retry_returns_the_recorded_outcome_and_stores_nothing(rig):
    first = rig.declare("a", "cache", key="once")
    stored = len(rig.stored)
    assert rig.declare("a", "cache", key="once") == first
    assert rig.declare("a", "clock", key="once").status == "invalid"
    assert rig.declare("b", "cache", key="once").status == "invalid"
    assert len(rig.stored) == stored


def test_a_stale_declaration_names_what_changed(rig):
    seen = rig.state.head.version
    rig.register("d")
    outcome = rig.declare("a", expected_version=seen)
    assert (outcome.status, outcome.version) == ("stale", seen + 1)
    assert outcome.related == {"id": "d@1", "state": "active", "team": "d", "approach": "d"}
    assert not rig.state.intents


def test_a_team_without_budget_or_with_too_much_open_has_no_capacity(rig):
    rig.spent["a"] = 60
    assert rig.declare("a").status == "no_capacity"
    statuses = [rig.declare("b").status for _ in range(MOST_OPEN + 1)]
    assert statuses == ["reserved"] * MOST_OPEN + ["no_capacity"]


def test_a_duplicate_is_declined_and_recorded_even_after_the_work_is_done(rig):
    first = rig.declare("a", "Is the cache stale?")
    rig.share("a", first.id)
    again = rig.declare("b", "is the  CACHE stale?")
    assert (again.status, again.id, again.related["id"]) == ("conflict", "c1", first.id)
    assert (again.related["owner"], again.related["method"]) == ("a", "Is the cache stale?")
    assert resolutions(rig) == [("duplicate", "declined")]


def test_failed_work_may_be_done_again(rig):
    rig.declare("a", "cache")
    rig.end("a", "failed")
    assert rig.state.intents["w1"].state == "failed"
    assert "w1 is failed: cache" in report(rig.state, rig.facts)["open_questions"]
    rig.share("b", rig.declare("b", "cache").id)
    assert "w1 is failed: cache" not in report(rig.state, rig.facts)["open_questions"]


def test_work_that_is_handed_off_brings_its_findings(rig):
    held = rig.declare("a", "cache")
    assert rig.declare("b", "cache", if_taken="hand_off").status == "conflict"
    finding = rig.share("a", held.id)
    assert rig.declare("c", "cache", if_taken="hand_off").status == "conflict"
    assert rig.read("b") == rig.read("c") == [finding.id]


@pytest.mark.parametrize("wanted", ["src/a.py", "src", "./src/x/../a.py", "src/a.py/", "."])
def test_an_exclusive_scope_has_one_holder_until_its_work_closes(rig, wanted):
    held = rig.declare("a", scope=["src/a.py"])
    assert rig.declare("b", scope=[wanted]).related["id"] == held.id
    rig.share("a", held.id)
    assert "scope is free" in rig.notices("b")
    assert rig.declare("b", scope=[wanted]).status == "reserved"


def test_rescoping_keeps_the_free_part(rig):
    rig.declare("a", scope=["src/a"])
    outcome = rig.declare("b", scope=["src/a/x.py", "src/ab"], if_taken="rescope")
    assert rig.state.intents[outcome.id].scope == ("src/ab",)
    assert rig.declare("c", scope=["src/a"], if_taken="rescope").status == "conflict"
    assert resolutions(rig) == [("claim", "rescoped"), ("claim", "declined")]


def test_a_competing_hypothesis_and_a_replication_are_allowed_and_recorded(rig):
    first = rig.declare("a", "is the cache stale", method="read")
    rival = rig.declare("b", "is the cache not stale", method="read", purpose="compete", of="w1")
    replica = rig.declare("c", "is the cache stale", method="read", purpose="replicate", of="w1")
    assert {first.status, rival.status, replica.status} == {"reserved"}
    assert resolutions(rig) == [("compete", "allowed"), ("replicate", "allowed")]
    assert rig.declare("c", purpose="replicate").status == "invalid"


def test_a_replication_sees_only_the_findings_that_it_named(rig):
    work, allowed = rig.declare("a").id, rig.share("c", to=["b"]).id
    replica = rig.declare("b", purpose="replicate", of=work, uses=[allowed])
    hidden = rig.share("a", work, to=["b", "c"]).id
    assert rig.read("b") == [allowed]
    rig.share("b", replica.id)
    assert rig.read("b") == rig.read("c") == [hidden]
    assert rig.state.intents[rig.declare("c", purpose="replicate", of=work).id].uses == (hidden,)


def test_reuse_must_cite_a_finding_that_was_delivered(rig):
    finding = rig.share("a", to=["b"]).id
    assert rig.declare("b", purpose="reuse").status == "invalid"
    assert rig.declare("b", purpose="reuse", uses=[finding]).status == "denied"
    rig.read("b")
    work = rig.declare("b", purpose="reuse", uses=[finding])
    assert rig.state.findings[rig.share("b", work.id).id].depends_on == (finding,)


@pytest.mark.parametrize(("distinct", "then"), [(True, "reserved"), (False, "conflict")])
def test_an_unclear_overlap_gets_one_ruling(rig, distinct, then):
    rig.declare("a", "does the cache return stale rows")
    asked = [rig.declare("b", "does the cache return old rows") for _ in range(2)]
    assert [(outcome.status, outcome.id) for outcome in asked] == [("conflict", "c1")] * 2
    ruling = RuleOverlap(conflict="c1", distinct=distinct, decider="person")
    assert [rig.do("decider", ruling).status for _ in range(2)] == ["applied", "invalid"]
    assert rig.declare("b", "does the cache return old rows").status == then
    assert len(rig.state.conflicts) == 1


@pytest.mark.parametrize(
    ("one", "other", "kind"),
    [
        ("Read the logs.", "Read the code.", "compete"),
        (
            "Read all of the logs with great care.",
            "Read all of the code with great care.",
            "compete",
        ),
        ("Read the logs.", "Read through the server logs.", "overlap"),
    ],
)
def test_one_question_is_an_overlap_only_with_one_method(rig, one, other, kind):
    rig.declare("a", "Is it the logs or the code?", method=one)
    outcome = rig.declare("b", "Is it the logs or the code?", method=other)
    assert [conflict.kind for conflict in rig.state.conflicts.values()] == [kind]
    assert (outcome.status == "reserved") == (kind == "compete")


def test_a_waiting_team_keeps_its_work_and_may_declare_it_again(rig):
    held = rig.declare("a", "cache", scope=["db"]).id
    rig.end("a")
    assert rig.state.work_of("a") == [rig.state.intents[held]]
    rig.share("b", to=["a"])
    rig.begin("a")
    rig.read("a")
    again = rig.declare("a", "cache", scope=["db"])
    assert (again.status, again.id, rig.state.intents[held].state) == ("reserved", held, "running")


def test_teams_that_wait_for_each_others_scopes_are_not_stuck(rig):
    for team, scope in ("ax", "by", "ay", "bx"):
        rig.declare(team, scope=[scope])
    rig.end("a")
    assert "w1 is relinquished" in rig.notices("b")
    assert rig.declare("b", scope=["x"]).status == "reserved"


def test_an_overlap_is_noticed_in_a_script_without_spaces(rig):
    rig.declare("a", "缓存是否返回了过期的数据行")
    assert rig.declare("b", "缓存是否返回了旧的数据行").status == "conflict"
    assert rig.declare("c", "时钟是否有误").status == "reserved"


@pytest.mark.parametrize("field", [{"inputs": "v2"}, {"scope": ["b.py"]}])
def test_the_same_question_about_something_else_is_no_overlap(rig, field):
    rig.declare("a", "does the test pass", inputs="v1", scope=["a.py"])
    assert rig.declare("b", "does the test pass", **field).status == "reserved"


def test_an_expired_lease_frees_its_scope_only_once_the_writer_has_stopped(rig):
    held = rig.declare("a", scope=["db"])
    rig.now = 61
    for _ in range(2):
        assert rig.declare("b", scope=["db"]).status == "conflict"
    assert rig.state.last_stint["a"].fenced
    assert rig.declare("a").status == "denied"
    rig.end("a", "stopped")
    assert rig.state.intents[held.id].state == "relinquished"
    assert rig.declare("b", scope=["db"]).status == "reserved"
    assert is_due(rig.state, rig.facts, "a")


def test_reading_renews_a_lease(rig):
    rig.declare("a", scope=["db"])
    rig.now = 50
    rig.read("a")
    rig.now = 100
    rig.declare("b", scope=["db"])
    assert resolutions(rig) == [("claim", "declined")]


@pytest.mark.parametrize(("succeeds", "then"), [(True, "running"), (False, "relinquished")])
def test_work_stays_reserved_until_its_dependency_closes(rig, succeeds, then):
    first = rig.declare("a").id
    second = rig.declare("b", after=[first]).id
    rig.end("b")
    assert rig.state.intents[second].state == "reserved"
    assert not is_due(rig.state, rig.facts, "b")
    rig.share("a", first) if succeeds else rig.end("a", "failed")
    assert rig.begin("b").status == "applied"
    rig.read("b")
    assert rig.state.intents[second].state == then
