import asyncio
import json
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.runs.projects import logged
from victor.cli.formatting import event_lines
from victor.cli.prompts import edit
from victor.journal.records import Question
from victor.runs import Runs
from victor.streaming.actions import RenderAction
from victor.streaming.lanes import RunState

TASK = "Announce the outage."


def test_a_repository_has_one_store_and_env_file_for_all_its_folders(victor, project, monkeypatch):
    subprocess.run(["git", "init", "-q"], check=True)
    Path("src/deep").mkdir(parents=True)
    monkeypatch.chdir("src/deep")
    victor("run", "../../teams.py:notice", TASK, code=3)
    monkeypatch.chdir("..")

    victor("approve", victor.request, "--resume")

    assert logged("deep/sent.txt") == ["'all' x1"]
    assert [*project.rglob("project.db")] == [project / ".victor/project.db"]
    (project / ".env").write_text("VICTOR_DB=outer.db")
    Path(".env").write_text("OTHER=1")
    assert "outer.db" in victor("runs", code=2).stderr


def test_no_store_is_taken_from_outside_the_repository(victor, monkeypatch):
    victor("run", "teams.py:chat", TASK)
    Path("inner").mkdir()
    monkeypatch.chdir("inner")
    assert victor.json("runs") == []

    subprocess.run("git init -q . && git init -q ..", shell=True, check=True)
    assert victor.json("runs") == []


@pytest.mark.parametrize(
    "command", ["cancel", "pause", "discard", "resume", "apply", "fork --at 0"]
)
def test_an_unset_shell_variable_does_not_stand_for_the_latest_run(victor, command):
    victor("run", "teams.py:notice", TASK, code=3)

    assert "is empty" in victor(*command.split(), "", code=2).stderr
    assert victor.run["state"] == "waiting"


@pytest.mark.parametrize("command", ["run --json", "--json aprove", "runs --last 0 --json"])
def test_wrong_usage_is_json_too(victor, command):
    result = victor(*command.split(), code=2)

    assert json.loads(result.stdout)["error"] in result.stderr


def test_the_answer_offered_for_a_cancelled_run_works(victor):
    victor("run", "teams.py:notice", TASK, code=3)
    victor("cancel", victor.run["id"])
    offered = victor("show").stdout.partition("Approve: ")[2].splitlines()[0]

    assert victor(*shlex.split(offered)[1:], "--resume").stdout == "Sent to all.\n"


def test_a_fork_names_the_effects_that_it_cannot_undo_and_repeats_none_that_it_keeps(victor):
    victor("run", "teams.py:careful", TASK, code=3)
    victor("approve", victor.request, "--always", "--resume")
    source = victor.run["id"]
    with Path("teams.py").open("a") as file:
        file.write("print('loading')")

    early = victor("fork", source, "--at", "0", "--paused")
    assert "went on to call send_mail. That is not undone" in early.stderr
    assert early.stdout == victor.run["id"] + "\n"
    assert "undone" not in victor("fork", source, "--at", "7").stderr
    victor("fork", source, "--at", "5", code=3)
    victor("approve", victor.request, "--resume")
    assert logged("sent.txt") == ["'first' x1", "'second' x1", "'second' x1"]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ({"type": ["string", "null"]}, "12"),
        ({"anyOf": [{"type": "null"}, {"type": "string"}]}, "12"),
        ({"type": ["integer", "null"]}, 12),
        (True, 12),
    ],
)
def test_an_edit_follows_any_schema_that_a_server_may_send(field, value):
    question = Question("tool", schema={"properties": {"x": field}})

    assert edit(question, {}, {"x": "12"})["edited_action"]["args"] == {"x": value}


def test_a_run_whose_folder_has_moved_says_where_it_was(victor, project, monkeypatch):
    Path("old").mkdir()
    monkeypatch.chdir("old")
    monkeypatch.setenv("VICTOR_DB", str(project / "apart.db"))
    victor("run", f"{project}/teams.py:notice", TASK, code=3)
    monkeypatch.chdir((project / "old").rename(project / "new"))

    assert f"works in {project / 'old'}, which is gone" in victor("resume", code=2).stderr


def test_a_run_moves_with_a_project_that_holds_its_store(victor, project, monkeypatch):
    Path("old").mkdir()
    monkeypatch.chdir("old")
    victor("run", f"{project}/teams.py:notice", TASK, code=3)
    monkeypatch.chdir((project / "old").rename(project / "new"))
    victor("approve", victor.request, "--resume")


def test_a_run_that_is_interrupted_before_its_first_event_is_named(victor, monkeypatch):
    """As a run is that workers drive."""
    drive = Runs.drive

    async def unheard(runs, job, **options):
        async for action in drive(runs, job, **options):
            if action.kind == "never":
                yield action
        raise asyncio.CancelledError

    monkeypatch.setattr(Runs, "drive", unheard)

    said = victor("run", "teams.py:notice", TASK, code=130).stderr
    assert f"victor resume {victor.run['id']}" in said


def test_advice_is_never_cut_to_the_width():
    advice = "No worker serves this team. " * 9 + "Start one."
    action = RenderAction(kind="queued", team="", run="run", at=0, text=advice)

    [told] = event_lines(action, RunState(), width=80)

    assert told.plain.endswith(advice)


@pytest.mark.parametrize("command", [("show", "\udcff"), ("runs", "--last", "9" * 30)])
def test_what_no_store_can_hold_is_wrong_usage(victor, command):
    victor("run", "teams.py:chat", TASK)

    assert "Invalid value" in victor(*command, code=2).stderr


def test_an_abandoned_run_takes_no_answer_and_no_resume(victor):
    victor("run", "teams.py:notice", TASK, code=3)
    run, request = victor.run["id"], victor.request

    assert victor("abandon", run).stdout == f"Run {run} is superseded.\n"
    assert "it was abandoned on request" in victor("approve", request, code=2).stderr
    assert "is over" in victor("resume", run, code=2).stderr
