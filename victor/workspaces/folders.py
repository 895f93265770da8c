"""A folder in which one assignment at a time works."""

import filecmp
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from victor.workspaces.git import Git
from victor.workspaces.history import COMMITTED
from victor.workspaces.imports import link_node_packages, python_path
from victor.workspaces.layout import CACHES, WorkspaceLayout
from victor.workspaces.snapshots import Index, sizes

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
        self.project = layout.origin
        self.head = COMMITTED if layout.head and layout.checkout else layout.head
        """What git calls the user's own commit here, if there is one."""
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

    def borrowed(self) -> list[Path]:
        """The folders outside this one that a member's git has to read."""
        layout = self._layout
        history = layout.history
        return [history.path / "objects", layout.snapshots.path / "objects"] if history else []

    def describe(self) -> str:
        """What a member needs to know of its copy. It stays the same throughout a run."""
        layout = self._layout
        text = f"You work in a copy of {self.project}. The user reviews and applies your changes."
        if layout.checkout and layout.head:
            text += (
                " Here HEAD includes what the user had not committed. A diff against HEAD shows the"
                f" team's changes, and one against `{COMMITTED}` shows the user's as well."
            )
        if layout.start:
            text += (
                " The copy has the changes of the last turn, which the user has not applied yet."
                " They may hold conflict markers, for whoever edits those files to resolve."
            )
        return text

    def replaced(self, old: str, new: str, earlier: Iterable[str]) -> tuple[str, ...]:
        """The files of `new` in which a command has undone what the user had not committed.

        `earlier` is the answer for `old`, the snapshot before it. An edit of the user's lines is
        ordinary work, and so is whatever a file tool writes.
        """
        layout, snapshots, found = self._layout, self._layout.snapshots, set(earlier)
        if layout.checkout not in ("", layout.head) and (history := layout.history):
            written = snapshots.entries(old, new)
            paths = written.keys() - self._kept_names()
            if paths and layout.head:
                paths &= set(snapshots.changed(layout.head, layout.base))
            if paths:
                found |= history.replaced(self.path, layout.base, {x: written[x] for x in paths})
        return tuple(sorted(found & set(snapshots.changed(layout.base, new)))) if found else ()

    def capture(self, parent: str, member: str) -> str:
        return self._index.capture(parent, member, self._kept_names())

    def peek(self, parent: str, member: str) -> str:
        """Like `capture`, for a folder that a live run may be using."""
        with self._layout.snapshots.scratch_index(self.path, self._index_file) as index:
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
        if is_new := not self._is_made():
            self._make()
        self.unlock()
        if in_use or is_new:
            self._index.git.run("read-tree", "-m", "-u", commit)
        else:
            self._reset(commit)
        if is_new and (history := self._layout.history):
            history.lend(self.path, self._index_file)
        link_node_packages(Path(self._layout.top), self.path)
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

    def _kept_names(self) -> list[str]:
        return os.fsdecode(self._kept.read_bytes()).split("\0")[:-1] if self._kept.exists() else []

    def _is_made(self) -> bool:
        return self._claim.is_file() and self.path.is_dir()

    def _make(self) -> None:
        self._claim.parent.mkdir(exist_ok=True)
        self._claim.unlink(missing_ok=True)
        self._index_file.unlink(missing_ok=True)
        self._kept.unlink(missing_ok=True)
        shutil.rmtree(self.path, ignore_errors=True)
        self.path.mkdir(parents=True)
        if not self._layout.history and Git(self.path).text(
            "rev-parse", "--git-dir", may_fail=True
        ):
            # A member's git commands would otherwise find the repository around this folder.
            Git(self.path).run("init", "--template=")


def leftovers(layout: WorkspaceLayout) -> Iterator[Path]:
    """What a run's folders hold that is in no snapshot, and would be lost with them."""
    for path in sorted(Path(layout.home).glob("folders/*/")):
        yield from Folder(layout, path.name).leftovers()


def _is_same(one: Path, other: Path) -> bool:
    return one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False)
