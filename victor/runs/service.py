"""Starts, stops, forks and deletes the runs in one checkpointer."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from victor.errors import ConfigurationError, RunBusyError
from victor.journal.inbox import StopRequest
from victor.journal.journal import Journal
from victor.journal.pages import page_name
from victor.journal.records import RunEnded
from victor.journal.superseding import supersede
from victor.runs import steering
from victor.runs.forks import records_for_fork
from victor.runs.job import Job, RunRef, new_id, write_job
from victor.runs.project import relocated
from victor.runs.responder import RunResponder
from victor.runs.store import RunStore
from victor.runs.turns import earlier_turns
from victor.storage.locks import busy
from victor.storage.runs import RunSummary
from victor.streaming.actions import RenderAction

if TYPE_CHECKING:
    from langgraph.checkpoint.base import BaseCheckpointSaver
    from langgraph.runtime import RunControl

    from victor.teams.unified_coordinator import UnifiedTeamCoordinator

_PATIENCE = 30.0
_POLL = 0.1


class Runs(RunResponder):
    """Lists, follows, answers and steers the runs of one store, from any process.

    Get one with `Runs.on(saver)`. Wherever a method takes `run`, that is a `RunRef`, such as a
    `RunSummary` or a `Job`. Any method raises `StoreError` if the store fails.
    """

    has_workers = False
    """Whether other processes drive the runs, so that an answer alone resumes one."""

    def __init__(self, store: RunStore) -> None:
        super().__init__(store)
        self._controls: dict[tuple[str, str], RunControl] = {}
        """Of the runs driven here, which a pause so reaches ahead of the inbox's poll."""

    @staticmethod
    def on(saver: BaseCheckpointSaver[Any]) -> Runs:
        """Return the runs in a checkpointer.

        Args:
            saver: Any LangGraph checkpointer, blocking or async. Victor's own have an index. On
                another, each listing reads every journal.
        """
        from victor.runs.sqlite import store_on

        return Runs(store_on(saver))

    async def pause(self, run: RunRef) -> None:
        """Have a live run start nothing new, and leave once the steps under way are recorded."""
        if control := self._controls.get((run.thread, run.id)):
            control.request_drain("it was paused on request.")
        await self._request_stop(run, "paused")

    async def cancel(self, run: RunRef) -> None:
        """Stop a live run at once, or mark an idle one. Its work is kept, and it can resume.

        Raises:
            ConfigurationError: The run is over.
        """
        journal = Journal(self.pages(run.thread), run.id)
        if (await self.get(run)).is_live:
            return await self._request_stop(run, "cancelled")
        try:
            async with journal.entered():
                if journal.view.is_over:
                    raise ConfigurationError(f"Run {run.id} is over, so it cannot be cancelled.")
                journal.append(RunEnded(status="cancelled", text="it was cancelled on request."))
                await journal.flush()
        except RunBusyError:
            await self._request_stop(run, "cancelled")

    async def abandon(self, run: RunRef) -> None:
        """End an unfinished run for good, as a later input to its thread would.

        A live run is cancelled first. Its requests are withdrawn, the answers given to them are
        void, and its work stays readable. Its graph starts a new run when it is next called.

        Raises:
            ConfigurationError: The run has finished.
            RunBusyError: The process that drives the run did not stop.
        """
        if (found := await self.get(run)).final and found.state != "superseded":
            raise ConfigurationError(f"Run {run.id} is over, so it cannot be abandoned.")
        if found.is_live:
            await self._request_stop(run, "cancelled")
        deadline = time.monotonic() + _PATIENCE
        while True:
            try:
                return await supersede(Journal(self.pages(run.thread), run.id), abandoned=True)
            except RunBusyError:
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(_POLL)

    async def job(self, run: RunRef) -> Job:
        """Return the job that `drive` needs to resume `run`.

        Raises:
            ConfigurationError: The run is in a graph of your own. Invoke that graph to resume it.
        """
        if job := await self.stored_job(run):
            folder = relocated(job.folder, self.name)
            return replace(job, thread=run.thread, id=run.id, folder=folder)
        raise ConfigurationError(
            f"Run {run.id} belongs to a graph of your own, which Victor cannot load. "
            f"Invoke that graph again with thread_id {run.thread!r}."
        )

    async def save(self, job: Job) -> None:
        """Store `job`. The failed run that it follows up can then no longer be resumed."""
        if job.follows and not await self.stored_job(job):
            await supersede(Journal(self.pages(job.thread), job.follows))
        await write_job(self.pages(job.thread), job)

    async def follow_up(self, run: RunRef, task: str = "") -> Job:
        """Return the job of a further run on the thread, whose members remember up to `run`.

        Args:
            task: What to do next. The messages that nobody in `run` has read come before it, and it
                may then be empty.

        Raises:
            ConfigurationError: The run is live, waiting, paused or in a graph of your own, or there
                is nothing to do.
        """
        job, view = await self.job(run), (await self.journal(run)).view
        if not (view.started and view.ended) or view.ended.status in ("waiting", "paused"):
            raise ConfigurationError(f"Run {run.id} has no answer to follow up. Resume it first.")
        task = steering.with_unread(task, await self.messages(run))
        new = Job.new(job.team, task)
        return replace(
            job, id=new.id, task=new.task, items=(), follows=run.id, history=(), forked_from=None
        )

    async def fork(
        self,
        run: RunRef,
        at: int,
        *,
        model: str | None = None,
        instructions: Mapping[str, str] | None = None,
        current_files: bool = False,
    ) -> Job:
        """Copy `run` up to a step, as a paused run on a new thread.

        Args:
            at: The `number` of the last step to keep. Step 0 is the task alone.
            model: A `"provider:model"` in place of every member's.
            instructions: By member path, in place of that member's own.
            current_files: Let a team without isolation find files that later steps changed.

        Returns:
            The fork's job, for `drive`.

        Raises:
            ConfigurationError: There is no such step, the run cannot be forked there, or it is in a
                graph of your own.
        """
        source, id = await self.journal(run), new_id()
        job = (await self.job(run)).changed(model=model, instructions=instructions)
        history = await earlier_turns(source.pages, job)
        job = replace(
            job, thread=id, id=id, follows=None, history=history, forked_from=(run.id, at)
        )
        await self.check(job)
        records = await asyncio.to_thread(records_for_fork, source, at, id, current_files)
        await self.save(job)
        journal = Journal(self.pages(id), id)
        async with journal.entered():
            for record in records:
                journal.append(record)
            await journal.flush()
        return job

    async def prune(
        self, *, older_than: float = 0.0, cancelled: bool = False, dry_run: bool = False
    ) -> Sequence[RunSummary]:
        """Delete the threads whose runs have all ended for good, with their workspaces.

        It spares changes that you have not taken, and the threads of your own graphs.

        Args:
            older_than: Spare the runs that ended within this many seconds.
            cancelled: Count a cancelled run as ended for good.
            dry_run: Delete nothing.

        Returns:
            The runs that were deleted, or would be.
        """
        before = time.time() - older_than
        pruned: list[RunSummary] = []

        def is_due(run: RunSummary) -> bool:
            return (run.final or (cancelled and run.state == "cancelled")) and run.updated <= before

        for thread in dict.fromkeys(run.thread for run in await self.list() if is_due(run)):
            # Listed afresh, since a run may have been resumed or followed up in the meantime.
            runs = await self.list(thread=thread)
            if runs and all(map(is_due, runs)) and await self.stored_job(runs[-1]):
                journals = [await self.journal(run) for run in runs]
                if await asyncio.to_thread(_release_files, journals, dry_run):
                    pruned += runs
                    if not dry_run:
                        await self.delete(thread)
        return pruned

    async def delete(self, thread: str) -> None:
        await self.store.delete(thread)

    async def check(self, job: Job) -> None:
        """Refuse a job that could not be driven, as far as this process can tell."""
        await self.load(job)

    async def load(self, job: Job) -> UnifiedTeamCoordinator:
        """The job's team. This runs the code that the job names."""
        from victor.runs.loading import load

        return await asyncio.to_thread(load, job)

    async def drive(
        self, job: Job, *, attended: bool = False, seen: int | None = None
    ) -> AsyncGenerator[RenderAction]:
        """Start or resume a run in this process. Cancelling the consumer leaves it resumable.

        Args:
            job: From `Job.new`, `job`, `follow_up` or `fork`.
            attended: Stay live while all members wait, for answers, signals and time. Otherwise the
                run then ends as `waiting`.
            seen: Where workers drive the run, how many of its events you have read already.

        Yields:
            Its new events, tokens included, up to `team_end`, however the team fared.

        Raises:
            ConfigurationError: The run is over, its team cannot be loaded, or a key is missing.
            RunBusyError: Another caller drives it, or another run of its thread.
        """
        from langgraph.runtime import RunControl

        from victor.runs.launch import events

        for run in await self.list(thread=job.thread, prefix=job.id):
            if run.final:
                raise ConfigurationError(f"Run {job.id} is over. Show, fork or follow it up.")
            if run.state == "running" and self.store.knows_who_lives:
                raise busy(job.id)
        team = await self.load(job)
        await team.prepare()
        if attended:
            team = self._approver.attach(team)
        await self.save(job)
        control = self._controls[job.thread, job.id] = RunControl()
        try:
            while True:
                async with aclosing(events(team, self.saver, job, control, attended)) as actions:
                    async for action in actions:
                        yield action
                if control.drain_requested or not await self._was_answered_late(job):
                    return
        finally:
            self._controls.pop((job.thread, job.id), None)

    async def _was_answered_late(self, job: Job) -> bool:
        """Whoever posts just as a run is leaving sees it live, and will not resume it."""
        is_waiting = (await self.get(job)).state == "waiting"
        return is_waiting and await steering.has_news(await self.journal(job))

    async def _request_stop(self, run: RunRef, how: StopRequest) -> None:
        epochs = await self.pages(run.thread).read(page_name("epoch", run.id))
        await self._inbox(run).request_stop(len(epochs), how)


def _release_files(journals: Sequence[Journal], dry_run: bool) -> bool:
    """Delete the runs' workspaces, unless one may hold work that the user has not taken."""
    from victor.workspaces import is_out_of_reach, read_changes

    if any(map(is_out_of_reach, journals)):
        return False
    changes = [found for journal in journals if (found := read_changes(journal))]
    if not all(found.is_merged() for found in changes):
        return False
    for found in () if dry_run else changes:
        found.discard()
    return True
