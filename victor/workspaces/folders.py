"""A folder in which one assignment at a time works."""

import filecmp
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from victor.workspaces.git import Git
from victor.workspaces.imports import link_node_packages, python_path
from victor.workspaces.layout import CACHES, WorkspaceLayout
from victor.workspaces.snapshots import Index, sizes

# `git worktree add` reads the other worktrees, and fails on one that is half made.
_adding = threading.Lock()

_REMADE = (*CACHES, "*.egg-info/", "*.tsbuildinfo", ".coverage", ".hypothesis/", ".eslintcache")
_MARKS_OF_CACHES = ("CACHEDIR.TAG", "pyvenv.cfg")


class Folder:
    """A `claim` names an assignment and the snapshot last laid out for it.

    It is written once the files are in place, so a folder that lacks it is laid out again and
    one that has it is never reset.
    """

    def __init__(self, layout: WorkspaceLayout, name: str) -> None:
        self.path = Path(layout.home, "folders", name)
        self.workspace = self.path / layout.subfolder
        self._layout = layout
        self._claim = Path(layout.home, "claims", name)
        self._index_file = self._claim.with_suffix(".index")
        self._kept = self._claim.with_suffix(".kept")
        self._index = Index(layout.snapshots, self.path, self._index_file)

    def keep(self, file: Path) -> None:
        """A file that a member writes by name is its work, even where git ignores it."""
        with self._kept.open("ab") as names:
            names.write(os.fsencode(file.relative_to(self.path.resolve())) + b"\0")

    def environment(self) -> dict[str, str]:
        """The variables with which a command runs this folder's code and not the user's."""
        return python_path(Path(self._layout.top), self.path)

    def capture(self, parent: str, member: str) -> str:
        return self._index.capture(parent, member, self._kept_names())

    def peek(self, parent: str, member: str) -> str:
        """Like `capture`, for a folder that a live run may be using."""
        with self._layout.snapshots.scratch_index(self.path, parent) as index:
            return index.capture(parent, member, self._kept_names())

    def leftovers(self) -> Iterator[Path]:
        """The ignored files that are neither a cache nor in the user's folder as well."""
        options = (f"--exclude={pattern}" for pattern in _REMADE)
        names = set(self._index.git.names("ls-files", "-z", "--others", *options))
        if names and self._is_made():
            names -= {*self._index.differing(), *self._kept_names()}
        caches = {path.parent for path in map(Path, names) if path.name in _MARKS_OF_CACHES}
        users = sizes(top := Path(self._layout.top), names)
        for name in sorted(names):
            file = self.path / name
            if caches.isdisjoint(Path(name).parents) and not (
                name in users and _is_same(file, top / name)
            ):
                yield file

    def holds(self, claim: str) -> bool:
        return self._is_made() and self._claim.read_bytes() == claim.encode()

    def unlock(self) -> None:
        """Clear what a git that was killed with its run has left."""
        self._claim.with_suffix(".index.lock").unlink(missing_ok=True)

    def lay_out(self, commit: str, claim: str, *, in_use: bool = False) -> None:
        """Make the files those of `commit`. Ignored files stay, since builds are slow to redo."""
        if not self._is_made():
            self._make()
        self.unlock()
        if in_use:
            self._index.git.run("read-tree", "-m", "-u", commit)
        else:
            self._reset(commit)
        self.workspace.mkdir(parents=True, exist_ok=True)
        with self._claim.open("wb") as file:
            file.write(claim.encode())
            file.flush()
            os.fsync(file.fileno())

    def _reset(self, commit: str) -> None:
        self._index.record(self._index.differing())
        self._index.git.run("read-tree", "--reset", "-u", commit)
        self._kept.unlink(missing_ok=True)
        # What only the last assignment ignored must not pass for the work of this one.
        if strays := sizes(self.path, self._index.differing()):
            aside = tempfile.mkdtemp(prefix=f"{self.path.name}~", dir=self.path.parent)
            for name in strays:
                Path(aside, name).parent.mkdir(parents=True, exist_ok=True)
                (self.path / name).rename(Path(aside, name))
        self._index.git.run("clean", "-ffdq", *self._layout.snapshots.overriding())
        link_node_packages(Path(self._layout.top), self.path)

    def _kept_names(self) -> list[str]:
        return os.fsdecode(self._kept.read_bytes()).split("\0")[:-1] if self._kept.exists() else []

    def _is_made(self) -> bool:
        return self._claim.is_file() and self.path.is_dir()

    def _make(self) -> None:
        self._claim.parent.mkdir(exist_ok=True)
        self._claim.unlink(missing_ok=True)
        self._index_file.unlink(missing_ok=True)
        shutil.rmtree(self.path, ignore_errors=True)
        self.path.mkdir(parents=True)
        layout, git = self._layout, Git(self.path)
        if layout.head:
            history = Git(self.path.parent, {"GIT_DIR": str(layout.history)})
            with _adding:
                history.run(
                    "worktree", "add", "-ff", "--detach", "--no-checkout", self.path, layout.head
                )
            git.run("read-tree", "HEAD")
        elif git.text("rev-parse", "--git-dir", may_fail=True):
            # A member's git commands would otherwise find the repository around this folder.
            git.run("init", "--template=")


def leftovers(layout: WorkspaceLayout) -> Iterator[Path]:
    """What a run's folders hold that is in no snapshot, and would be lost with them."""
    for path in sorted(Path(layout.home).glob("folders/*/")):
        yield from Folder(layout, path.name).leftovers()


def _is_same(one: Path, other: Path) -> bool:
    return one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False)
