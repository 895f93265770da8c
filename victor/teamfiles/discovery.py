"""Finds the team files of a project, without running anything that they name."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from victor.teamfiles.problems import TeamFileError

SUFFIXES = (".yaml", ".yml")
_DEEPEST = 2
_MOST_FOLDERS = 2000
_FOREIGN = {"node_modules", "venv", "site-packages", "__pycache__"}


@dataclass(frozen=True)
class TeamFile:
    """A team file that was found, and has not been checked.

    Attributes:
        path: Where it is.
        name: The team's name, by default the file's.
        description: The team's description, or "".
    """

    path: Path
    name: str
    description: str


def find_team_files(folder: Path) -> list[TeamFile]:
    """Find the YAML files that have a `formation` and `members`, without running any code.

    Args:
        folder: Where to look, down to two folders below it. Hidden folders are skipped.

    Returns:
        The nearest first. A broken one is listed too, so that whoever picks it learns what is
        wrong.
    """
    found: list[TeamFile | None] = []
    places = [(folder, 0)]
    for place, depth in places:
        _, folders, files = next(os.walk(place), ("", [], []))
        found += [_peek(place / name) for name in sorted(files) if name.lower().endswith(SUFFIXES)]
        if depth < _DEEPEST:
            own = sorted(name for name in folders if name[0] != "." and name not in _FOREIGN)
            places += [(place / name, depth + 1) for name in own[: _MOST_FOLDERS - len(places)]]
    return [team for team in found if team]


def _peek(file: Path) -> TeamFile | None:
    from victor.teamfiles import document  # The YAML parser is slow to import.

    try:
        text = document.text_of(file)
    except TeamFileError:
        return None
    if not all(re.search(rf"^{key} *:", text, re.M) for key in ("formation", "members")):
        return None
    try:
        entries = document.read(file, []).children
    except TeamFileError:
        entries = {}
    said = {key: node.value for key, node in entries.items() if isinstance(node.value, str)}
    return TeamFile(file, said.get("name", file.stem), said.get("description", "").strip())
