"""The unit of work: a claimed run, up to its next pause."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec
from langgraph.runtime import RunControl
from msgspec.structs import replace

from victor.cluster.database import Database
from victor.cluster.folders import missing_files
from victor.cluster.lease import Lease, release
from victor.cluster.pages import PostgresPages
from victor.cluster.saver import FencedSaver, strict_serde
from victor.cluster.tokens import Sender
from victor.errors import ConfigurationError, RunBusyError, VictorError
from victor.journal.journal import Journal
from victor.journal.pages import Pages
from victor.journal.records import Ending, RunEnded
from victor.runs.job import Job, read_job, write_job
from victor.runs.launch import events
from victor.runs.loading import adapt
from victor.teamfiles.equipment import require_model_name, with_model
from victor.teams.unified_coordinator import UnifiedTeamCoordinator
from victor.text import describe

MOST_DEATHS = 3


@dataclass(frozen=True)
class Units:
    """What the units of one worker share."""

    database: Database
    teams: Mapping[str, UnifiedTeamCoordinator]
    folder: Path
    sender: Sender
    control: RunControl

    async def perform(self, lease: Lease) -> None:
        """Returns with the run released, or raises `RunBusyError` if it was taken over."""
        pages = PostgresPages(self.database, lease.thread, lease)
        try:
            ending = await self._drive(lease, pages)
        except Exception as error:
            if isinstance(error, RunBusyError) and not lease.is_released:
                raise
            ending = "failed", str(error) if isinstance(error, VictorError) else describe(error)
        if lease.is_released:
            return
        if ending:
            await _end(pages, lease.run, *ending)
        else:
            await self.database.run(lease.fence(), release(lease.thread, lease.run, hand_on=True))

    async def _drive(self, lease: Lease, pages: Pages) -> tuple[Ending, str] | None:
        """The ending of a run whose team is not to start."""
        if lease.stop:
            return lease.stop, f"it was {lease.stop} on request."
        if lease.deaths >= MOST_DEATHS:
            return "failed", (
                f"{lease.deaths} workers in a row died or froze in it with no step finished, so "
                "it may be what kills them. Look at its last steps, then resume it."
            )
        if self.control.drain_requested:
            return None
        job = await read_job(pages, lease.run)
        if lease.proposal:
            job = msgspec.json.decode(lease.proposal, type=Job)
        if job is None:
            raise ConfigurationError(f"Run {lease.run} has no job.")
        team = self._team(lease.team, job)
        await team.prepare()
        if lease.proposal:
            await write_job(pages, job)
        if reason := await missing_files(team, pages, job.id, self.folder):
            return "paused", reason
        job = replace(job, folder=str(self.folder))
        saver = FencedSaver(self.database, lease, strict_serde(team))
        await self.sender.relay(events(team, saver, job, self.control))
        return None

    def _team(self, name: str, job: Job) -> UnifiedTeamCoordinator:
        team = self.teams[name]
        if job.model:
            model = require_model_name(job.model)
            team = team.map_members(lambda _, member: with_model(member, model))
        return adapt(team, job)


async def _end(pages: Pages, run: str, status: Ending, text: str) -> None:
    journal = Journal(pages, run)
    async with journal.entered():
        journal.append(RunEnded(status=status, text=text))
        await journal.flush()
