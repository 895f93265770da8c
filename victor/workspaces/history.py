"""The user's history as members' git commands see it. The user's repository is only read."""

import os
import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from victor.workspaces.git import Git, terminated
from victor.workspaces.snapshots import Entries, Snapshots

COMMITTED = "committed"
"""In a member's repository, the name of the user's last commit as it was checked out."""


class History:
    """A run's own copy of the user's commits, which no amend or `git gc` of theirs can break."""

    def __init__(self, path: Path, snapshots: Snapshots) -> None:
        self.path = path
        self.git = Snapshots(path).git
        self._snapshots = snapshots

    def copy_objects(self, user: Git) -> None:
        """`git clone` would keep a remote to push to, and fails on a shallow, blobless clone."""
        self.git.run("init", "--bare", "--template=", f"--object-format={object_format(user)}")
        counts = user.text("-c", "core.quotePath=false", "count-objects", "-v").splitlines()
        borrowed = [x.removeprefix("alternate: ") for x in counts if x.startswith("alternate: ")]
        unshared = shutil.ignore_patterns("info", "tmp_*", ".tmp-*", "multi-pack-index*")
        for objects in (git_path(user, "objects"), *map(Path, borrowed)):
            target = self.path / "objects"
            shutil.copytree(objects, target, False, unshared, link_or_copy, dirs_exist_ok=True)
        if (shallow := git_path(user, "shallow")).is_file():
            shutil.copy(shallow, self.path)
        borrow(self._snapshots.path, self.path)

    def check_out(self, user: Git | None, head: str, base: str) -> str:
        """Commit the files of `base` on top of `head`, and move the user's branch there.

        What the user has not committed is then what a reset, stash or clean goes back to.
        """
        snapshots, refs, branch = self._snapshots, {}, ""
        if user and head:
            listed = user.text("for-each-ref", "--format=%(refname) %(objectname)")
            refs = dict(line.split(" ") for line in listed.split("\n") if line)
            refs.pop("refs/stash", None)
            branch = user.text("symbolic-ref", "-q", "HEAD", may_fail=True)
            tip = head
            if differing := snapshots.entries(base, head):
                tree = snapshots.graft(base, self._as_committed(user, head, differing))
                tip = snapshots.extend(head, tree, "Files as checked out")
            refs[f"refs/{COMMITTED}"] = tip
            tip = snapshots.extend(tip, f"{base}^{{tree}}", "Uncommitted changes")
        else:
            self.git.run("init", "--bare", "--template=")
            branch, tip = "refs/heads/main", base
        refs |= {branch: tip} if branch else {}
        packed = terminated((f"{commit} {name}" for name, commit in refs.items()), "\n")
        (self.path / "packed-refs").write_bytes(os.fsencode(packed))
        (self.path / "HEAD").write_bytes(os.fsencode(f"ref: {branch}\n" if branch else f"{tip}\n"))
        return tip

    def lend(self, folder: Path, index: Path) -> None:
        """Give `folder` a repository of its own. `index` spares git a reading of every file."""
        own = folder / ".git"
        shutil.copytree(self.path, own, ignore=_shared)
        shutil.copytree(self._snapshots.path / "info", own / "info", dirs_exist_ok=True)
        (own / "hooks").mkdir(exist_ok=True)
        shutil.copy2(index, own / "index")
        borrow(own, self.path, self._snapshots.path)
        git = self._snapshots.git_in(folder, GIT_DIR=str(own))
        git.run("config", "core.bare", "false")
        # A run of format 1 borrows the user's commit, which they may have pruned since.
        git.run("read-tree", "--reset", "HEAD", may_fail=True)

    def replaced(self, folder: Path, base: str, written: Entries) -> set[str]:
        """Those of the files just `written` that git removed, or that come from the history.

        Of the member's repository only the index is read, so none of its settings takes effect.
        """
        git = self._snapshots.git_in(folder, GIT_INDEX_FILE=str(folder / ".git" / "index"))
        raw = git.names("diff-index", "--cached", "-z", base, may_fail=True)
        entries = zip(raw[1::2], (line.split()[3] for line in raw[::2]), strict=True)
        staged = [(path, blob) for path, blob in entries if path in written]
        versions = [*staged, *((path, blob) for path, (_, blob) in written.items())]
        asked = terminated((blob for _, blob in versions), "\n")
        known = set(
            self.git.text("cat-file", "--batch-check=%(objectname)", feed=asked).split("\n")
        )
        removed = {path for path, blob in staged if not int(blob, 16)}
        return removed | {path for path, blob in versions if blob in known}

    def _as_committed(self, user: Git, head: str, differing: Entries) -> Entries:
        """The entries of `head` that the user has changed, with their line endings.

        Any other difference is the work of a filter, a line-ending rule or a sparse checkout.
        """
        user = user.without_filters()
        changed = _uncommitted(user)
        entries = {path: entry for path, entry in differing.items() if path in changed}
        for path, (mode, _) in entries.items():
            file = user.folder / path
            if mode.startswith("100") and file.is_file() and b"\r\n" in file.read_bytes():
                converted = user.run("cat-file", "--filters", f"{head}:{path}", may_fail=True)
                blob = self._snapshots.git.text("hash-object", "-w", "--stdin", feed=converted)
                entries[path] = mode, blob
        return entries


def _uncommitted(user: Git) -> set[str]:
    """With its filter off, a file can be judged only by its size and time.

    Git distrusts those for a file as new as the index, so a newer copy of the index is used too.
    """

    def status(git: Git, paths: str) -> set[str]:
        options = "--porcelain", "-z", "--no-renames", "-uall", "--ignore-submodules", paths
        return {line[3:] for line in git.names("--no-optional-locks", "status", *options)}

    if not user.options or not (index := git_path(user, "index")).is_file():
        return status(user, ".")
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copy(index, scratch)
        os.utime(copy, (later := time.time() + 2, later))
        trusting = replace(user, variables={**user.variables, "GIT_INDEX_FILE": copy})
        return status(user, ":(attr:!filter)") | status(trusting, ".")


def object_format(user: Git) -> str:
    return user.text("rev-parse", "--show-object-format")


def git_path(user: Git, name: str) -> Path:
    return user.folder / user.text("rev-parse", "--git-path", name)


def borrow(repository: Path, *lenders: Path) -> None:
    """The paths are relative, so that a project can be copied or moved with its runs."""
    objects = repository / "objects"
    (objects / "info").mkdir(parents=True, exist_ok=True)
    paths = (os.path.relpath(lender / "objects", objects) for lender in lenders)
    (objects / "info" / "alternates").write_text(terminated(paths, "\n"))


def link_or_copy(source: str, target: str) -> None:
    """Git never changes an object's file, so a hard link is as good as a copy."""
    try:
        os.link(source, target)
    except FileExistsError:
        pass
    except OSError:
        shutil.copy2(source, target)


def _shared(folder: str, names: list[str]) -> list[str]:
    return ["objects", "worktrees"] if "config" in names and "HEAD" in names else []
