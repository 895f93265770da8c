"""The runs in one checkpointer."""

from __future__ import annotations

import asyncio
import builtins
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from victor.errors import AnswerError, ConfigurationError, RunBusyError
from victor.journal.decisions import check_decision
from victor.journal.inbox import Inbox, StopRequest
from victor.journal.journal import Journal
from victor.journal.pages import Pages, open_pages, page_name
from victor.journal.records import Requested, RunEnded
from victor.runs.attendant import Attendant
from victor.runs.forks import Step, kept, steps_of
from victor.runs.job import Job, RunRef, new_id, read_job, write_job
from victor.runs.scan import scan
from victor.storage.runs import RunSummary
from victor.streaming.actions import RenderAction
from victor.streaming.narrator import Narrator

if TYPE_CHECKING:
    from langgraph.checkpoint.base import BaseCheckpointSaver

    from victor.teams.unified_coordinator import UnifiedTeamCoordinator

_POLL = 0.15


class Waiting(Struct, frozen=True):
    """A request that nobody has answered."""

    run: RunSummary
    request: Requested


class Runs:
    """Works on any async checkpointer, whichever process drives each run.

    A store that has an index, or workers, overrides `list`, `drive` and their like.
    """

    def __init__(self, saver: BaseCheckpointSaver[Any]) -> None:
        self._saver = saver
        self._attendant = Attendant()

    @staticmethod
    def on(saver: BaseCheckpointSaver[Any]) -> Runs:
        """The best way into `saver`, be it ours, blocking or async."""
        from victor.runs.sqlite import runs_on

        return runs_on(saver)

    @property
    def saver(self) -> BaseCheckpointSaver[Any]:
        return self._saver

    @property
    def name(self) -> str:
        """The store, in words that are safe to print."""
        return "this checkpointer"

    def pages(self, thread: str) -> Pages:
        return open_pages(self.saver, thread)

    async def list(
        self,
        *,
        thread: str | None = None,
        prefix: str = "",
        unfinished: bool = False,
        waiting: bool = False,
        limit: int | None = None,
    ) -> Sequence[RunSummary]:
        """The runs that meet every condition given, the last updated first."""
        found = await scan(self.saver, thread, prefix)
        return [r for r in found if not (unfinished and r.final) and (r.waiting or not waiting)][
            :limit
        ]

    async def find(self, prefix: str = "") -> RunSummary:
        """The one run whose id begins with `prefix`, or else the latest."""
        match await self.list(prefix=prefix.lower(), limit=2 if prefix else 1):
            case [run]:
                return run
            case [one, other]:
                raise ConfigurationError(
                    f"Several runs begin with {prefix!r}, such as {one.id} and {other.id}. "
                    "Give more of the id."
                )
        raise ConfigurationError(
            f"No run in {self.name} begins with {prefix!r}. `victor runs` lists them."
            if prefix
            else f"There are no runs in {self.name}. Start one with `victor run`."
        )

    async def get(self, run: RunRef) -> RunSummary:
        """How `run` stands now."""
        if found := await self.list(thread=run.thread, prefix=run.id, limit=1):
            return found[0]
        raise ConfigurationError(f"Run {run.id} is not in {self.name}.")

    async def journal(self, run: RunRef) -> Journal:
        journal = Journal(self.pages(run.thread), run.id)
        await journal.refresh()
        return journal

    async def history(self, run: RunRef) -> builtins.list[RenderAction]:
        """Every recorded event, from which a consumer can rebuild each lane."""
        narrator, journal = Narrator(run.id), await self.journal(run)
        return [action for commit in journal.commits for action in narrator.tell(commit)]

    async def follow(self, run: RunRef, *, forever: bool = False) -> AsyncGenerator[RenderAction]:
        """The history, then each new event until nobody drives the run.

        A second `team_start` replaces all that came before it.
        """
        journal, narrator = Journal(self.pages(run.thread), run.id), Narrator(run.id)
        while True:
            # Asked before the read, so that the last read comes after the last commit.
            is_last = not forever and (await self.get(run)).state != "running"
            for commit in await journal.refresh():
                narrator = Narrator(run.id) if commit.seq == 1 else narrator
                for action in narrator.tell(commit):
                    yield action
            if is_last:
                return
            await asyncio.sleep(_POLL)

    async def steps(self, run: RunRef) -> builtins.list[Step]:
        return steps_of(await self.journal(run))

    async def requests(self, run: RunRef | None = None) -> builtins.list[Waiting]:
        """What waits for a person in `run`, or in all runs that have not been cancelled."""
        if run is None:
            runs = [r for r in await self.list(waiting=True) if r.state != "cancelled"]
            each = await asyncio.gather(*map(self._requests, runs))
            return [waiting for of_run in each for waiting in of_run]
        return await self._requests(await self.get(run))

    async def _requests(self, run: RunSummary) -> builtins.list[Waiting]:
        requests = (await self.journal(run)).view.requests
        posted, _ = await self._inbox(run).collect(requests)
        answered = {decision.step for decision in posted}
        return [Waiting(run, request) for id, request in requests.items() if id not in answered]

    async def answer(self, run: RunRef, request: str, decision: Mapping[str, Any]) -> None:
        """Store a decision. A live run takes it up by itself, and any other on resuming."""
        view = (await self.journal(run)).view
        if request not in view.requests:
            why = "no longer waits" if request in view.asked else "is not one of its requests"
            raise AnswerError(f"Run {run.id} took no answer, since {request!r} {why}.")
        decided = check_decision(view.requests[request], decision)
        if (first := await self._inbox(run).post(decided)) != decided:
            raise AnswerError(f"Request {request} has been answered already, with {first.type!r}.")
        self._attendant.deliver(request, decision)

    async def grant(self, run: RunRef, member: str, tool: str, on: bool = True) -> None:
        """Approve, or stop approving, every call of `tool` by `member` in this run."""
        await self._inbox(run).set_grant(member, tool, on)

    async def grants(self, run: RunRef) -> set[tuple[str, str]]:
        return await self._inbox(run).grants()

    async def pause(self, run: RunRef) -> None:
        """Have a live run start nothing new, and leave once the steps under way are recorded."""
        await self._request_stop(run, "paused")

    async def cancel(self, run: RunRef) -> None:
        """Stop a live run at once, or mark an idle one. Its work is kept, and it can resume."""
        journal = Journal(self.pages(run.thread), run.id)
        if (await self.get(run)).state == "running":
            return await self._request_stop(run, "cancelled")
        try:
            async with journal.entered():
                if journal.view.ended and journal.view.ended.final:
                    raise ConfigurationError(f"Run {run.id} is over, so it cannot be cancelled.")
                journal.append(RunEnded(status="cancelled", text="it was cancelled on request."))
                await journal.flush()
        except RunBusyError:
            await self._request_stop(run, "cancelled")

    async def job(self, run: RunRef) -> Job:
        """What `drive` needs to resume `run`."""
        if job := await read_job(self.pages(run.thread), run.id):
            return replace(job, thread=run.thread)
        raise ConfigurationError(
            f"Run {run.id} belongs to a graph of your own, which Victor cannot load. "
            f"Invoke that graph again with thread_id {run.thread!r}."
        )

    async def save(self, job: Job) -> None:
        await write_job(self.pages(job.thread), job)

    async def follow_up(self, run: RunRef, task: str) -> Job:
        """A further run on the same thread, whose team is told the conversation so far."""
        job, ended = await self.job(run), (await self.journal(run)).view.ended
        if ended is None or ended.status != "completed":
            raise ConfigurationError(f"Run {run.id} has no answer to follow up. Resume it first.")
        history = (*job.history, (job.task, ended.text))
        new = Job.new(job.team, task)
        return replace(job, id=new.id, task=task, items=(), history=history, forked_from=None)

    async def fork(
        self,
        run: RunRef,
        at: int,
        *,
        model: str | None = None,
        instructions: Mapping[str, str] | None = None,
    ) -> Job:
        """A paused run on a new thread, with the steps up to `at`. Step 0 is the task alone."""
        source, id = await self.journal(run), new_id()
        steps = steps_of(source)
        if not 0 <= at <= len(steps):
            raise ConfigurationError(f"Run {run.id} has no step {at}. Choose 0 to {len(steps)}.")
        job = (await self.job(run)).changed(model=model, instructions=instructions)
        job = replace(job, thread=id, id=id, forked_from=(run.id, at))
        await self.load(job)
        await self.save(job)
        journal = Journal(self.pages(id), id)
        async with journal.entered():
            for record in kept(source, steps[at - 1] if at else None):
                journal.append(record)
            journal.append(RunEnded(status="paused", text=f"forked from {run.id} at step {at}"))
            await journal.flush()
        return job

    async def prune(
        self, *, older_than: float = 0.0, cancelled: bool = False, dry_run: bool = False
    ) -> builtins.list[RunSummary]:
        """Delete the threads whose runs all ended for good over `older_than` seconds ago.

        A thread of a user's own graph holds more than its runs, and is spared.
        """
        before, threads = time.time() - older_than, defaultdict(builtins.list)
        for run in await self.list():
            threads[run.thread].append(run)
        pruned = []
        for thread, runs in threads.items():
            is_over = all(r.final or (cancelled and r.state == "cancelled") for r in runs)
            is_old = runs[0].updated <= before
            if is_over and is_old and await read_job(self.pages(thread), runs[-1].id):
                if not dry_run:
                    await self.delete(thread)
                pruned += runs
        return pruned

    async def delete(self, thread: str) -> None:
        await self.saver.adelete_thread(thread)

    async def load(self, job: Job) -> UnifiedTeamCoordinator:
        """The job's team. This runs the code that the job names."""
        from victor.runs.loading import load

        return await asyncio.to_thread(load, job)

    async def drive(self, job: Job, *, attended: bool = False) -> AsyncGenerator[RenderAction]:
        """Start or resume a run in this process, and yield its new events up to `team_end`.

        An `attended` run stays live while all its members wait, for answers given to `answer`.
        """
        raise NotImplementedError
        yield

    def _inbox(self, run: RunRef) -> Inbox:
        return Inbox(self.pages(run.thread), run.id)

    async def _request_stop(self, run: RunRef, how: StopRequest) -> None:
        epochs = await self.pages(run.thread).read(page_name("epoch", run.id))
        await self._inbox(run).request_stop(len(epochs), how)
