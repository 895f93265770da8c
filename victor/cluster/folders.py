"""Keeps a run that has changed its worker's own folder from going on in another.

A team with isolated workspaces needs none of this: those check for themselves.
"""

import asyncio
import secrets
import socket
from pathlib import Path

import msgspec
from filelock import FileLock

from victor.journal.journal import Journal
from victor.journal.pages import Pages, numbered, page_name
from victor.journal.plain import encode
from victor.journal.records import Data
from victor.runs.forks import CHANGING, last_change
from victor.runs.project import own_folder
from victor.teams.unified_coordinator import UnifiedTeamCoordinator


class _WorkerFolder(Data, frozen=True):
    id: str
    """Kept in the folder, so that it is the same wherever the folder is mounted."""
    place: str


async def missing_files(
    team: UnifiedTeamCoordinator, pages: Pages, run: str, folder: Path
) -> str | None:
    """Why the run cannot go on in `folder`. If it can, that is from now on its site."""
    tools = (tool for member in team.everyone.values() for tool in member.tools)
    if team.workspace or not any(getattr(tool, "name", "") in CHANGING for tool in tools):
        return None
    page, here = page_name("site", run), await asyncio.to_thread(_site, folder)
    sites = [
        msgspec.json.decode(data, type=_WorkerFolder) for data in (await pages.read(page)).values()
    ]
    if sites and sites[-1].id == here.id:
        return None
    journal = Journal(pages, run)
    await journal.refresh()
    if sites and last_change(journal):
        return (
            f"it has changed files in {sites[-1].place}, and this worker has {here.place}. "
            "Resume it when a worker has that folder, or a copy with its .victor folder."
        )
    await pages.put(page, numbered(len(sites) + 1), encode(here))
    return None


def _site(folder: Path) -> _WorkerFolder:
    file = own_folder(folder) / "folder-id"
    with FileLock(file.with_suffix(".lock")):
        if not file.exists():
            file.write_text(secrets.token_hex(8))
        return _WorkerFolder(file.read_text(), f"{folder} on {socket.gethostname()}")
