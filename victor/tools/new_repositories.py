"""Disables each `.git` that a confined command has made.

Its hooks and configuration would run unconfined at the next git command in that folder. After a
kill this file runs as a program of its own, so it imports only the standard library.
"""

import json
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

PACKAGES = (".venv", "venv", "node_modules")
UNSEARCHED = {*PACKAGES, ".git", ".victor", "__pycache__", "site-packages"}
_DISABLED = ".git-disabled"


def git_entries(entries: Iterable[Path]) -> dict[str, str]:
    """Each `.git` with the place that it leads to, since a link cannot be made read-only."""
    gits = (entry for entry in entries if entry.name == ".git")
    return {str(git): str(git.readlink() if git.is_symlink() else git) for git in gits}


def disable(entries: Iterable[Path], known: dict[str, str]) -> list[tuple[Path, Path]]:
    """Rename each `.git` among `entries` that is not as `known`. Returns its old and new path."""
    renamed = []
    for name, _ in sorted(git_entries(entries).items() - known.items()):
        entry = Path(name)
        target = entry.with_name(_DISABLED)
        while os.path.lexists(target):
            target = target.with_name(f"{target.name}~")
        renamed.append((entry, entry.rename(target)))
    return renamed


def _walk(top: str) -> Iterator[Path]:
    for folder, folders, files in os.walk(top):
        if ".git" in (*folders, *files):
            yield Path(folder, ".git")
        folders[:] = {*folders} - UNSEARCHED


if __name__ == "__main__":
    disable(_walk(sys.argv[1]), json.loads(sys.argv[2]))
