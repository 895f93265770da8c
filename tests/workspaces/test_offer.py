"""Which work is offered, and that the rest is kept. Every model is scripted."""

import shutil
from pathlib import Path

import pytest

from tests.portfolio import scripts
from tests.workspaces.projects import change, run, team, worker, write
from victor import Consensus, Limits, Member, Parallel, Reflection, UnifiedTeamCoordinator
from victor.testing import ScriptedModel, call
from victor.tools import command_agent, read_file, write_file
from victor.workspaces import Changes
from victor.workspaces.isolation import WorkspaceIsolation
from victor.workspaces.snapshots import Index

ONE_AT_A_TIME = Limits(max_parallel=1)
ALLOW = {"*": "allow"}


def voters():
    choices = {"x": "no", "y": "yes", "z": "yes"}
    return [worker(id, f"echo {id} > a.txt; touch {id}; echo {c}") for id, c in choices.items()]


def test_a_vote_offers_the_files_of_the_answer_that_won(folder):
    _, changes = run(folder, Consensus(), *voters(), limits=ONE_AT_A_TIME)

    assert (changes.apply(), changes.conflicts, changes.unused) == (["a.txt", "y"], [], ["x", "z"])
    assert b"+x\n" in changes.diff("x")
    assert not changes.is_merged()


@pytest.mark.parametrize("formation", ["pipeline", "sequential"])
def test_a_nested_vote_hands_on_the_winners_files_alone(folder, formation):
    vote = UnifiedTeamCoordinator("consensus", voters(), name="vote", limits=ONE_AT_A_TIME)
    result, changes = run(folder, formation, vote, worker("reader", "echo saw $(cat a.txt)"))
    assert "saw y\n" in result
    assert (changes.files, changes.unused) == (["a.txt", "y"], ["vote/x", "vote/z"])


def test_a_nested_vote_is_settled_also_in_a_run_that_fails_later(folder):
    vote = UnifiedTeamCoordinator("consensus", voters(), name="vote", limits=ONE_AT_A_TIME)
    members = vote, worker("last", ValueError("broken"))
    _, changes = run(folder, "pipeline", *members, on_failure="return")
    assert changes.files == ["a.txt", "y"]


def test_no_stage_of_a_nested_team_that_failed_is_offered(folder):
    stages = [worker("first", "touch half"), worker("second", ValueError("broken"))]
    failing = UnifiedTeamCoordinator("pipeline", stages, name="failing")
    _, changes = run(folder, Parallel(min_successes=1), failing, worker("y", "touch y"))
    assert (changes.files, changes.unused) == (["y"], ["failing/first"])


def test_a_portfolio_offers_the_files_behind_its_verified_answer(folder):
    loser = [call("write_file", path="lost", content="")]
    winner = [call("write_file", path="won", content=""), *scripts.solve()]
    member = scripts.worker(tools=[write_file], policy=ALLOW, a=loser, b=winner)
    settings = {"workspace": WorkspaceIsolation(folder), "limits": ONE_AT_A_TIME}
    state = scripts.portfolio([member], "ab", settings).invoke(scripts.TASK)
    assert Changes.of(state["team_output"]).files == ["won"]


def test_a_critic_judges_each_draft_as_it_will_be_offered(folder):
    def draft(task, ctx):
        with Path(ctx.config["configurable"]["workspace"], "c").open("a") as file:
            return str(file.write("draft\n"))

    critic = command_agent("test ! -e report && touch report && test $(wc -l <c) = 2", ask=False)
    _, changes = run(folder, Reflection(), draft, Member("critic", agent=critic))
    assert (changes.files, changes.unused) == (["c"], ["critic"])


def test_what_a_file_tool_writes_is_work_even_where_git_ignores_it(repo):
    model = ScriptedModel(call("write_file", path="out/report.log", content="found"), "Done.")
    writer = Member("writer", model=model, tools=[write_file], policy=ALLOW)
    result, changes = run(repo, "pipeline", writer, worker("reader", "cat out/report.log"))
    assert (result, changes.apply(), changes.is_merged()) == ("found", ["out/report.log"], True)


def test_an_ignored_file_that_a_command_made_is_not_lost(repo):
    changes = change(repo, "echo 6 >> a.txt; echo measured > results.log")
    changes.apply()

    (left,) = changes.ignored
    assert not changes.is_merged()
    shutil.copy(left, repo / "results.log")
    assert changes.is_merged()


def test_caches_are_not_work(repo):
    write(repo, {".gitignore": "target/\nenv/\n.coverage\n"})
    files = "target/CACHEDIR.TAG target/debug/x env/pyvenv.cfg src/__pycache__/b.pyc .coverage"
    changes = change(repo, f"mkdir -p target/debug env src/__pycache__; touch {files}")
    assert (changes.ignored, changes.is_merged()) == ([], True)


def test_what_one_item_ignored_is_neither_the_next_ones_work_nor_deleted(folder):
    def make(item, ctx):
        if item == "first":
            files = {"out/.gitignore": "*", ".gitignore": "data", "data": "kept"}
            write(Path(ctx.config["configurable"]["workspace"]), files)
        return item

    coordinator = team(folder, "parallel", make, limits=ONE_AT_A_TIME)
    changes = Changes.of(coordinator.invoke({"items": ["first", "second"]})["team_output"])

    assert changes.files == [".gitignore"]
    assert "kept" in [Path(path).read_text() for path in changes.ignored]


def test_a_read_takes_no_snapshot(folder, monkeypatch):
    captures, capture = [], Index.capture
    monkeypatch.setattr(Index, "capture", lambda *args: captures.append(1) or capture(*args))
    model = ScriptedModel(*[call("read_file", path="a.txt", start_line=n) for n in (1, 2)], "Done.")
    run(folder, "pipeline", Member("reader", model=model, tools=[read_file]))
    assert len(captures) == 1, "the one at the end"
