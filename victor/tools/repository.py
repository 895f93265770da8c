"""Reads a folder's git repository, without writing to it or running a program that it names."""

import os
import re
from collections.abc import Sequence
from functools import cached_property

from victor.runtime.assignment import Refusal
from victor.tools.folder import GUARDED, Folder
from victor.workspaces.git import Git, WorkspaceError

MOST_UNTRACKED = 200

_VARIABLES = {
    "GIT_OPTIONAL_LOCKS": "0",
    # A partial clone would fetch what it lacks, through a program that its config may name.
    "GIT_ALLOW_PROTOCOL": "",
}
_SETTINGS = {
    "diff.autoRefreshIndex": "false",
    "color.status": "false",
    "core.quotePath": "false",
    "status.relativePaths": "true",
}
# To look into a submodule, git would run there, under that repository's config.
_SUBMODULES = "--ignore-submodules=dirty"
_DIFF = ("--no-ext-diff", "--no-textconv", "--no-color", "--relative", "--submodule=short")
_HIDDEN = [f":(exclude,icase,glob)**/{name}{end}" for name in GUARDED for end in ("", "/**")]


class Repository:
    """Every method raises `Refusal` where git fails, or the folder is in no repository."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def status(self) -> list[str]:
        """The branch, and then a line for each file that differs from the last commit."""
        options = "--short", "--branch", "--untracked-files=normal", _SUBMODULES
        return self._run("status", *options, "--", ".").splitlines()

    def diff(self, revision: str, path: str, *, staged: bool) -> str:
        commits, paths = self._commits(revision or "HEAD"), [self._pathspec(path), *_HIDDEN]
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
        if not (commits := self._commits(revision or "HEAD")):
            return ""
        options = "--no-show-signature", "--no-color", "--no-patch", "--format=%h %as %an: %s"
        is_whole = self._folder.locate(path) == self._folder.top
        paths = [] if is_whole else [self._pathspec(path)]
        return self._run("log", *options, f"--max-count={count}", *commits, "--", *paths)

    def last_commit(self) -> str:
        options = "--no-show-signature", "--no-color", "--format=%h %s", "--ignore-missing"
        return self._run("log", "-1", *options, "HEAD", "--").strip()

    def _commits(self, revision: str) -> list[str]:
        """Only commits pass, since a tree or a blob would get around the guards on paths.

        There are none before the first commit.
        """
        parts = re.split(r"(\.\.\.?)", revision, maxsplit=1)
        for place in range(0, len(parts), 2):
            name = parts[place] or "HEAD"
            options = "--quiet", "--verify", "--end-of-options", f"{name}^{{commit}}"
            is_name = name.isprintable() and ":" not in name
            parts[place] = self._git.text("rev-parse", *options, may_fail=True) if is_name else ""
            if not parts[place] and revision != "HEAD":
                raise Refusal(f"{name!r} is not a commit. Give a branch, a tag, a hash or HEAD~1.")
        return [*filter(None, ["".join(parts)])]

    def _pathspec(self, path: str) -> str:
        return f":(literal){self._folder.name(self._folder.locate(path))}"

    def _run(self, *args: str) -> str:
        try:
            return self._git.run(*args).decode(errors="replace")
        except WorkspaceError as error:
            raise Refusal(str(error)) from error

    @cached_property
    def _git(self) -> Git:
        root, top = self._folder.root, self._folder.top
        if top is None:
            raise Refusal("The workspace is not in a git repository.")
        # The config could otherwise name any folder as the work tree.
        variables = {"GIT_WORK_TREE": str(top), "GIT_CEILING_DIRECTORIES": str(top.parent)}
        variables |= _VARIABLES
        try:
            keys = Git(root, variables).names("config", "-z", "--name-only", "--list")
        except WorkspaceError as error:
            raise Refusal(str(error)) from error
        settings = _SETTINGS | {key: "" for key in keys if key.startswith("filter.")}
        for number, (key, value) in enumerate(settings.items()):
            variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        return Git(root, variables | {"GIT_CONFIG_COUNT": str(len(settings))})


def first_lines(lines: Sequence[str], most: int) -> str:
    rest = [f"[And {len(lines) - most:,} more.]"] if len(lines) > most else []
    return "\n".join([*lines[:most], *rest])
