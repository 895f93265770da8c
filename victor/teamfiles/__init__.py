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
    """Load a team. This runs the Python files that are named, but needs no key or network.

    Args:
        reference: The path of a team file, or `file.py:object`.
        model: A `"provider:model"` in place of the model of every model member.

    Raises:
        TeamFileError: The team has mistakes. All that were found are in the one error.
    """
    from victor.teamfiles.loader import Loader

    return Loader(model).load(reference)
