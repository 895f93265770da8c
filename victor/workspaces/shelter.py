"""Keeps `git clean -x` and `git stash --all` away from Victor's folder in a project."""

import os
from contextlib import suppress
from pathlib import Path

from victor.workspaces.git import Git, WorkspaceError
from victor.workspaces.history import git_path


def shelter(folder: Path) -> None:
    """Git leaves a nested repository alone, so `folder` is made to look like an empty one.

    That one lies inside the user's, and so lasts only as long as the rule that hides `folder`.
    Nothing is done outside a repository, or in one that cannot be written to.
    """
    with suppress(WorkspaceError, OSError):
        user = Git(folder.parent)
        exclude, empty = git_path(user, "info/exclude"), git_path(user, "victor")
        rule = f"{folder.name}/".encode()
        exclude.parent.mkdir(exist_ok=True)
        if not exclude.exists() or rule not in exclude.read_bytes().splitlines():
            with exclude.open("ab") as file:
                file.write(b"\n" + rule + b"\n")
        for name in ("objects", "refs"):
            (empty / name).mkdir(parents=True, exist_ok=True)
        (empty / "HEAD").write_text("ref: refs/heads/none\n")
        link = os.path.relpath(empty.resolve(), folder.resolve())
        (folder / ".git").write_bytes(os.fsencode(f"gitdir: {link}\n"))


def is_sheltered(folder: Path) -> bool:
    return (folder / ".git").is_file()
