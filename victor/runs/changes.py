"""Applies, discards and lists what runs did to their isolated workspaces."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from victor.errors import ConfigurationError, RunBusyError
from victor.runs.job import RunRef
from victor.runs.project import project_of
from victor.runs.reader import RunReader
from victor.storage.runs import RunSummary
from victor.workspaces import Changes, UnsafeApplyError, WorkspaceError, is_out_of_reach
from victor.workspaces.delivery import is_unapplied
from victor.workspaces.notes import report_discarded, reported_layouts


async def require_changes(runs: RunReader, run: RunRef) -> Changes:
    """Like `runs.changes`, but raises `ConfigurationError` where there is no workspace."""
    if changes := await runs.changes(run):
        return changes
    raise ConfigurationError(
        f"Run {run.id} has no isolated workspaces here. Its team worked in your own folder, "
        "or its files were discarded or are on another machine."
    )


async def apply_changes(
    runs: RunReader,
    run: RunRef,
    *,
    paths: Sequence[str] = (),
    member: str | None = None,
    markers: bool = False,
    force: bool = False,
) -> list[str]:
    """`Changes.apply`, for the project of the current folder. Returns the paths written.

    Raises:
        UnsafeApplyError: Only `force` is lacking, as for a run that is live or did not succeed.
        WorkspaceError: The run belongs to another project, or its changes do not fit.
    """
    found, job = await runs.get(run), await runs.stored_job(run)
    changes = await require_changes(runs, run)
    here, origin = Path.cwd(), changes.layout.origin
    projects = [project_of(x) for x in (origin, Path(job.folder) if job else origin) if x.is_dir()]
    if not here.is_relative_to(changes.layout.top) and project_of(here) not in projects:
        raise WorkspaceError(
            f"Nothing was applied, because run {run.id} changes {origin}, and this is {here}. "
            "Apply it there, or take its diff."
        )
    if not changes.accepted and not force:
        how = {"not_accepted": "its work was not accepted", "no_consensus": "it found no consensus"}
        why = how.get(found.ending or "", f"it is {found.state}")
        raise UnsafeApplyError(f"Nothing of run {run.id} was applied, because {why}.")
    return await asyncio.to_thread(changes.apply, member, paths=paths, markers=markers, force=force)


async def discard_changes(runs: RunReader, run: RunRef) -> None:
    """Delete a run's workspaces, or give them up if they are on another machine.

    Raises `RunBusyError` if it is live, paused or waiting.
    """
    found = await runs.get(run)
    if not found.final and found.state not in ("cancelled", "failed"):
        raise RunBusyError(f"Run {found.id} is {found.state} and needs its files. Cancel it first.")
    journal = await runs.journal(run)
    if not await asyncio.to_thread(is_out_of_reach, journal):
        await asyncio.to_thread((await require_changes(runs, run)).discard)
    await report_discarded(journal)


async def unapplied(runs: RunReader, summaries: Sequence[RunSummary]) -> set[str]:
    """The ids of those runs that left changes here which were neither applied nor discarded."""
    idle = [run for run in summaries if not run.is_live]
    each = await asyncio.gather(*(reported_layouts(runs.pages(x.thread), x.id) for x in idle))
    return {x.id for x, layouts in zip(idle, each, strict=True) if any(map(is_unapplied, layouts))}
