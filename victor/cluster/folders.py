"""Keeps a run that has changed its worker's own folder from going on in another.

A team with isolated workspaces needs none of this: those check for themselves.
"""

import asyncio
import secrets
import socket
from pathlib import Path

import msgspec
from filelock import FileLock
from msgspec.structs import replace

from victor.journal.journal import Journal
from victor.journal.pages import Pages, numbered, page_name
from victor.journal.plain import encode
from victor.journal.records import Data
from victor.postgres.database import Database
from victor.postgres.pages import PostgresPages
from victor.runs.forks import CHANGING, last_change
from victor.runs.job import Job
from victor.runs.project import own_folder
from victor.teams.unified_coordinator import UnifiedTeamCoordinator


class _WorkerFolder(Data, frozen=True):
    id: str
    """Kept in the folder, so that it is the same wherever the folder is mounted."""
    place: str
    inherited: bool = False
    """A run that this one follows up or was forked from has changed it."""


async def missing_files(
    team: UnifiedTeamCoordinator, database: Database, pages: Pages, job: Job, folder: Path
) -> str | None:
    """Why the run cannot go on in `folder`. If it can, that is from now on its site."""
    tools = (tool for member in team.everyone.values() for tool in member.tools)
    if team.workspace or not any(getattr(tool, "name", "") in CHANGING for tool in tools):
        return None
    here, sites = await asyncio.to_thread(_site, folder), await _sites(pages, job.id)
    if sites and sites[-1].id == here.id:
        return None
    if not sites and job.forked_from:
        changed = await _site_of_source(database, job.forked_from[0])
    else:
        changed = await _changed_site(pages, job.id if sites else job.follows)
    if changed and changed.id != here.id:
        return (
            f"it builds on files that were changed in {changed.place}, and this worker has "
            f"{here.place}. Resume it when a worker has that folder, or a copy with its .victor "
            "folder."
        )
    site = encode(replace(here, inherited=bool(changed)))
    await pages.put(page_name("site", job.id), numbered(len(sites) + 1), site)
    return None


async def _sites(pages: Pages, run: str) -> list[_WorkerFolder]:
    stored = (await pages.read(page_name("site", run))).values()
    return [msgspec.json.decode(data, type=_WorkerFolder) for data in stored]


async def _changed_site(pages: Pages, run: str | None) -> _WorkerFolder | None:
    """The folder of `run`, if it or a run that it follows has changed files there."""
    if run is None or not (sites := await _sites(pages, run)):
        return None
    journal = Journal(pages, run)
    await journal.refresh()
    return sites[-1] if sites[-1].inherited or last_change(journal) else None


async def _site_of_source(database: Database, run: str) -> _WorkerFolder | None:
    """The source of a fork is on another thread, unless it has been deleted."""
    found = await database.run(("SELECT thread FROM victor_runs WHERE id = %s", [run]))
    return await _changed_site(PostgresPages(database, found[0][0]), run) if found else None


def _site(folder: Path) -> _WorkerFolder:
    file = own_folder(folder) / "folder-id"
    with FileLock(file.with_suffix(".lock")):
        if not file.exists():
            file.write_text(secrets.token_hex(8))
        return _WorkerFolder(file.read_text(), f"{folder} on {socket.gethostname()}")
