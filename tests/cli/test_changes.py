"""The user's files, through the command and real git. The members are functions."""

import shutil
from pathlib import Path

import pytest

from tests.workspaces.projects import contents, git, write

TEAMS = """
import subprocess
from victor import Member, Reflection, UnifiedTeamCoordinator, WorkspaceIsolation

def obey(task, ctx):
    command = task.splitlines()[0]
    folder = ctx.config["configurable"]["workspace"]
    return subprocess.check_output(command, shell=True, cwd=folder, text=True).strip() or "done"

def confirm(task, ctx):
    return ctx.ask("go", "Go on?")

def isolated(formation, *members, **options):
    return UnifiedTeamCoordinator(formation, members, workspace=WorkspaceIsolation(**options))

plain = isolated("pipeline", obey)
apart = isolated("pipeline", obey, directory="../elsewhere")
waiting = isolated("pipeline", obey, confirm)
refused = isolated(Reflection(max_drafts=1, check=lambda draft: "The tests fail."), obey)
shared = UnifiedTeamCoordinator("pipeline", [obey])
"""
FIX = "echo fixed > a.txt; echo new > src/new.txt"


@pytest.fixture(autouse=True)
def repo(project, monkeypatch):
    root = Path.cwd() / "repo"
    write(root, {"crew.py": TEAMS, "a.txt": "bug\n", "src/b.txt": "b\n"})
    git(root, "init")
    git(root, "add", ".")
    git(root, "commit", "-m", "First")
    monkeypatch.chdir(root)
    return root


def test_a_follow_up_and_its_fork_build_on_a_fix_that_is_not_applied(victor, repo):
    victor("run", "crew.py:plain", FIX)
    assert victor("follow-up", "cat a.txt").stdout == "fixed\n"
    assert victor("fork", victor.run["id"], "--at", "0").stdout == "fixed\n"
    assert victor("follow-up", "cat src/new.txt").stdout == "new\n"
    assert victor.json("apply")["files"] == ["a.txt", "src/new.txt"]


def test_chosen_files_are_applied_and_then_the_rest(victor, repo, monkeypatch):
    victor("run", "crew.py:plain", FIX)
    run = victor.run["id"]
    monkeypatch.chdir("src")
    assert "Did you mean 'src/new.txt'" in victor("apply", run, "neu.txt", code=1).stderr
    assert "a.txt" not in victor("diff", run, ".").stdout
    assert victor("diff", ".").stdout == victor("diff", run, ".").stdout
    assert victor.json("apply", "new.txt")["files"] == ["src/new.txt"]
    write(repo, {"src/new.txt": "mine\n"})
    assert victor.json("apply")["files"] == ["a.txt"]
    assert len(victor.json("prune")["deleted"]) == 1


def test_a_refused_draft_is_applied_only_by_force_but_can_be_followed_up(victor, repo):
    assert "apply --force" in victor("run", "crew.py:refused", FIX, code=1).stderr
    run = victor.run["id"]
    assert "was not accepted. To apply it all the same" in victor("apply", code=1).stderr
    assert (repo / "a.txt").read_text() == "bug\n"
    victor("follow-up", "cp a.txt copy.txt", code=1)
    assert "+fixed" in victor("diff", victor.run["id"], "copy.txt").stdout
    victor("apply", run, "--force")
    assert (repo / "a.txt").read_text() == "fixed\n"


def test_a_copy_of_the_project_never_changes_the_original(victor, repo, monkeypatch):
    runs = {}
    for name in ("plain", "apart", "shared"):
        victor("run", f"crew.py:{name}", "true" if name == "shared" else FIX)
        runs[name] = victor.run["id"]
    before = contents(repo, skip=())
    monkeypatch.chdir(shutil.copytree(repo, repo.with_name("copy")))

    assert "Apply it there" in victor("apply", runs["apart"], code=1).stderr
    assert victor("follow-up", "--run", runs["plain"], "cat a.txt").stdout == "fixed\n"
    victor("apply", runs["plain"])
    victor("discard", runs["plain"])
    victor("follow-up", "--run", runs["shared"], "echo more >> a.txt")

    assert Path("a.txt").read_text() == "fixed\nmore\n"
    assert contents(repo, skip=()) == before


@pytest.mark.parametrize("place", [".", pytest.param("src", marks=pytest.mark.exhaustive)])
def test_a_waiting_run_survives_the_users_tidying(victor, repo, monkeypatch, place):
    monkeypatch.chdir(place)
    victor("run", f"{repo}/crew.py:waiting", "echo fixed > fix.txt", code=3)
    assert "it is waiting" in victor("apply", code=1).stderr
    write(repo, {"junk": ""})
    for command in ("stash --all", "commit --amend -m Other", "clean -xfd", "gc --prune=now"):
        git(repo, *command.split())
    assert git(repo, "status", "--short") == b""

    victor("respond", victor.request, "Yes.", "--resume")
    victor("apply")

    assert Path("fix.txt").read_text() == "fixed\n"
    shutil.rmtree(repo / ".git")
    git(repo, "init")
    git(repo, "add", ".")
    assert b".victor" not in git(repo, "ls-files")
