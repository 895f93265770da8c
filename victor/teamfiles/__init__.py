"""Teams described in files. Only `load_team` imports LangGraph, so that commands start quickly."""

from __future__ import annotations

from typing import TYPE_CHECKING

from victor.teamfiles.discovery import TeamFile, find_team_files
from victor.teamfiles.problems import Problem, TeamFileError
from victor.teamfiles.starters import TEMPLATES, write_template

if TYPE_CHECKING:
    from victor.teams.unified_coordinator import UnifiedTeamCoordinator

__all__ = [
    "TEMPLATES",
    "Problem",
    "TeamFile",
    "TeamFileError",
    "find_team_files",
    "load_team",
    "write_template",
]


def load_team(reference: str, *, model: str | None = None) -> UnifiedTeamCoordinator:
    """The team in `team.yaml` or at `file.py:object`, with `model` in place of every model.

    This runs the Python files that are named, but needs no key and contacts nobody. It raises
    `TeamFileError` with every mistake that it finds.
    """
    from victor.teamfiles.loader import Loader

    return Loader(model).load(reference)
