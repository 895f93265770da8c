"""What a member finds in its folder, and that the user's repository is left alone."""

import os
import shutil
from pathlib import Path

import pytest

from tests.workspaces.projects import THREAD, change, contents, git, run, team, worker, write
from victor import SqliteCheckpointer
from victor.errors import ConfigurationError, VictorError
from victor.workspaces import Changes, layout
from victor.workspaces.isolation import WorkspaceIsolation


def seen(changes):
    return contents(Path(changes.layout.home, "folders", "w"))


def test_a_member_sees_uncommitted_work_and_no_ignored_file(repo, tmp_path):
    write(repo, {"staged.txt": "s", "kept.log": "tracked though ignored"})
    git(repo, "add", "-f", "staged.txt", "kept.log")
    write(repo, {"a.txt": "edited", "new/untracked.txt": "u"})
    (repo / "src/b.txt").unlink()
    expected = contents(repo)
    write(
        repo, {"x.log": "", ".env": "KEY=1", "mine": "", "x.swp": "", ".git/info/exclude": "mine"}
    )
    write(tmp_path, {"xdg/git/ignore": "*.swp"})

    changes = change(repo, "true")

    assert seen(changes) == expected
    assert (changes.files, changes.diff()) == ([], b"")
    assert changes.is_merged()


def test_git_in_a_folder_shows_the_users_history_and_changes(repo):
    write(repo, {"a.txt": "edited"})
    commands = "git status --short; git diff --name-status committed; git log --format=%s main"
    result, _ = run(repo, "pipeline", worker("w", commands))
    assert result.splitlines() == ["M\ta.txt", "Uncommitted changes", "First"]


def test_the_users_repository_is_only_read(repo):
    write(repo, {"a.txt": "stashed"})
    git(repo, "stash")
    write(repo, {"a.txt": "edited"})
    before = contents(repo, skip=[".victor"])
    commands = (
        "git stash drop; git branch -m main gone; echo x > c.txt; git add .; "
        "git -c user.name=m -c user.email=m@localhost commit -m Mine; git push; git push origin"
    )

    assert change(repo, commands).files == ["c.txt"]

    assert contents(repo, skip=[".victor"]) == before
    assert git(repo, "status", "--short") == b" M a.txt\n"


def test_the_users_settings_change_no_byte_and_run_no_program(repo, git_settings, monkeypatch):
    ran = repo.parent / "ran"
    hook = f"#!/bin/sh\ntouch '{ran}'; exit 1\n"
    names = "post-checkout", "pre-commit", "reference-transaction", "post-index-change", "watch"
    hooks = repo.parent / "hooks"
    write(hooks, dict.fromkeys(names, hook))
    for path in hooks.iterdir():
        path.chmod(0o755)
    git_settings.write_text(
        f"[core]\nautocrlf=true\nsafecrlf=true\nhooksPath={hooks}\nfsmonitor={hooks}/watch\n"
        "[commit]\ngpgsign=true\n[user]\nuseConfigOnly=true\n[diff]\nnoprefix=true\n"
        "[color]\nui=always\n[clone]\ndefaultRemoteName=up\n[safe]\nbareRepository=explicit\n"
        f'[filter "x"]\nclean={hooks}/watch\nsmudge={hooks}/watch\nrequired=true\n'
    )
    write(repo, {".gitattributes": "* text eol=crlf filter=x ident\n", "mixed": "$Id$\r\nb\n"})
    monkeypatch.setenv("GIT_INDEX_FILE", str(repo / ".git/index"))
    monkeypatch.setenv("GIT_DIR", str(repo / ".git"))
    before = contents(repo / ".git", skip=())

    changes = change(repo, r"printf 'c\r\nd\n' >> mixed")
    changes.apply()

    assert (repo / "mixed").read_bytes() == b"$Id$\r\nb\nc\r\nd\n"
    assert changes.diff().startswith(b"diff --git a/mixed b/mixed\n")
    assert not ran.exists()
    assert contents(repo / ".git", skip=()) == before


@pytest.mark.parametrize("kind", ["plain", "no commit", "ignored", "shallow", "worktree"])
def test_any_kind_of_project(folder, kind):
    root = folder.parent / "other" if kind in ("shallow", "worktree") else folder
    if kind == "ignored":
        git(folder.parent, "init")
        write(folder.parent, {".gitignore": "*"})
    elif kind != "plain":
        git(folder, "init")
    if root != folder:
        git(folder, "add", ".")
        git(folder, "commit", "-m", "First")
        clone = "clone", "--depth=1", folder.as_uri()
        git(folder, *(clone if kind == "shallow" else ("worktree", "add", "--detach")), root)
    expected = contents(root) | {"c.txt": (b"b\n", False)}

    command = "cp src/b.txt c.txt; touch x.log; git rev-parse --show-toplevel"
    result, changes = run(root, "pipeline", worker("w", command))

    assert changes.apply() == ["c.txt"]
    assert contents(root) == expected
    assert ("not a git repository" if kind == "plain" else "folders/w\n") in result


def test_a_subfolder_has_its_repository_around_it(repo):
    changes = change(repo / "src", "cat ../a.txt > b.txt")
    assert changes.apply() == ["src/b.txt"]
    assert (repo / "src/b.txt").read_text() == "1\n2\n3\n4\n5\n"


def test_the_root_defaults_to_the_configs_workspace(folder):
    coordinator = team(".", "pipeline", worker("w", "cat src/b.txt"))
    config = {"configurable": {"workspace": str(folder)}}
    assert coordinator.invoke({"task": "Go"}, config)["result"] == "b\n"
    assert (folder / ".victor/workspaces").is_dir()


def test_a_repository_inside_is_a_folder_of_files(repo):
    inner = repo / "lib"
    write(inner, {"code.txt": "old\n"})
    git(inner, "init")
    git(inner, "add", ".")
    git(inner, "commit", "-m", "Inner")
    git(repo, "add", "lib")

    changes = change(repo, "echo new >> lib/code.txt; git init made; echo m > made/m.txt")

    assert changes.apply() == ["lib/code.txt", "made/m.txt"]
    assert (inner / "code.txt").read_text() == "old\nnew\n"


def test_the_store_and_other_runs_are_not_copied(folder):
    write(folder, {"big/data": "x"})
    os.mkfifo(folder / "pipe")
    workspace = WorkspaceIsolation(folder, directory=folder / "work [1]", ignore=["big/"])
    coordinator = team(folder, "pipeline", worker("w", "true"), workspace=workspace)
    coordinator.graph(None).invoke({"task": "An earlier run."})

    state = coordinator.graph(SqliteCheckpointer(folder / "runs.db")).invoke({"task": "Go"}, THREAD)

    assert set(seen(Changes.of(state["team_output"]))) == {"a.txt", "src/b.txt", ".gitignore"}


def test_what_cannot_work_is_refused_before_any_call(folder, monkeypatch):
    member = worker("w", "true")
    with pytest.raises(ConfigurationError, match="missing, is not a folder"):
        run(folder / "missing", "pipeline", member)
    with pytest.raises(ConfigurationError, match="list of patterns"):
        WorkspaceIsolation(ignore="dist")
    monkeypatch.setattr(layout, "MOST_FILES", 2)
    with pytest.raises(ConfigurationError, match=r"holds 3 files.*Ignore what"):
        run(folder, "pipeline", member)
    monkeypatch.setenv("PATH", str(folder))
    with pytest.raises(ConfigurationError, match=r"need git 2\.38 or later"):
        run(folder, "pipeline", member)
    assert not member.model.calls
    assert not list((folder / ".victor/workspaces").iterdir())


def test_ignore_outranks_the_projects_own_rules(repo):
    write(repo, {".gitignore": "*.log\n!*.csv\n", "needed.log": "", "other.log": "", "big.csv": ""})
    workspace = WorkspaceIsolation(repo, ignore=["!needed.log", "big.csv"])
    result, _ = run(repo, "pipeline", worker("w", "ls"), workspace=workspace)
    assert result.split() == ["a.txt", "needed.log", "src"]


def test_an_old_git_is_named_at_the_start_and_later(folder, tmp_path, monkeypatch):
    changes = change(folder, "touch c")
    script = 'case "$*" in *version) echo git version 2.34.1;; *merge-tree*) exit 128;; *) exec'
    write(tmp_path, {"bin/git": f'#!/bin/sh\n{script} {shutil.which("git")} "$@";; esac\n'})
    (tmp_path / "bin/git").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    for attempt in (changes.apply, lambda: change(folder, "true")):
        with pytest.raises(VictorError, match=r"2\.38 or later, and this is .* 2\.34\.1\. Install"):
            attempt()


def test_a_repository_of_dotfiles_does_not_bring_the_home_folder_along(folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder.parent))
    git(folder.parent, "init")
    write(folder.parent, {"private.txt": "not the team's"})
    assert seen(change(folder, "true")) == contents(folder)
