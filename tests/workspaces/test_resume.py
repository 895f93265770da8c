"""Files across pauses, crashes and forks. Every model is scripted."""

import asyncio
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from langgraph.errors import GraphDrained

from tests.workspaces import crashing
from tests.workspaces.projects import THREAD, git, sh, team, worker, write
from victor import (
    ConfigurationError,
    SqliteCheckpointer,
    TeamError,
    answer,
    approve,
    requests,
    respond,
)
from victor.journal.journal import Journal
from victor.journal.pages import open_pages
from victor.runs.forks import records_for_fork, steps_of
from victor.testing import call
from victor.workspaces import Changes, is_out_of_reach, read_changes
from victor.workspaces.git import Git

TASK = {"task": "Work."}
GATE = call("gate")


@pytest.fixture
def saver(tmp_path):
    return SqliteCheckpointer(tmp_path / "runs.db")


def journal_of(saver, thread="t", run="r1"):
    journal = Journal(open_pages(saver, thread), run)
    asyncio.run(journal.refresh())
    return journal


def approval(paused):
    return answer(paused, *map(approve, requests(paused)))


def paused_after_one_member(root, saver):
    def build():
        members = worker("x", "echo x >> x"), worker("y", "echo y >> y", GATE, "cat x y src/*")
        return team(root, "pipeline", *members).graph(saver)

    return build, build().invoke(TASK, THREAD)


def test_a_finished_members_files_are_there_after_a_pause(repo, saver):
    build, paused = paused_after_one_member(repo, saver)
    so_far = read_changes(journal_of(saver))
    assert (so_far.files, so_far.unfinished, so_far.is_merged()) == (["x"], ["y"], False)
    write(repo, {"src/b.txt": "the user goes on"})
    write(Path(so_far.layout.home, "folders"), {"y/src/hint": "by hand\n"})

    state = build().invoke(approval(paused), THREAD)

    assert state["result"] == "x\ny\nb\nby hand\n"
    assert Path(so_far.layout.home, "folders/x/x").read_text() == "x\n"
    assert read_changes(journal_of(saver)) == Changes.of(state["team_output"])


def test_replay_runs_no_git(folder, saver, monkeypatch):
    def ask(task, ctx):
        return ctx.ask("colour", "Which?")

    commands, real = [], Git.run

    def counting(self, *args, **options):
        commands.append(args)
        return real(self, *args, **options)

    monkeypatch.setattr(Git, "run", counting)
    counts = []
    for stages in (1, 3):
        members = [worker(f"w{n}", f"touch {n}") for n in range(stages)]
        app = team(folder, "pipeline", *members, ask).graph(saver)
        config = {"configurable": {"thread_id": stages}}
        app.invoke(TASK, config)
        commands.clear()
        assert "__interrupt__" in app.invoke(None, config)
        counts.append(len(commands))
    assert counts[0] == counts[1] > 0, "only the waiting member's folder is looked at"


def test_a_killed_run_keeps_what_its_last_command_wrote(repo, saver):
    child = subprocess.run([sys.executable, "-m", crashing.__name__, repo], timeout=100)
    assert child.returncode == -9
    crashed = read_changes(journal_of(saver))
    assert b"+1\n+2\n" in crashed.diff("y")
    Path(crashed.layout.home, "claims/y.index.lock").touch()

    app = crashing.app(repo, victim="")
    paused = app.invoke(None, THREAD)
    [request] = requests(paused)
    state = app.invoke(answer(paused, respond(request, "It ran.")), THREAD)

    assert request["kind"] == "outcome_unknown"
    assert state["result"] == "x\n1\n2\n3\n"
    assert Changes.of(state["team_output"]).apply() == ["x", "y"]


def test_a_retried_member_goes_on_in_its_own_files(folder, saver):
    def app(*last):
        return team(folder, "pipeline", worker("x", "echo x >> x", *last)).graph(saver)

    with pytest.raises(TeamError):
        app(ValueError("broken")).invoke(TASK, THREAD)
    assert app("cat x").invoke(None, THREAD)["result"] == "x\n"


def test_a_supervisor_gets_work_from_before_and_after_a_pause(folder, saver):
    orders = [{"member_id": id, "task": "Go.", "reason": "r"} for id in "xy"]
    boss = worker("boss", call("delegate", assignments=orders), "cat x y")
    members = boss, worker("x", "echo x >> x"), worker("y", GATE, "echo y >> y")
    app = team(folder, "hierarchical", *members).graph(saver)
    assert app.invoke(approval(app.invoke(TASK, THREAD)), THREAD)["result"] == "x\ny\n"


def test_a_run_that_cannot_see_its_workspace_says_so_and_waits(repo, saver, tmp_path):
    build, paused = paused_after_one_member(repo, saver)
    (repo / ".victor").rename(tmp_path / "elsewhere")
    spent = journal_of(saver).view.usage[""]

    with pytest.raises(GraphDrained, match=r"workspace is at .*\.victor.* cannot be seen"):
        build().invoke(approval(paused), THREAD)

    assert journal_of(saver).view.usage[""] == spent
    assert read_changes(journal_of(saver)) is None
    assert is_out_of_reach(journal_of(saver))
    assert not (repo / ".victor").exists()
    (tmp_path / "elsewhere").rename(repo / ".victor")
    assert build().invoke(None, THREAD)["result"] == "x\ny\nb\n"


def test_deleted_folders_are_restored_from_their_snapshots(repo, saver):
    build, paused = paused_after_one_member(repo, saver)
    shutil.rmtree(Path(read_changes(journal_of(saver)).layout.home, "folders"))
    assert build().invoke(approval(paused), THREAD)["result"] == "x\ny\nb\n"


def test_a_folder_that_vanishes_in_use_pauses_the_run(folder, saver):
    app = team(folder, "pipeline", worker("x", "echo x > x", "mv ../x ../lost", "cat x")).graph(
        saver
    )
    with pytest.raises(GraphDrained, match="is gone"):
        app.invoke(TASK, THREAD)
    assert app.invoke(None, THREAD)["result"] == "x\n"


def test_the_work_outlives_the_users_history(repo, saver):
    state = team(repo, "pipeline", worker("x", "echo 6 >> a.txt")).invoke(TASK)
    shutil.rmtree(repo / ".git")
    git(repo, "init")
    assert Changes.of(state["team_output"]).apply() == ["a.txt"]


def fork(saver, source, at):
    id = f"fork-{at}"

    async def store(records):
        journal = Journal(open_pages(saver, id), id)
        async with journal.entered():
            for record in records:
                journal.append(record)

    asyncio.run(store(records_for_fork(source, at, id, False)))
    return {"configurable": {"thread_id": id, "victor_run": id}}


def test_a_fork_at_any_step_has_the_files_of_that_step(repo, saver):
    members = worker("x", "echo 1 >> c", "echo 2 >> c"), worker("y", "echo 3 >> c; cat c src/*")
    app = team(repo, "pipeline", *members).graph(saver)
    original = Changes.of(app.invoke(TASK, THREAD)["team_output"])
    source = journal_of(saver)
    write(repo, {"src/b.txt": "changed since"})

    forks = [fork(saver, source, at) for at in range(len(steps_of(source)) + 1)]
    original.discard()

    assert len(forks) == 9
    assert not is_out_of_reach(source)
    for config in forks:
        state = app.invoke(TASK, config)
        assert state["result"] == "1\n2\n3\nb\n"
        assert Changes.of(state["team_output"]).diff().endswith(b"+1\n+2\n+3\n")
    with pytest.raises(ConfigurationError, match="No step can be forked"):
        fork(saver, source, 1)


def test_a_fork_in_the_middle_of_a_change_is_refused(folder, saver):
    def append(task, ctx):
        ctx.step("before", lambda: "nothing written yet")
        sh("echo once >> c", ctx.config)
        return ctx.step("after", lambda: "written")

    team(folder, "pipeline", append, worker("y")).graph(saver).invoke(TASK, THREAD)

    with pytest.raises(ConfigurationError, match=r"at step 2\. Fork at one of these steps: 0.1, 3"):
        fork(saver, journal_of(saver), 2)


def test_reading_changes_does_not_import_langgraph():
    code = "import sys, victor.workspaces; sys.exit('langgraph' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
