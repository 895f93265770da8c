"""Reads a folder's git repository, without writing to it or running a program that it names."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from victor.runtime.assignment import Refusal
from victor.tools.folder import GUARDED, Folder
from victor.workspaces.git import Git, WorkspaceError

MOST_UNTRACKED = 200
SECONDS = 30.0

_SETTINGS = (
    *("-c", "diff.autoRefreshIndex=false", "-c", "color.status=false"),
    *("-c", "core.quotePath=false", "-c", "status.relativePaths=true"),
)
# To look into a submodule, git would run there, under that repository's config.
_SUBMODULES = "--ignore-submodules=dirty"
_DIFF = ("--no-ext-diff", "--no-textconv", "--no-color", "--relative", "--submodule=short")
_HIDDEN = [f":(exclude,icase,glob)**/{name}{end}" for name in GUARDED for end in ("", "/**")]


class Repository:
    """Every method raises `Refusal` where git fails, or the folder is in no repository."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._head = folder.copy.head if folder.copy else ""
        """In a copy, HEAD also holds what the user has not committed, and this does not."""

    def status(self) -> list[str]:
        """The branch, and then a line for each file that differs from the last commit."""
        options = "--short", "--branch", "--untracked-files=normal", _SUBMODULES
        branch, *changes = self._run("status", *options, "--", ".").splitlines()
        if self._head:
            users = self._run("diff", *_DIFF, "--name-status", "--no-renames", self._head, "HEAD")
            changes[:0] = (" " + line.replace("\t", " ", 1) for line in users.splitlines())
        return [branch, *dict.fromkeys(changes)]

    def diff(self, revision: str, path: str, *, staged: bool) -> str:
        commits, paths = self._commits(revision), [self._pathspec(path), *_HIDDEN]
        if not commits:
            commits = self._run("hash-object", "-t", "tree", os.devnull).split()
        options = [*_DIFF, _SUBMODULES, "--stat=160", "--patch", *["--cached"] * staged]
        patch = self._run("diff", *options, *commits, "--", *paths)
        if staged or ".." in revision:
            return patch
        listed = self._run("ls-files", "--others", "--exclude-standard", "--", *paths)
        if untracked := first_lines(listed.splitlines(), MOST_UNTRACKED):
            return f"[Untracked, so not in the diff. Read these whole.]\n{untracked}\n\n{patch}"
        return patch

    def log(self, revision: str, path: str, count: int) -> str:
        if not (commits := self._commits(revision)):
            return ""
        options = "--no-show-signature", "--no-color", "--no-patch", "--format=%h %as %an: %s"
        is_whole = self._folder.locate(path) == self._folder.top
        paths = [] if is_whole else [self._pathspec(path)]
        return self._run("log", *options, f"--max-count={count}", *commits, "--", *paths)

    def last_commit(self) -> str:
        options = "--no-show-signature", "--no-color", "--format=%h %s", "--ignore-missing"
        return self._run("log", "-1", *options, self._head or "HEAD", "--").strip()

    def _commits(self, revision: str) -> list[str]:
        """Only commits pass, since a tree or a blob would get around the guards on paths.

        There are none before the first commit.
        """
        parts = re.split(r"(\.\.\.?)", revision or self._head or "HEAD", maxsplit=1)
        for place in range(0, len(parts), 2):
            name = parts[place] or "HEAD"
            options = "--quiet", "--verify", "--end-of-options", f"{name}^{{commit}}"
            is_name = name.isprintable() and ":" not in name
            parts[place] = (
                self._run("rev-parse", *options, may_fail=True).strip() if is_name else ""
            )
            if not parts[place] and revision not in ("", "HEAD"):
                raise Refusal(f"{name!r} is not a commit. Give a branch, a tag, a hash or HEAD~1.")
        return [*filter(None, ["".join(parts)])]

    def _pathspec(self, path: str) -> str:
        return f":(literal){self._folder.name(self._folder.locate(path))}"

    def _run(self, *args: str, may_fail: bool = False) -> str:
        try:
            return self._git.run(*args, may_fail=may_fail).decode(errors="replace")
        except WorkspaceError as error:
            raise Refusal(str(error)) from error

    @cached_property
    def _git(self) -> Git:
        root, top = self._folder.root, self._folder.top
        if top is None:
            raise Refusal("The workspace is not in a git repository.")
        variables = {
            "GIT_OPTIONAL_LOCKS": "0",
            # The config could otherwise name any folder as the work tree.
            "GIT_WORK_TREE": str(top),
            "GIT_CEILING_DIRECTORIES": str(top.parent),
        }
        git = Git(root, variables, seconds=SECONDS).without_filters()
        return replace(git, options=(*git.options, *_SETTINGS))


def first_lines(lines: Sequence[str], most: int) -> str:
    rest = [f"[And {len(lines) - most:,} more.]"] if len(lines) > most else []
    return "\n".join([*lines[:most], *rest])
