"""A folder in which one assignment at a time works."""

import os
import shutil
import threading
from pathlib import Path

from victor.workspaces.git import Git
from victor.workspaces.site import Site
from victor.workspaces.snapshots import Index

# `git worktree add` reads the other worktrees, and fails on one that is half made.
_adding = threading.Lock()


class Folder:
    """A `claim` names an assignment and the snapshot last laid out for it.

    It is written once the files are in place, so a folder that lacks it is laid out again and
    one that has it is never reset.
    """

    def __init__(self, site: Site, name: str) -> None:
        self.path = Path(site.home, "folders", name)
        self.workspace = self.path / site.subfolder
        self._site = site
        self._claim = Path(site.home, "claims", name)
        self._index_file = self._claim.with_suffix(".index")
        self.index = Index(site.snapshots, self.path, self._index_file)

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
        if not in_use:
            self.index.record(self.index.differing())
        self.index.git.run("read-tree", "-m" if in_use else "--reset", "-u", commit)
        if not in_use:
            # What the last assignment ignored must not pass for the work of this one.
            self.index.git.run("clean", "-ffdq")
        self.workspace.mkdir(parents=True, exist_ok=True)
        with self._claim.open("wb") as file:
            file.write(claim.encode())
            file.flush()
            os.fsync(file.fileno())

    def _is_made(self) -> bool:
        return self._claim.is_file() and self.path.is_dir()

    def _make(self) -> None:
        self._claim.parent.mkdir(exist_ok=True)
        self._claim.unlink(missing_ok=True)
        self._index_file.unlink(missing_ok=True)
        shutil.rmtree(self.path, ignore_errors=True)
        self.path.mkdir(parents=True)
        site, git = self._site, Git(self.path)
        if site.head:
            history = Git(self.path.parent, {"GIT_DIR": str(site.history)})
            with _adding:
                history.run(
                    "worktree", "add", "-ff", "--detach", "--no-checkout", self.path, site.head
                )
            git.run("read-tree", "HEAD")
        elif git.text("rev-parse", "--git-dir", may_fail=True):
            # A member's git commands would otherwise find the repository around this folder.
            git.run("init", "--template=")
