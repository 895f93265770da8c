"""A supervisor's tools, and the gate to its answer. Each call is judged once, and recorded."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, cast

from pydantic import BaseModel

from victor.formations.delegation import briefs
from victor.formations.delegation.admission import admit, delegations_of, no_failure
from victor.formations.delegation.dispatch import Dispatcher
from victor.formations.delegation.forms import (
    Batch,
    Handover,
    Order,
    Orders,
    Tasks,
    UnreviewedOrders,
    WaitOptions,
    Waiver,
    Waiving,
)
from victor.formations.delegation.plan import Plan
from victor.formations.delegation.staff import Staff
from victor.formations.delegation.standing import Slot
from victor.journal.plain import as_text
from victor.journal.records import MemberStarted
from victor.journal.view import Usage
from victor.runtime.assignment import Refusal, Result, TeamTool, render
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.context import RunContext, runtime_of
from victor.runtime.evidence.log import is_decided, once
from victor.runtime.excerpts import LONGEST
from victor.runtime.signals import Dismissed, MemberFailed

_SHORTEST_EXCERPT = 500
_SHOWN_TASKS = 20


class Supervision:
    def __init__(self, team: RunContext, staff: Staff) -> None:
        self._team = team
        self._runtime = runtime = runtime_of(team)
        self._staff = staff
        self.standing = staff.standing
        self.plan = Plan(staff.store, runtime.key, staff.key, runtime.path_of(staff.supervisor.id))
        self._dispatcher = Dispatcher(team, staff, self.standing, self.plan)
        self._lock = asyncio.Lock()
        self._reads_mail = staff.supervisor.model is not None

    async def supervise(self) -> Result:
        team, staff, reviewers = self._team, self._staff, self.standing.reviewers
        description = briefs.delegate(staff.members.values(), reviewers, staff.size)
        tools = [
            TeamTool(
                "delegate", description, Orders if reviewers else UnreviewedOrders, self._delegate
            ),
            TeamTool("plan_tasks", briefs.PLAN, Tasks, self._add_tasks),
            TeamTool("wait_for_tasks", briefs.WAIT, WaitOptions, self._wait),
            TeamTool("waive", briefs.WAIVE, Waiving, self._waive),
        ]
        try:
            return await team.ask(
                staff.supervisor,
                team.task,
                briefing=briefs.supervisor(team.reader, reviewers),
                tools=[*tools, *staff.tools, *staff.diff_tools],
                output=self._output(),
                one_at_a_time=True,
                hints=staff.hints(staff.supervisor.id, 0),
                vetoes=[self._veto],
                hooks=[*self._runtime.defaults.get("hooks", ()), self._dispatcher],
            )
        except (MemberFailed, Dismissed):
            await self._dispatcher.catch_up()
            raise

    def _output(self) -> type[BaseModel] | None:
        """The type that an enclosing team wants. Restated later, the answer would pass unreviewed.

        A supervisor that began under format 1 goes on without it.
        """
        runtime = self._runtime
        if not (runtime.output and self.standing.reviewers):
            return None
        is_new = runtime.run.journal.get(MemberStarted, self._staff.key) is None
        return runtime.output if self._team.note("typed", is_new) else None

    async def _delegate(self, ctx: AssignmentContext, step: str, orders: Orders) -> str:
        staff, dispatcher = self._staff, self._dispatcher

        def start() -> int:
            ctx.check()
            delegations = admit(orders, staff.members, staff.size, self.standing, self.plan)
            dispatcher.start("delegate", step, delegations, orders.answer)
            return len(dispatcher.moves)

        async with self._floor(ctx, step):
            batch = cast(Batch, dispatcher.moves[once(ctx, step, start) - 1])
            slots = await dispatcher.end_of(batch)
        return as_text({"batch_id": batch.id} | self._results(slots))

    async def _add_tasks(self, ctx: AssignmentContext, step: str, new: Tasks) -> str:
        workers = self._staff.workers

        def add() -> dict[str, list[str]]:
            ctx.check()
            if not workers:
                raise Refusal("Your team has only reviewers, so do the work yourself.")
            for task in new.tasks:
                for member in [task.member_id] if task.member_id else self._staff.agents:
                    for problem in self.standing.repeated(member, task.task):
                        raise Refusal(f"Nothing was planned. {problem}")
            count = len({*self.plan.waiting, *(self.plan.id_of(task.id) for task in new.tasks)})
            self._runtime.admit(Usage(tool_calls=count, delegations=count))
            self.plan.add(step, new.tasks, workers)
            self._dispatcher.advance()
            return self._left()

        async with self._floor(ctx, step):
            return as_text(once(ctx, step, add))

    async def _wait(self, ctx: AssignmentContext, step: str, waiting: WaitOptions) -> str:
        def hand_over() -> None:
            if not (self.standing.unread or self.standing.under_way):
                advice = self.standing.open_failures() or ["Plan more, or give your answer."]
                raise Refusal(" ".join(["No task is running, and you have every result.", *advice]))
            self._hand_over(step)

        async with self._floor(ctx, step):
            if not is_decided(ctx, step):
                await self._until_results(ctx, of_all=waiting.all)
            once(ctx, step, hand_over)
        return self._handed(step)

    async def _waive(self, ctx: AssignmentContext, step: str, waiving: Waiving) -> str:
        def waive() -> int:
            ctx.check()
            id, failures = waiving.delegation_id, self.standing.failures
            task = self.plan.get(failures[id].entry if id in failures else self.plan.id_of(id))
            if task and task.status in ("running", "done", "dropped"):
                raise Refusal(f"{task.id!r} is {task.status}, so there is nothing to waive.")
            if task:
                id = task.delegation if task.delegation in failures else task.id
            elif id not in failures:
                raise Refusal(no_failure(id, self.standing))
            dropped = self.plan.drop(task.id, waiving.reason) if task else ()
            self._dispatcher.record(Waiver(id, waiving.reason, tuple(dropped)))
            return len(self._dispatcher.moves)

        async with self._floor(ctx, step):
            waiver = cast(Waiver, self._dispatcher.moves[once(ctx, step, waive) - 1])
        dropped = {"dropped_tasks": waiver.dropped} if waiver.dropped else {}
        return as_text({"delegation_id": waiver.delegation, "status": "waived", **dropped})

    async def _veto(self, ctx: AssignmentContext, turn: int, answer: Any) -> str | None:
        """A supervisor that forgets to wait, or to ask for a review, has that done for it."""
        step, standing = f"answer/{turn}", self.standing

        def judge() -> list[str]:
            if ctx.mail.delivered(turn + 1):
                return []  # The model's loop goes on with the message, and drops this answer.
            if not standing.unread:
                return standing.open_failures() or self._objections(render(answer))
            self._hand_over(step)
            return ["You had not seen these results of the plan:"]

        async with self._floor(ctx, step):
            if not is_decided(ctx, step):
                await self._until_results(ctx, of_all=True)
                if self._reads_mail and ctx.mail.is_due:
                    await ctx.mail.take(turn + 1)
                    ctx.check()
                elif not (standing.unread or standing.failures):
                    await self._have_reviewed(ctx, step, render(answer))
            obstacles = once(ctx, step, judge)
        results = [self._handed(step)] if step in self._dispatcher.handovers else []
        return " ".join(["You cannot finish yet.", *obstacles, *results]) if obstacles else None

    async def _have_reviewed(self, ctx: AssignmentContext, step: str, answer: str) -> None:
        """Ask each reviewer that has yet to accept `answer`, unless an objection stands."""
        standing, dispatcher = self.standing, self._dispatcher
        while not any(standing.lacks_progress(id, answer) for id in standing.reviewers):
            batches = (m for m in dispatcher.moves if isinstance(m, Batch) and m.call == step)
            asked = {delegation.member for batch in batches for delegation in batch.delegations}
            due = [
                id for id in standing.reviewers if not (id in asked or standing.accepts(id, answer))
            ]
            if not due:
                return
            ctx.check()
            orders = [
                Order(member_id=id, task=briefs.REVIEW_TASK) for id in due[: self._staff.size]
            ]
            delegations = delegations_of(orders, standing, answer)
            await dispatcher.end_of(dispatcher.start("answer", step, delegations, answer))

    def _objections(self, answer: str) -> list[str]:
        standing = self.standing
        if all(standing.accepts(reviewer, answer) for reviewer in standing.reviewers):
            return []
        is_idle = self._staff.workers and not (standing.work or standing.edits)
        return [*standing.open_reviews(), briefs.NO_WORK if is_idle else briefs.ANSWER_AGAIN]

    @asynccontextmanager
    async def _floor(self, ctx: AssignmentContext, step: str) -> AsyncIterator[None]:
        """One step has it at a time, and a new one is judged after the batch before it."""
        with ctx.lease.idle():
            async with self._lock:
                if not is_decided(ctx, step):
                    await self._dispatcher.until(lambda: not self._dispatcher.awaited)
                yield

    async def _until_results(self, ctx: AssignmentContext, *, of_all: bool) -> None:
        """A person's message ends the wait too, so that the supervisor can change the plan."""
        dispatcher = self._dispatcher

        def has_news() -> bool:
            slots = self.standing.unread.values()
            has_result = any(slot.status == "failed" or not of_all for slot in slots)
            return has_result or dispatcher.is_idle or (self._reads_mail and ctx.mail.is_due)

        ctx.run.steering.listeners.add(dispatcher.advance)
        try:
            await dispatcher.until(has_news)
            if self.plan.waiting:
                ctx.check()  # A run that is stopping leaves the plan idle, and unfinished.
        finally:
            ctx.run.steering.listeners.remove(dispatcher.advance)

    def _hand_over(self, step: str) -> None:
        self._dispatcher.record(Handover(step, tuple(self.standing.unread), self._left()))

    def _left(self) -> dict[str, list[str]]:
        """Bounded, since it comes with every result. The register has the whole plan."""
        batches = self.standing.under_way.values()
        running = [d.entry for batch in batches for d in batch.delegations]
        waiting = list(self.plan.waiting)
        if (more := len(waiting) - _SHOWN_TASKS) > 0:
            waiting[_SHOWN_TASKS:] = [f"and {more} more"]
        return {"running": running, "waiting": waiting}

    def _handed(self, step: str) -> str:
        handover = self._dispatcher.handovers[step]
        slots = [self.standing.slots[id] for id in handover.delegations]
        return as_text(self._results(slots) | handover.left)

    def _results(self, slots: Sequence[Slot]) -> dict[str, Any]:
        results = {"results": [self._told(slot, len(slots)) for slot in slots]}
        conflicts = slots[-1].conflicts if slots else ()
        return results | ({"conflicts": conflicts} if conflicts else {})

    def _told(self, slot: Slot, among: int) -> dict[str, Any]:
        content, supervisor = slot.content, self._staff.supervisor
        if supervisor.model is not None:
            room = min(supervisor.context_tokens or LONGEST, LONGEST)
            content = self._runtime.run.excerpts.cut(content, max(room // among, _SHORTEST_EXCERPT))
        files: dict[str, Any] = {"changed_files": slot.files.splitlines()}
        if not slot.files:
            files = files | {"note": slot.no_files} if slot.no_files else {}
        return (
            slot.outline()
            | files
            | {
                "content": content,
                "objection_kind": slot.review.objection_kind if slot.review else None,
                "content_truncated": content != slot.content,
            }
        )
