"""The diff, and bringing it into a folder in which the user has gone on working."""

import os
import shutil
from pathlib import Path

import pytest

from tests.workspaces.projects import change, contents, git, run, worker, write
from victor.workspaces import Changes, Conflict, FileChange, WorkspaceError

ODD = ["-rf", "a b", "new\nline", 'quo"te', "é ü", ":(glob)*", "back\\slash", os.fsdecode(b"\xff")]


def test_diff_and_apply_give_the_members_exact_files(repo, tmp_path):
    write(repo, {"to-folder": "f", "to-file/x": "x", "to-link/y": "y", "gone": "g"})
    write(tmp_path / "source", {name: name.encode(errors="replace") for name in ODD})
    write(tmp_path / "source", {"binary": bytes(range(256)), "empty": ""})
    copy = shutil.copytree(repo, tmp_path / "copy")
    changes = change(
        repo,
        f"cp -R '{tmp_path}/source/.' .; mv a.txt moved.txt; chmod +x src/b.txt; "
        "rm -r gone to-folder to-file to-link; mkdir to-folder; echo 1 > to-folder/z; "
        "echo 2 > to-file; ln -s src to-link; ln -s /nowhere dangling",
    )
    expected = contents(Path(changes.layout.home, "folders", "w"))
    assert {*ODD, "moved.txt", "dangling"} < set(expected)

    git(copy, "apply", feed=changes.diff())
    changes.apply()

    assert contents(copy) == contents(repo) == expected


def test_later_edits_the_index_and_permissions_are_kept(repo):
    changes = change(repo, r"printf 'one\n2\n3\n4\n5\n' > a.txt")
    write(repo, {"a.txt": "1\n2\n3\n4\nfive\n", "src/b.txt": "staged"})
    (repo / "a.txt").chmod(0o600)
    git(repo, "add", "src")
    assert not changes.is_merged()

    assert changes.apply() == ["a.txt"]

    assert (repo / "a.txt").read_text() == "one\n2\n3\n4\nfive\n"
    assert (repo / "a.txt").stat().st_mode & 0o777 == 0o600
    assert git(repo, "status", "--short") == b" M a.txt\nM  src/b.txt\n"
    assert changes.apply() == []
    write(repo, {"a.txt": "rewritten since"})
    assert changes.is_merged()


@pytest.mark.parametrize(
    ("command", "users", "named"),
    [
        ("echo team > a.txt", {"a.txt": "user"}, "a.txt"),
        ("rm a.txt", {"a.txt": "user"}, "a.txt"),
        ("echo team > new", {"new": "user"}, "new"),
        ("echo team > new", {"new/x.log": "user"}, "new"),
        ("rm .gitignore; echo team > x.log", {"x.log": "user"}, "x.log"),
        ("rm .gitignore; mkdir x.log; echo team > x.log/y", {"x.log": "user"}, "x.log"),
        ("rm -r src; echo team > src", {"src/x.log": "user"}, "src"),
    ],
)
def test_nothing_is_written_if_the_users_work_is_in_the_way(folder, command, users, named):
    changes = change(folder, f"echo fine > other; {command}")
    write(folder, users)
    before = contents(folder)

    with pytest.raises(WorkspaceError, match=f"in the way: {named}. Set"):
        changes.apply()

    assert contents(folder) == before
    assert not changes.is_merged()


def test_nothing_is_written_through_a_link(folder, tmp_path):
    changes = change(folder, "echo team > src/b.txt")
    (folder / "src").rename(tmp_path / "outside")
    (folder / "src").symlink_to(tmp_path / "outside")
    with pytest.raises(WorkspaceError, match="in the way: src"):
        changes.apply()
    assert (tmp_path / "outside/b.txt").read_text() == "b\n"


def test_conflicts_name_their_file_and_members(folder):
    _, changes = run(
        folder,
        "parallel",
        worker("x", r"echo x > a.txt; printf 'x\0' > image"),
        worker("y", "echo y > a.txt; rm src/b.txt"),
        worker("z", r"echo z > src/b.txt; printf 'z\0' > image"),
    )
    assert changes.conflicts == [
        Conflict("a.txt", ("x", "y")),
        Conflict("image", ("x", "z")),
        Conflict("src/b.txt", ("y", "z")),
    ]
    before = contents(folder)
    with pytest.raises(WorkspaceError, match=r"a\.txt \(x, y\), image \(x, z\)"):
        changes.apply()
    with pytest.raises(WorkspaceError, match="Did you mean 'x'"):
        changes.apply("xx")
    assert contents(folder) == before

    changes.apply(markers=True)

    assert "\nx\n=======\ny\n>>>>>>> y@" in (folder / "a.txt").read_text()
    assert not changes.is_merged()


def test_one_members_work_can_be_chosen(folder):
    _, changes = run(folder, "parallel", worker("x", "echo x > c"), worker("y", "echo y > c"))
    assert changes.apply("y") == ["c"]
    assert (folder / "c").read_text() == "y\n"
    assert b"+x\n" in changes.diff("x")
    assert not changes.is_merged()


def test_each_file_says_how_it_changed_and_whether_it_is_applied(folder):
    changes = change(folder, r"echo 6 >> a.txt; rm src/b.txt; printf '\0' > image")
    assert changes.apply(paths=["src/"]) == ["src/b.txt"]
    assert changes.file_changes() == [
        FileChange("a.txt", "modified", 1, 0),
        FileChange("image", "added", None, None),
        FileChange("src/b.txt", "deleted", 0, 1, applied=True),
    ]
    assert changes.diff(paths=["a.txt"]).count(b"diff --git") == 1
    for paths in (["../a.txt"], [""], "a.txt"):
        with pytest.raises(WorkspaceError, match=r"changed nothing at|takes a list"):
            changes.apply(paths=paths)


def test_a_diff_applied_by_hand_counts_as_merged(repo):
    changes = change(repo, "echo c > c.txt")
    git(repo, "apply", feed=changes.diff())
    assert changes.is_merged()


def test_discarding_removes_only_the_runs_own_files(repo):
    before = contents(repo, skip=())
    changes = change(repo, "echo c > c.txt; ln -s ../../../../../src link")

    changes.discard()
    changes.discard()

    assert contents(repo, skip=()) == before
    with pytest.raises(WorkspaceError, match="cannot be seen from here"):
        changes.diff()


def test_the_output_stays_small(folder):
    changes = change(folder, "for n in $(seq 300); do echo $n > f$n; done")
    assert (len(changes.files), changes.file_count, len(changes.apply())) == (100, 300, 300)


def test_an_output_without_a_workspace():
    with pytest.raises(WorkspaceError, match="no workspace"):
        Changes.of({"status": "completed"})
