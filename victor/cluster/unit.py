"""The unit of work: a claimed run, up to its next pause."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel
from langgraph.runtime import RunControl
from msgspec.structs import replace

from victor.cluster.folders import missing_files
from victor.cluster.routing import put_aside, version_of
from victor.cluster.tokens import Sender
from victor.compat.postgres_saver import declared_classes
from victor.errors import ConfigurationError, RunBusyError, VictorError
from victor.journal.journal import Journal
from victor.journal.pages import Pages
from victor.journal.records import AnyRecord, Ending, Noted, RunEnded
from victor.postgres.checkpointer import PostgresCheckpointer
from victor.postgres.database import Database
from victor.postgres.lease import Lease, release
from victor.postgres.pages import PostgresPages
from victor.runs.job import Job, read_job, write_job
from victor.runs.launch import events
from victor.runs.loading import adapt
from victor.teamfiles.equipment import require_model_name, with_model
from victor.teams.changes import contradictions
from victor.teams.unified_coordinator import UnifiedTeamCoordinator
from victor.text import describe

MOST_DEATHS = 3

_log = logging.getLogger(__name__)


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
            await _record(pages, lease.run, RunEnded(status=ending[0], text=ending[1]))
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
        if await self._declined(lease, pages):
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
        if reason := await missing_files(team, self.database, pages, job, self.folder):
            return "paused", reason
        job = replace(job, folder=str(self.folder))
        saver = PostgresCheckpointer(self.database, serde=strict_serde(team)).under(lease)
        await self.sender.relay(events(team, saver, job, self.control))
        return None

    async def _declined(self, lease: Lease, pages: Pages) -> bool:
        """Leave the run to other workers if the team here cannot continue it."""
        team, journal = self.teams[lease.team], Journal(pages, lease.run)
        await journal.refresh()
        if not (changes := contradictions(journal, team)):
            return False
        text = (
            f"A worker cannot continue it, since {'; '.join(changes)}. It waits for a worker with "
            f"the team as it was. To give it up: victor abandon {lease.run}"
        )
        await _record(pages, lease.run, Noted(event="declined", value={"text": text}))
        await self.database.run(*put_aside(lease, version_of(lease.team, team)))
        lease.is_released = True
        _log.warning("Run %s is left to other workers: %s.", lease.run, "; ".join(changes))
        return True

    def _team(self, name: str, job: Job) -> UnifiedTeamCoordinator:
        team = self.teams[name]
        if job.model:
            model = require_model_name(job.model)
            team = team.map_members(lambda _, member: with_model(member, model))
        return adapt(team, job)


def strict_serde(team: UnifiedTeamCoordinator) -> JsonPlusSerializer:
    """Reads back the classes that graph members declare in their state, and imports no other."""
    agents = [m.agent for m in team.everyone.values() if isinstance(m.agent, Pregel)]
    inner = [graph for agent in agents for _, graph in agent.get_subgraphs(recurse=True)]
    classes: set[tuple[str, ...]] = set()
    for graph in (*agents, *inner):
        if isinstance(graph, CompiledStateGraph):
            classes |= declared_classes(graph)
    return JsonPlusSerializer(allowed_msgpack_modules=classes or None)


async def _record(pages: Pages, run: str, record: AnyRecord) -> None:
    journal = Journal(pages, run)
    async with journal.entered():
        journal.append(record)
        await journal.flush()
