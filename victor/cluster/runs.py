"""The runs of a cluster, as any machine sees them. Only workers drive them."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from psycopg.types.json import Jsonb

from victor.cluster import schema
from victor.cluster.tokens import with_tokens
from victor.errors import ConfigurationError, RunBusyError, VictorError
from victor.journal.inbox import StopRequest
from victor.journal.journal import Journal
from victor.journal.plain import encode
from victor.journal.records import RunEnded
from victor.postgres.database import OF_RUN, Database
from victor.postgres.index import title
from victor.runs import Job, RunRef, Runs
from victor.runs.job import DEMO, read_job
from victor.runs.postgres import PostgresStore
from victor.storage.locks import busy
from victor.streaming.actions import RenderAction
from victor.text import nearest, shorten

if TYPE_CHECKING:
    from victor.teams.unified_coordinator import UnifiedTeamCoordinator

_POLL = 0.2
_LONGEST_NAME = 255


def served_name(team: str, folder: str | Path) -> str:
    """What a team's queue is called: its reference, relative to `folder` where it lies inside."""
    path = Path(os.path.normpath(Path(folder, team)))
    name = (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()
    if name == "." or len(name) > _LONGEST_NAME or not name.isprintable():
        raise ConfigurationError(
            f"A team's name is like team.yaml or teams.py:review, in up to {_LONGEST_NAME} "
            f"printable characters, not {shorten(team, 80)!r}."
        )
    return name


class ClusterRuns(Runs):
    """The `Runs` that `open_runs` gives. Workers drive them, so an answer alone resumes one."""

    has_workers = True

    def __init__(self, database: Database) -> None:
        super().__init__(PostgresStore(database))
        self._database = database
        self._has_queues = False

    def _events(self, run: RunRef, *, forever: bool) -> AsyncGenerator[RenderAction]:
        return with_tokens(self._database.address, run.id, super()._events(run, forever=forever))

    async def serve(
        self,
        teams: Mapping[str, UnifiedTeamCoordinator],
        *,
        concurrency: int = 16,
        grace: float = 25.0,
    ) -> None:
        """Be a worker until cancelled.

        Args:
            teams: The teams to drive, by the names that jobs give.
            concurrency: The most runs at once.
            grace: Seconds that steps under way get to finish at shutdown.

        Raises:
            ConfigurationError: There is no team, `concurrency` is below 1, or the extra `cluster`
                is not installed.
        """
        schema.require_dbos()
        from victor.cluster.worker import Worker

        if not teams or concurrency < 1:
            raise ConfigurationError("A worker needs a team, and a concurrency of 1 or more.")
        await Worker(self._database, teams, concurrency).serve(grace)

    async def check(self, job: Job) -> None:
        """The rest is for a worker to check, since only workers have the team."""
        if job.team == DEMO:
            raise ConfigurationError("The demo works on this machine. Give --db a file for it.")

    async def save(self, job: Job) -> None:
        name = served_name(job.team, job.folder)
        await self._require_queues()
        await super().save(job)
        query = """INSERT INTO victor_runs AS r (thread, id, queue, team, task, labels)
            VALUES (%s, %s, %s, %s, %s, %s)
            ON CONFLICT (thread, id) DO UPDATE SET queue = coalesce(r.queue, excluded.queue)"""
        row = job.thread, job.id, name, name, title(job.task), Jsonb(job.labels)
        await self._database.run((query, row))

    async def submit(self, job: Job) -> None:
        """Have a worker start or resume a run, without waiting for it.

        Args:
            job: What to run. A changed job counts once a worker accepts it.

        Raises:
            ConfigurationError: The run is over.
            RunBusyError: The job has changed, and its run is live.
        """
        await self.check(job)
        stored = await read_job(self.pages(job.thread), job.id)
        proposal = encode(job) if stored and encode(stored) != encode(job) else None
        for run in await self.list(thread=job.thread, prefix=job.id):
            if run.final:
                raise ConfigurationError(f"Run {job.id} is over. Show, fork or follow it up.")
            if run.is_live:
                if proposal:
                    raise busy(job.id)
                return
        await self.save(stored or job)
        place = job.thread, job.id
        await self._database.run(
            (f"UPDATE victor_runs SET proposal = %s, stop = NULL {OF_RUN}", (proposal, *place)),
            ("SELECT victor_enqueue(%s, %s)", place),
        )

    async def unserved(self, job: Job) -> str | None:
        """Return a warning if no live worker has the team of `job`, or else None."""
        query = "SELECT DISTINCT unnest(teams) FROM victor_workers WHERE expires > now()"
        served = sorted(team for (team,) in await self._database.run((query, ())))
        if (name := served_name(job.team, job.folder)) in served:
            return None
        advice = nearest(name, served) if served else "Start one with `victor worker`."
        return f"No worker serves {name!r}, so the run stays queued. {advice}"

    async def wait(self, run: RunRef) -> RunEnded | None:
        """How the run ends or pauses next: its `status`, and its answer or reason as `text`."""
        while (await self.get(run)).is_live:  # noqa: ASYNC110
            await asyncio.sleep(_POLL)
        return (await self.journal(run)).view.ended

    async def drive(
        self, job: Job, *, attended: bool = False, seen: int | None = None
    ) -> AsyncGenerator[RenderAction]:
        """Submit a run and yield its new events. Leaving early pauses it."""
        if seen is None:
            seen = len(await self.history(job))
        if not await self._has_gone_on(job, seen):
            await self.submit(job)
        try:
            if text := await self.unserved(job):
                yield RenderAction(kind="queued", team="", run=job.id, at=time.time(), text=text)
            async with aclosing(self.follow(job, forever=attended)) as actions:
                async for action in actions:
                    if 0 < action.seq <= seen:
                        continue
                    is_end = action.kind == "team_end"
                    if is_end and not action.team and action.data["status"] == "failed":
                        raise ConfigurationError(action.text)
                    yield action
                    if is_end and attended and await self._ends_with(job, action):
                        return
        except (asyncio.CancelledError, GeneratorExit):
            with suppress(VictorError):
                if (await self.get(job)).is_live:
                    await self.pause(job)
            raise

    async def _require_queues(self) -> None:
        if not self._has_queues:
            await schema.prepare(self._database.address)
            self._has_queues = True

    async def _has_gone_on(self, job: Job, seen: int) -> bool:
        """Whether workers have this very job, or have had it since its first `seen` events."""
        # In this order, a run that ends between the two reads is not missed.
        is_live = any(run.is_live for run in await self.list(thread=job.thread, prefix=job.id))
        has_moved = is_live or len(await self.history(job)) > seen
        return has_moved and job == await self.stored_job(job)

    async def _ends_with(self, run: RunRef, action: RenderAction) -> bool:
        """Not where the run waits, or only stopped to change workers."""
        is_idle = (await self.get(run)).state not in ("queued", "running", "waiting")
        return is_idle and action.seq == len(await self.history(run))

    async def _request_stop(self, run: RunRef, how: StopRequest) -> None:
        """A run that no worker holds is stopped here, so that stopping needs no worker."""
        query = f"""UPDATE victor_runs SET stop = CASE WHEN stop = 'cancelled' THEN stop ELSE %s END
            {OF_RUN} AND queue IS NOT NULL AND (victor_is_due(workflow) OR ending = 'waiting')
            RETURNING stop"""
        for (stop,) in await self._database.run((query, (how, run.thread, run.id))):
            journal = Journal(self.pages(run.thread), run.id)
            with suppress(RunBusyError):
                async with journal.entered():
                    # The run may have reached its end in the meantime.
                    ended = journal.view.ended
                    if not (ended and ended.final):
                        journal.append(RunEnded(status=stop, text=f"it was {stop} on request."))
                        await journal.flush()
                return
        await super()._request_stop(run, how)
