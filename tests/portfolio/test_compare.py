"""`victor compare`, and the example and a team file as a user meets them."""

import json
import runpy
from pathlib import Path

import pytest
from click.testing import CliRunner

from victor.cli.main import victor
from victor.runs.compare import Spread, wilson

EXAMPLE = Path(__file__).parents[2] / "examples" / "adaptive_portfolio.py"
TEAMS = """
from victor import Limits, Member, Price, UnifiedTeamCoordinator
from victor.testing import ScriptedModel, call

def think() -> str:
    "Think."
    return "hm"

def team(*steps, policy={}, **limits):
    model = ScriptedModel.by_turn(*steps)
    member = Member("m", model=model, tools=[think], policy=policy, price=Price(1000, 1000))
    return UnifiedTeamCoordinator("pipeline", [member], limits=Limits(**limits))

quick = team("Four.", max_model_calls=2)
slow = team(call("think"), call("think"), "four", max_model_calls=50)
asking = team(call("think"), "four", policy={"think": "ask"})
long = lambda answer, case: len(answer) > case["least"]
broken = lambda answer, case: case["task"] == "2+2" or 1 / 0
wordy = lambda answer, case: "no"
"""
TASKS = (
    '{"task": "2+2", "expect": "four", "least": 1}\n\n{"task": "2+3", "expect": 5, "least": 2}\n'
)
ROOMY = "--limit", "max_model_calls=200"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("t.py").write_text(TEAMS)
    Path("tasks.jsonl").write_text(TASKS, "utf-8-sig", newline="\r\n")


def cli(*words):
    return CliRunner().invoke(victor, words, catch_exceptions=False)


def compared(*words):
    result = cli("compare", "--json", *words)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_every_team_runs_under_the_tightest_limits():
    report = compared("tasks.jsonl", "t.py:quick", "t.py:slow", "t.py:asking", "--repeat", "2")
    quick, slow, asking = report["teams"]
    assert report["limits"]["max_model_calls"] == 2
    assert (quick["passed"], quick["trials"]) == (2, 4)
    assert (slow["passed"], slow["endings"]) == (0, {"limit_reached": 4})
    assert (asking["passed"], asking["endings"]) == (0, {"waiting": 4})
    assert slow["model_calls"] == {"mean": 2, "deviation": 0}
    assert quick["cost"]["mean"] == pytest.approx(quick["tokens"]["mean"] / 1000)
    assert "Four." in cli("show", report["trials"][0]["run"]).stdout


def test_a_check_and_a_limit_can_be_given():
    words = "tasks.jsonl", "t.py:quick", "t.py:slow", "--check", "t.py:long"
    rows = cli("compare", *words, "--limit", "max_model_calls=3").stdout.splitlines()
    assert [row.split()[:5] for row in rows[1:]] == [
        ["t.py:quick", "2/2", "34%", "to", "100%"],
        ["t.py:slow", "2/2", "34%", "to", "100%"],
    ]


def test_a_broken_check_stops_the_comparison_and_keeps_what_was_measured():
    result = cli("compare", "tasks.jsonl", "t.py:quick", "--check", "t.py:broken")
    assert (result.exit_code, "1/1" in result.stdout) == (2, True)
    assert "ZeroDivisionError" in result.stderr
    assert (
        "not a bool" in cli("compare", "tasks.jsonl", "t.py:quick", "--check", "t.py:wordy").stderr
    )


@pytest.mark.parametrize(
    ("tasks", "words", "message"),
    [
        ("", (), "holds no tasks"),
        (TASKS + "{oops", (), "tasks.jsonl:4:2: this is not JSON"),
        ('[\n{"task": "2+2"}\n]', (), "one whole object on each line"),
        ('{"task": "2+2", "expect": null}', (), 'give an "expect"'),
        ('{"task": "2+2", "expect": ["4", "four"]}', (), 'give an "expect"'),
        ('["2+2"]', (), "tasks.jsonl:1: give an object"),
        ('{"task": "2+2"}', (), 'give an "expect"'),
        (TASKS, ("t.py:slwo",), "Did you mean 'slow'"),
        (TASKS, ("t.py:quick",), "Name each team once"),
        (TASKS, ("--check", "t.py:quick"), "must be a function"),
        (TASKS, ("--without", "sharing"), "none of the teams is one"),
        (TASKS, ("--limit", "max_token=5"), "Did you mean 'max_tokens'"),
    ],
)
def test_a_mistake_is_named_before_any_run_starts(tasks, words, message):
    Path("tasks.jsonl").write_text(tasks)
    result = cli("compare", "tasks.jsonl", "t.py:quick", *words)
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
    assert "2+2" not in cli("runs").stdout


def test_switching_intents_off_shows_the_work_that_they_save():
    Path("p.py").write_text(
        "from tests.portfolio.scripts import *\n"
        "def look(at: str):\n"
        "    'Look.'\n"
        "logs = lambda seen: 'Taken.' if 'conflict' in seen.last else call('look', at='logs')\n"
        "a, b = ([call('look', at=team), declare('logs'), logs] for team in 'ab')\n"
        "team = portfolio([worker(tools=[look], a=a, b=b)], 'ab')\n"
    )
    report = compared("tasks.jsonl", "t.py:quick", "p.py:team", "--without", "intents", *ROOMY)
    assert [(t["team"], t["coverage"]["mean"], t["repeated"]["mean"]) for t in report["teams"]] == [
        ("t.py:quick", 0, 0),
        ("p.py:team", 3, 0),
        ("p.py:team without intents", 3, 1),
    ]


def test_the_statistics():
    assert wilson(8, 10) == pytest.approx((0.4902, 0.9433), abs=1e-4)
    assert wilson(0, 4) == pytest.approx((0, 0.4899), abs=1e-4)
    assert (Spread.of([1, 3, 5]), Spread.of([7])) == (Spread(3, 2), Spread(7, 0))


def test_the_example_splits_retires_and_verifies(capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    printed = capsys.readouterr().out
    assert "split shape into shape-1, shape-2, applied" in printed
    assert "retire letters, applied" in printed
    assert "verified  hyphenate" in printed


def test_all_four_teams_of_the_example_find_every_bug():
    teams = [f"{EXAMPLE}:{name}" for name in ("single", "parallel", "fixed", "adaptive")]
    report = compared(str(EXAMPLE.with_suffix(".jsonl")), *teams)
    assert [team["passed"] for team in report["teams"]] == [4] * 4
    shown = cli("show", report["trials"][-1]["run"]).stdout
    for text in (
        "Teams",
        "letters@1",
        "Is the fault in my stages?",
        "Reverting my stages mends it.",
    ):
        assert text in shown


def test_a_portfolio_from_a_team_file_waits_for_a_person_and_goes_on():
    Path("members.py").write_text(
        "from tests.portfolio.scripts import *\n"
        "member = worker(a=[propose('split', 'a', 'xy')], y=solve())\n"
        "lab = UnifiedTeamCoordinator('pipeline', [member])\n"
        "check = lambda claim: claim == 'the cache'\n"
    )
    Path("team.yaml").write_text(
        "formation:\n"
        "  type: portfolio\n"
        "  acceptance: It names the cache.\n"
        "  check: members.py:check\n"
        "  charters: [{team: a, approach: Look at it all., share: 40}]\n"
        "members: [{id: lab, agent: 'members.py:lab'}]\n"
    )
    assert cli("run", "team.yaml", "Find the bug.").exit_code == 3
    (request,) = json.loads(cli("approvals", "--json").stdout)
    assert cli("approve", request["id"], "--resume").stdout == "the cache\n"
