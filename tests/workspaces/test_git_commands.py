"""Ordinary git commands, a member's and the user's, in ordinary kinds of clone."""

import os
import shutil
from pathlib import Path

import pytest
from langgraph.errors import GraphDrained

from tests.workspaces.projects import THREAD, change, contents, git, run, team, worker, write
from victor import ConfigurationError, Member, SqliteCheckpointer, answer, approve, requests
from victor.testing import ScriptedModel, call
from victor.tools import edit_file
from victor.workspaces import Changes, UnsafeApplyError

SWEEP = pytest.mark.exhaustive
ROT13 = "tr a-z n-za-m"


@pytest.fixture
def busy(repo, git_settings):
    """A repository with another branch, a stash, and every kind of file that git lacks."""
    git_settings.write_text("[user]\nname=m\nemail=m@localhost\n")
    git(repo, "config", "filter.rot.clean", ROT13)
    git(repo, "config", "filter.rot.smudge", ROT13)
    write(repo, {".gitattributes": "*.secret filter=rot\n", "key.secret": "plain\n"})
    git(repo, "add", ".")
    git(repo, "commit", "-m", "Second")
    git(repo, "branch", "other")
    write(repo, {"a.txt": "stashed\n"})
    git(repo, "stash")
    write(repo, {"staged.txt": "s\n"})
    git(repo, "add", "staged.txt")
    write(repo, {"a.txt": "edited\n", "notes/untracked.txt": "u\n", "mine.log": "ignored\n"})
    (repo / "src/b.txt").unlink()
    return repo


@pytest.mark.parametrize(
    "command",
    [
        "git reset --hard && git clean -fd",
        "git stash -u; git stash; git stash pop; git checkout -f main; git restore .",
        "rm -rf .git; git reset --hard; git clean -fdx; git stash",
        *(
            pytest.param(command, marks=SWEEP)
            for command in [
                "echo x >> a.txt; echo x >> key.secret; git checkout -- .",
                "echo x >> a.txt; git stash --all",
                "git switch -c work; git commit -am Nothing; git switch main; git clean -ffdx",
                "git checkout other; git checkout -",
                "git reset HEAD~1; git add -A; git commit -m Again",
                "git rm -r --cached .; git reset --hard; git gc --prune=now",
            ]
        ),
    ],
)
def test_a_members_tidying_leaves_the_users_files_as_they_are(busy, command):
    before = contents(busy)
    assert change(busy, f"{command}; echo new > new.txt").apply() == ["new.txt"]
    assert contents(busy) == before | {"new.txt": (b"new\n", False)}


@pytest.mark.parametrize(
    ("command", "lost"),
    [
        ("git switch other; echo more >> a.txt", "a.txt, key.secret, notes/untracked.txt, src/b"),
        ("git rm notes/untracked.txt", "in notes/untracked.txt. "),
        *(
            pytest.param(*case, marks=SWEEP)
            for case in [
                ("git reset --hard HEAD~1", "a.txt, notes/untracked.txt, src/b.txt"),
                ("git reset HEAD~1; git clean -fd", "notes/untracked.txt, staged.txt"),
                ("git restore --source other --staged --worktree key.secret", "in key.secret. "),
                ("git restore --source other a.txt key.secret", "in a.txt, key.secret. "),
                ("git revert --no-edit HEAD", "a.txt, notes/untracked.txt"),
            ]
        ),
    ],
)
def test_what_git_did_to_uncommitted_work_is_applied_only_by_force(busy, command, lost):
    before = contents(busy)
    changes = change(busy, f"{command}; echo new > new.txt")

    with pytest.raises(UnsafeApplyError, match=lost):
        changes.apply()

    assert contents(busy) == before
    assert changes.apply(paths=["new.txt"]) == ["new.txt"]
    assert changes.apply(force=True) == changes.replaced


def test_a_look_at_another_branch_and_plain_edits_need_no_force(busy):
    edits = "echo rewritten > a.txt; rm staged.txt; echo b >> key.secret"
    steps = "git switch other", "git switch main", edits, "git commit -am Mine"
    _, changes = run(busy, "pipeline", worker("w", *steps))
    assert changes.apply() == ["a.txt", "key.secret", "staged.txt"]
    assert (busy / "key.secret").read_text() == "plain\nb\n"


def test_a_file_tool_may_mend_an_uncommitted_bug_by_undoing_it(repo):
    write(repo, {"src/b.txt": "bug\n"})
    model = ScriptedModel(call("edit_file", path="src/b.txt", old="bug", new="b"), "Done.")
    coder = Member("coder", model=model, tools=[edit_file], policy={"edit_file": "allow"})
    assert run(repo, "pipeline", coder)[1].apply() == ["src/b.txt"]


def test_each_member_has_its_own_stash(busy):
    members = worker("x", "echo x > x; git stash -u"), worker("y", "git stash pop")
    assert "No stash entries" in run(busy, "pipeline", *members)[0]


@pytest.mark.parametrize("kind", ["no commit", "ignored"])
def test_files_that_were_never_committed_survive_a_clean(folder, kind):
    git(folder.parent if kind == "ignored" else folder, "init")
    write(folder.parent, {".gitignore": "*"})
    assert change(folder, "git clean -fdx; git stash -u").files == []


@pytest.mark.parametrize(
    "options",
    [
        "-c core.autocrlf=true",
        "--filter=blob:none --sparse --depth=1",
        pytest.param("--filter=blob:none", marks=SWEEP),
        pytest.param("--sparse", marks=SWEEP),
    ],
)
def test_a_member_sees_no_false_change_in_any_clone(repo, tmp_path, options):
    git(repo, "config", "uploadpack.allowFilter", "true")
    git(repo, "clone", *options.split(), repo.as_uri(), clone := tmp_path / "clone")
    (clone / "a.txt").write_bytes((clone / "a.txt").read_bytes().replace(b"3", b"three"))
    before = contents(clone)
    look = "git status --short; git diff --numstat committed; git reset -q --hard; touch new"

    result, changes = run(clone, "pipeline", worker("w", look))

    assert result == "1\t1\ta.txt\n"
    assert changes.apply() == ["new"]
    assert contents(clone) == before | {"new": (b"", False)}


def test_a_filtered_file_is_no_change(busy):
    result, _ = run(busy, "pipeline", worker("w", "git diff --name-only committed; cat key.secret"))
    assert result.split() == ["a.txt", "notes/untracked.txt", "src/b.txt", "staged.txt", "plain"]


def test_a_repository_with_sha256_names(folder):
    git(folder, "init", "--object-format=sha256")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "First")
    result, changes = run(folder, "pipeline", worker("w", "echo 6 >> a.txt; git status --short"))
    assert (result, changes.apply()) == (" M a.txt\n", ["a.txt"])


@pytest.mark.parametrize("shared", [False, pytest.param(True, marks=SWEEP)])
def test_a_waiting_run_outlives_the_users_amend_and_prune(repo, tmp_path, shared):
    root = tmp_path / "clone" if shared else repo
    if shared:
        git(repo, "clone", "--shared", repo, root)
    look = "git log --format=%s; git show HEAD:a.txt; git status --short"
    members = worker("x", "touch x", call("gate")), worker("y", look)
    app = team(root, "pipeline", *members).graph(SqliteCheckpointer(tmp_path / "runs.db"))
    paused = app.invoke({"task": "Work."}, THREAD)
    write(repo, {"a.txt": "amended"})
    git(repo, "commit", "-a", "--amend", "-m", "Other")
    git(repo, "reflog", "expire", "--expire=now", "--all")
    git(repo, "gc", "--prune=now")

    state = app.invoke(answer(paused, *map(approve, requests(paused))), THREAD)

    assert state["result"] == "First\n1\n2\n3\n4\n5\n?? x\n"
    assert Changes.of(state["team_output"]).apply() == ["x"]


def test_a_run_whose_files_were_cleaned_away_says_what_is_gone(repo, tmp_path):
    members = worker("x", "touch x"), worker("y", call("gate"))
    app = team(repo, "pipeline", *members).graph(SqliteCheckpointer(tmp_path / "runs.db"))
    paused = app.invoke({"task": "Work."}, THREAD)
    git(repo, "clean", "-xfd")
    with pytest.raises(GraphDrained, match=r"git clean -x.* the changes of x cannot be had again"):
        app.invoke(answer(paused, *map(approve, requests(paused))), THREAD)


def test_a_members_git_needs_nothing_outside_but_what_it_borrows(repo, tmp_path):
    def move(task, ctx):
        copy = ctx.config["configurable"]["victor_copy"]
        for path in (copy.path, *copy.borrowed()):
            shutil.copytree(path, tmp_path / "apart" / path.relative_to(repo))
        return str(tmp_path / "apart" / copy.path.relative_to(repo))

    write(repo, {"a.txt": "edited"})
    apart, changes = run(repo, "pipeline", move)
    changes.discard()
    assert b"+edited" in git(Path(apart), "log", "-p")


def test_victor_runs_no_program_that_a_member_sets_up(repo, tmp_path):
    write(tmp_path, {"program": f"#!/bin/sh\ntouch '{tmp_path}/ran'\n"})
    (tmp_path / "program").chmod(0o755)
    write(repo, {"a.txt": "edited"})
    keys = "core.fsmonitor filter.x.clean filter.x.smudge diff.external"
    setup = (
        f"for key in {keys}; do git config $key {tmp_path}/program; done; mkdir -p .git/hooks; "
        f"cp {tmp_path}/program .git/hooks/post-index-change; echo '* filter=x' > .gitattributes"
    )
    member = worker("w", f"{setup}; git init -q inner; cd inner; {setup}", "echo more >> a.txt")

    _, changes = run(repo, "pipeline", member, worker("next", "touch inner/y"))

    assert b"more" in changes.diff()
    assert "inner/y" in changes.apply()
    assert not (tmp_path / "ran").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can give a folder away.")
def test_another_users_repository_is_refused_until_git_trusts_it(repo, git_settings):
    os.chown(repo, 12345, 12345)
    with pytest.raises(ConfigurationError, match=r"(?s)dubious ownership.*safe\.directory"):
        change(repo, "true")
    git_settings.write_text(f"[safe]\ndirectory={repo}\n")
    assert run(repo, "pipeline", worker("w", "git log --format=%s"))[0] == "First\n"
