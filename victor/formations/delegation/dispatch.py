"""Runs batches beside their supervisor, and starts each task of the plan once it is ready."""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from msgspec.structs import replace

from victor.formations.delegation.briefs import REVIEW_TASK
from victor.formations.delegation.forms import (
    Batch,
    Delegation,
    Ended,
    Handover,
    Move,
    Origin,
    Waiver,
)
from victor.formations.delegation.plan import Plan
from victor.formations.delegation.staff import Staff
from victor.formations.delegation.standing import Slot, Standing
from victor.journal.records import Charged, Commit, Requested
from victor.journal.view import Usage
from victor.runtime.assignment import Assignment, AssignmentHook
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.context import RunContext, runtime_of
from victor.runtime.evidence.log import Log, call_at
from victor.runtime.signals import Failure, MemberApprovalPause, Scope
from victor.runtime.team import rank
from victor.text import shorten


class Dispatcher(AssignmentHook):
    """Whatever depends on timing is a move in one log: a batch's start, its end, a hand-over.

    Replay cannot count on the supervisor to repeat its calls: a function may make them in another
    order, and makes none once it has returned. So the log is played before the supervisor is.
    """

    def __init__(self, team: RunContext, staff: Staff, standing: Standing, plan: Plan) -> None:
        self._team = team
        self._runtime = runtime_of(team)
        self._staff = staff
        self._standing = standing
        self._plan = plan
        self._log: Log[Move] = Log(team, "move", Move, self._with_tasks)
        self.moves = self._log.entries
        self.handovers: dict[str, Handover] = {}
        self._filled: dict[int, list[Slot]] = {}
        """What came of each batch whose members have all ended."""
        self._tasks: dict[int, asyncio.Task[list[Slot]]] = {}
        self._errors: list[BaseException] = []
        self._changed = asyncio.Event()
        self._context: contextvars.Context | None = None
        """Members run in the supervisor's, by which workspaces know whose work they do."""
        self._is_replayed = False
        self._supervisor: Scope | None = None
        """The supervisor's scope, for as long as it is at work."""

    @asynccontextmanager
    async def around(self, ctx: AssignmentContext, assignment: Assignment) -> AsyncIterator[None]:
        """However the supervisor leaves, no further task starts, and none is abandoned."""
        self._context = contextvars.copy_context()
        ctx.journal.listeners.append(self._on_commit)
        try:
            if self.moves:
                with ctx.lease.idle():
                    await self._replay()
            self._is_replayed, self._supervisor = True, ctx.scope
            self.advance()
            yield
        except BaseException as error:
            self._errors.insert(0, error)
        ctx.journal.listeners.remove(self._on_commit)
        with ctx.lease.idle():
            await self._finish()

    async def catch_up(self) -> None:
        """Play the log if the supervisor never began, as when its failure is on record."""
        if self._context is None:
            self._context = contextvars.copy_context()
            try:
                await self._replay()
            except BaseException as error:
                self._errors.insert(0, error)
            await self._finish()

    @property
    def is_idle(self) -> bool:
        return not (self._standing.under_way or self._errors)

    @property
    def awaited(self) -> Batch | None:
        """The batch that the supervisor waits for as a whole, and makes no other move during."""
        return next((b for b in self._standing.under_way.values() if b.origin != "plan"), None)

    async def until(self, condition: Callable[[], object]) -> None:
        """Raises what has cut work short, once nothing else can bring the condition about."""
        while not condition():
            if not self._tasks:
                raise max(self._errors, key=rank)
            self._changed.clear()
            await self._changed.wait()

    async def end_of(self, batch: Batch) -> list[Slot]:
        try:
            await self.until(lambda: batch.number not in self._standing.under_way)
        except asyncio.CancelledError:
            if task := self._tasks.get(batch.number):
                task.cancel()
            raise
        return self._filled[batch.number]

    def start(
        self,
        origin: Origin,
        call: str,
        delegations: Sequence[Delegation],
        answer: str | None = None,
    ) -> Batch:
        """Charge a batch whole and start it, or raise `Stop`."""
        standing, calls = self._standing, len(delegations)
        starts = sum(delegation.starts for delegation in delegations)
        self._runtime.admit(Usage(tool_calls=calls, delegations=starts))
        number, position, edits = standing.batches + 1, standing.position, standing.edits
        batch = Batch(number, call, tuple(delegations), position, edits, origin, answer)
        step = call if origin == "delegate" else batch.id
        charge = Charged(key=self._staff.key, step=step, tool_calls=calls, delegations=starts)
        self._runtime.run.journal.append(charge)
        self.record(batch)
        for d in standing.under_way[number].delegations:
            if d.entry:
                self._plan.mark(d.entry, status="running", owner=d.member, delegation=d.id)
        return batch

    def record(self, move: Move) -> None:
        self._play(self._log.append(move))

    def advance(self) -> None:
        """Record the batches that have ended, and start what that lets start."""
        self._changed.set()
        if not self._is_replayed:
            return
        try:
            for number in [n for n in self._standing.under_way if n in self._filled]:
                self.record(Ended(number))
                for slot in self._filled[number]:
                    if id := slot.delegation.entry:
                        self._plan.mark(id, status="failed" if slot.status == "failed" else "done")
            may_go_on = all(isinstance(error, MemberApprovalPause) for error in self._errors)
            if may_go_on and self._supervisor and not self._supervisor.signal:
                self._start_ready()
        except BaseException as error:
            self._errors.append(error)

    def _start_ready(self) -> None:
        standing, plan = self._standing, self._plan
        for task in plan.ready():
            free = [id for id in self._staff.workers if id not in standing.busy]
            if not free or standing.working >= self._staff.size:
                return
            fitting = [task.owner] if task.owner else self._staff.agents
            if member := next((id for id in fitting if id in free), None):
                delegation = Delegation(
                    f"d{standing.delegations + 1}",
                    member,
                    task.delegation if task.delegation in standing.failures else None,
                    entry=task.id,
                    needs=tuple(plan[id].delegation for id in task.after),
                    notes=task.notes,
                )
                self.start("plan", task.call, [delegation])

    def _on_commit(self, commit: Commit) -> None:
        """A member that has begun to wait for a person leaves room for another."""
        if any(isinstance(record, Requested) for record in commit.records):
            self.advance()

    async def _replay(self) -> None:
        for move in self.moves:
            awaited = self.awaited
            if isinstance(move, Ended):
                await self.until(partial(self._filled.get, move.batch))
            elif awaited and not (isinstance(move, Batch) and move.origin == "plan"):
                # Format 1 recorded no ends, since a batch always ended before the next move.
                await self.until(partial(self._filled.get, awaited.number))
                self._play(Ended(awaited.number))
            self._play(move)
        self._is_replayed = True
        self.advance()

    async def _finish(self) -> None:
        self._supervisor = None
        try:
            if not any(isinstance(error, asyncio.CancelledError) for error in self._errors):
                await self.until(lambda: not self._tasks)
        finally:
            for task in self._tasks.values():
                task.cancel()
            await asyncio.gather(*self._tasks.values(), return_exceptions=True)
        if self._errors:
            raise max(self._errors, key=rank)

    def _play(self, move: Move) -> None:
        match move:
            case Batch():
                batch = self._standing.open(move)
                self._report(move.number, "start", (d.member for d in batch.delegations))
                assert self._context
                task = asyncio.Task(self._staff.fill(batch), context=self._context.copy())
                task.add_done_callback(partial(self._on_done, batch.number))
                self._tasks[batch.number] = task
            case Ended():
                slots = self._filled[move.batch]
                self._report(
                    move.batch, "end", (f"{s.delegation.member} {s.status}" for s in slots)
                )
                self._standing.close(move.batch, slots)
            case Handover():
                self.handovers[move.call] = move
                for id in move.delegations:
                    del self._standing.unread[id]
            case Waiver(delegation=id):
                self._standing.waive(move)
                text = f"{id} waived: {shorten(move.reason, 80)}"
                self._team.report(f"waiver/{id}", text, delegation_id=id)

    def _on_done(self, number: int, task: asyncio.Task[list[Slot]]) -> None:
        del self._tasks[number]
        if task.cancelled():
            self._errors.append(Failure("the supervisor cancelled a call of delegate."))
        elif error := task.exception():
            self._errors.append(error)
        else:
            self._filled[number] = task.result()
        self.advance()

    def _report(self, number: int, moment: str, parts: Iterable[str]) -> None:
        """The register's own events tell of planned tasks."""
        batch = self._standing.under_way[number]
        if batch.origin != "plan":
            text = f"batch {number}: {', '.join(parts)}"
            self._team.report(f"{batch.id}/{moment}", text, batch_id=batch.id)

    def _with_tasks(self, move: Move) -> Move:
        if not isinstance(move, Batch):
            return move
        pairs = zip(move.delegations, self._texts(move), strict=True)
        return replace(move, delegations=tuple(replace(d, task=text) for d, text in pairs))

    def _texts(self, batch: Batch) -> list[str]:
        if batch.origin == "answer":
            return [REVIEW_TASK] * len(batch.delegations)
        args: Any = call_at(self._runtime.run.journal, self._staff.key, batch.call).args
        if batch.origin == "delegate":
            return [order["task"] for order in args["assignments"]]
        id = batch.delegations[0].entry
        return [task["task"] for task in args["tasks"] if self._plan.id_of(str(task["id"])) == id]
