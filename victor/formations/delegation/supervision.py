"""Carries out a supervisor's moves: each is judged once, recorded, and then played in order."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Any

from msgspec.structs import replace

from victor.formations.delegation import briefs
from victor.formations.delegation.admission import admit, require_failure
from victor.formations.delegation.files import conflicts_after
from victor.formations.delegation.forms import Batch, Delegation, Orders, Review, Waiver, Waiving
from victor.formations.delegation.standing import Slot, Standing
from victor.journal.plain import as_text
from victor.journal.records import Charged
from victor.journal.view import Usage
from victor.members.member import Member
from victor.runtime.assignment import Result, TeamTool
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.context import RunContext, runtime_of
from victor.runtime.evidence import Board, EvidenceStore, store_lent_to, tools_for
from victor.runtime.evidence.log import Log, arguments_of, is_decided, once
from victor.runtime.excerpts import LONGEST
from victor.runtime.signals import Dismissed, Failure, MemberFailed, Stop
from victor.text import shorten

_SHORTEST_EXCERPT = 500


class Supervision:
    """Replay cannot count on the supervisor to repeat its calls: a function may make them in
    another order, and makes none once it has returned. So the log of moves sets the order.
    """

    def __init__(
        self,
        team: RunContext,
        supervisor: Member,
        staff: Mapping[str, Member],
        reviewers: tuple[str, ...],
        size: int,
    ) -> None:
        self._team = team
        self._supervisor = supervisor
        self._key = self._key_of(supervisor.id)
        self._staff = staff
        self._size = size
        inherited = store_lent_to(team)
        self._evidence_store = inherited or EvidenceStore(team)
        self._shared_tools = [] if inherited else tools_for(self._evidence_store)
        self.standing = Standing(team, self._key, reviewers, self._evidence_store)
        self._moves: Log[Batch | Waiver] = Log(team, "move", Batch | Waiver, self._with_tasks)
        self._answers: list[str] = []
        self._lock = asyncio.Lock()
        self._interruption: BaseException | None = None

    async def supervise(self) -> Result:
        supervisor, reviewers = self._supervisor, self.standing.reviewers
        description = briefs.delegate(self._staff.values(), reviewers, self._size)
        tools = [
            TeamTool("delegate", description, Orders, self._delegate),
            TeamTool("waive", briefs.WAIVE, Waiving, self._waive),
        ]
        try:
            answer = await self._team.ask(
                supervisor,
                self._team.task,
                role=briefs.supervisor(reviewers),
                tools=[*tools, *self._shared_tools],
                one_at_a_time=True,
                hints=[self._board(supervisor.id, 0)],
                vetoes=[self._veto],
            )
        except (MemberFailed, Dismissed):
            await self._catch_up()
            raise
        await self._catch_up()
        return answer

    async def _catch_up(self) -> None:
        """Play the moves on record that the supervisor did not make again."""
        async with self._lock:
            await self._play(len(self._moves.entries))

    async def _delegate(self, ctx: AssignmentContext, step: str, orders: Orders) -> str:
        def decide() -> Batch:
            batch = admit(step, orders.assignments, self._staff, self._size, self.standing)
            calls = len(batch.delegations)
            starts = sum(delegation.starts for delegation in batch.delegations)
            runtime_of(self._team).admit(Usage(tool_calls=calls, delegations=starts))
            charge = Charged(key=ctx.key, step=step, tool_calls=calls, delegations=starts)
            ctx.journal.append(charge)
            return batch

        return await self._move(ctx, step, decide)

    async def _waive(self, ctx: AssignmentContext, step: str, waiving: Waiving) -> str:
        def decide() -> Waiver:
            require_failure(waiving.delegation_id, self.standing)
            return Waiver(waiving.delegation_id, waiving.reason)

        return await self._move(ctx, step, decide)

    async def _veto(self, ctx: AssignmentContext, turn: int, answer: Any) -> str | None:
        def judge() -> list[str]:
            return self.standing.open_failures() + self.standing.open_reviews()

        async with self._floor(ctx, step := f"answer/{turn}"):
            obstacles = once(ctx, step, judge)
        return " ".join(["You cannot finish yet.", *obstacles]) if obstacles else None

    async def _move(
        self, ctx: AssignmentContext, step: str, decide: Callable[[], Batch | Waiver]
    ) -> str:
        def record() -> int:
            ctx.check()
            self._moves.append(decide())
            return len(self._moves.entries)

        async with self._floor(ctx, step):
            count = once(ctx, step, record)
            await self._play(count)
        return self._answers[count - 1]

    @asynccontextmanager
    async def _floor(self, ctx: AssignmentContext, step: str) -> AsyncIterator[None]:
        """One step has it at a time, and a new one is judged after every move on record."""
        with ctx.lease.idle():
            async with self._lock:
                if not is_decided(ctx, step):
                    await self._play(len(self._moves.entries))
                yield

    def _with_tasks(self, move: Batch | Waiver) -> Batch | Waiver:
        if isinstance(move, Waiver):
            return move
        orders = arguments_of(self._team, self._key, move.call)["assignments"]
        pairs = zip(move.delegations, orders, strict=True)
        return replace(move, delegations=tuple(replace(d, task=o["task"]) for d, o in pairs))

    async def _play(self, count: int) -> None:
        """A batch that is cut short holds back every later move, until the next replay."""
        for move in self._moves.entries[len(self._answers) : count]:
            if self._interruption:
                raise self._interruption
            try:
                answer = await self._run(move) if isinstance(move, Batch) else self._forgo(move)
            except asyncio.CancelledError:
                self._interruption = Failure("the supervisor cancelled a call of delegate.")
                raise
            except BaseException as error:
                self._interruption = error
                raise
            self._answers.append(as_text(answer))

    def _forgo(self, waiver: Waiver) -> dict[str, Any]:
        self.standing.waive(waiver)
        id, reason = waiver.delegation, shorten(waiver.reason, 80)
        self._team.report(f"waiver/{id}", f"{id} waived: {reason}", delegation_id=id)
        return {"delegation_id": id, "status": "waived"}

    async def _run(self, batch: Batch) -> dict[str, Any]:
        team = self._team
        self._report(batch, "start", (delegation.member for delegation in batch.delegations))
        slots = await team.gather(self._fill(batch, d) for d in batch.delegations)
        conflicts = await conflicts_after(team, batch.id, self._key)
        team.tolerate(slot.outcome for slot in slots)
        self.standing.close(batch, slots)
        self._report(batch, "end", (f"{slot.delegation.member} {slot.status}" for slot in slots))
        answer = {"batch_id": batch.id, "results": [self._told(slot, len(slots)) for slot in slots]}
        return answer | ({"conflicts": conflicts} if conflicts else {})

    def _report(self, batch: Batch, moment: str, parts: Iterable[str]) -> None:
        text = f"batch {batch.number}: {', '.join(parts)}"
        self._team.report(f"{batch.id}/{moment}", text, batch_id=batch.id)

    async def _fill(self, batch: Batch, delegation: Delegation) -> Slot:
        if not delegation.starts:
            return Slot(delegation, None)
        team, standing, id = self._team, self.standing, delegation.member
        key = f"batch/{batch.number}/{id}"
        labels = {"batch_id": batch.id, "delegation_id": delegation.id}
        options: dict[str, Any] = {
            "key": key,
            "remember": True,
            "tools": self._shared_tools,
            "hints": [self._board(key, batch.position)],
            "labels": {**runtime_of(team).defaults.get("labels", {}), **labels},
            "after": list(standing.results.values()),
        }
        if is_review := id in standing.reviewers:
            given = briefs.for_review(team.task, id, batch, standing)
            options |= {"role": briefs.REVIEWER, "given": given, "output": Review}
        try:
            result = await team.ask(self._staff[id], delegation.task, **options)
        except MemberFailed as failure:
            if failure.cause != "model":
                return Slot(delegation, failure)
            # No reassignment mends an outage. A signal also passes a function's `except`.
            runtime_of(team).run.halt(stop := Stop("failed", str(failure)))
            raise stop from failure
        return Slot(delegation, result, result.value if is_review else None)

    def _board(self, key: str, start: int) -> Board:
        """The members of a nested team share one assignment, and are no peers of each other."""
        team, own = runtime_of(self._team).key, self._key_of(key)
        return Board(
            self._evidence_store, start, lambda _, i: i.is_within(team) and not i.is_within(own)
        )

    def _key_of(self, place: str) -> str:
        return f"{runtime_of(self._team).key}/{place}".lstrip("/")

    def _told(self, slot: Slot, among: int) -> dict[str, Any]:
        content = whole = slot.content
        if self._supervisor.model is not None:
            room = min(self._supervisor.context_tokens or LONGEST, LONGEST)
            content = runtime_of(self._team).run.excerpts.cut(
                whole, max(room // among, _SHORTEST_EXCERPT)
            )
        return slot.outline() | {
            "content": content,
            "objection_kind": slot.review.objection_kind if slot.review else None,
            "content_truncated": content != whole,
        }
