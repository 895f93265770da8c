"""A call with an effect: gated by policy, marked before it starts, and never repeated unasked."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, TypeVar

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.errors import GraphInterrupt

from victor.errors import StoreError, VictorError
from victor.journal.plain import plain
from victor.journal.records import (
    CallEnded,
    CallStarted,
    CallStatus,
    CallSuspended,
    Decided,
    Question,
)
from victor.journal.view import Usage
from victor.runtime.assignment import Refusal
from victor.runtime.calls import Call, running
from victor.runtime.host.calls import call_config
from victor.runtime.seat import Seat
from victor.runtime.signals import (
    Adjourned,
    Failure,
    MemberApprovalPause,
    OutcomeUnknown,
    Overdue,
    Parked,
)
from victor.text import describe, digest, redact

T = TypeVar("T")
Verdict: TypeAlias = Literal["allow", "ask", "deny"]
Args: TypeAlias = dict[str, Any]

SKIPPED = "This call was interrupted and may have taken effect. It was not run again."

_ONE_CALL = Usage(tool_calls=1)


async def _allow(args: Args) -> Verdict:
    return "allow"


@dataclass(slots=True, kw_only=True)
class Effect:
    name: str
    args: Args
    run: Callable[[Args, RunnableConfig], Awaitable[Any]]
    """Returns plain data. Any `Exception` is recorded as the call's error."""
    idempotent: bool = False
    read_only: bool = False
    judge: Callable[[Args], Awaitable[Verdict]] = _allow
    """May raise `Refusal`, for arguments that the call cannot take."""
    describe: Callable[[Args], Awaitable[str]] | None = None
    """Writes the description of a request. May raise `Refusal`, as `judge` may."""
    schema: dict[str, Any] | None = None
    origin: Literal["reply", "step", "body"] = "step"
    """A call in a model's recorded reply, a step of other code, or a function member itself."""
    in_doubt: bool = False
    """An earlier try was skipped with its outcome unknown, so this one asks first."""


async def perform(seat: Seat, step: str, effect: Effect) -> CallEnded:
    """The one result of the call at `step`, from the journal or from making it."""
    return seat.get(CallEnded, step) or await _Performance(seat, step, effect, effect.args).go()


def tries(place: str) -> Iterator[str]:
    """The steps of one call that is made afresh after each failure. They share one key."""
    yield place
    yield from (f"{place}#{number}" for number in itertools.count(2))


@dataclass(slots=True)
class _Performance:
    seat: Seat
    step: str
    effect: Effect
    args: Args
    is_approved: bool = False
    shown: Question | None = None
    approved: dict[str, Args] = field(default_factory=dict)
    responses: list[tuple[Question, Any]] = field(default_factory=list)

    async def go(self) -> CallEnded:
        """Walk through the attempts on record, and make the next one."""
        seat = self.seat
        ended = await self._get_approval() if self._asked_before() else None
        if self.effect.in_doubt:
            ended = ended or await self._follow_up(0)
        attempts = itertools.count(1)
        while ended is None:
            attempt, started = next(attempts), seat.get(CallStarted, self.step)
            if started is None or started.attempt < attempt:
                ended = await self._gate() or await self._attempt_and_tell(attempt)
            ended = ended or await self._follow_up(attempt)
        seat.journal.append(ended)
        return ended

    async def _gate(self) -> CallEnded | None:
        """Apply today's policy. An approval satisfies "ask" and never overrides "deny"."""
        self.seat.scope.check()
        try:
            verdict = await self._busy(self.effect.judge(self.args))
        except Refusal as refusal:
            return self._ended(str(refusal), "error")
        if verdict == "deny":
            return self._ended(f"Policy forbids this call of {self.effect.name}.", "rejected")
        if verdict == "ask" and not self.is_approved:
            return await self._get_approval() or await self._gate()
        return None

    async def _get_approval(self) -> CallEnded | None:
        try:
            self.shown = self._asked_before() or await self._gate_question()
        except Refusal as refusal:
            return self._ended(str(refusal), "error")
        decision = await self._ask(self.step, self.shown)
        self.is_approved = True
        if decision.args is not None:
            self.args = decision.args
        return self._settled(decision, "A person rejected this call, so it did not run.")

    def _asked_before(self) -> Question | None:
        if asked := self.seat.journal.view.asked:
            id = self.seat.request_id(self.step, Question(self.effect.name, self.args))
            return asked[id].question if id in asked else None
        return None

    async def _gate_question(self) -> Question:
        effect = self.effect
        text = await self._busy(effect.describe(self.args)) if effect.describe else ""
        text = text or f"{self.seat.path} wants to call {effect.name}."
        return Question(effect.name, self.args, text, schema=effect.schema)

    async def _busy(self, work: Awaitable[T]) -> T:
        """A slow policy is no lull in the run, and counts against the member's time-out."""
        with self.seat.run.activity.working():
            async with self.seat.shift.deadline():
                return await work

    async def _attempt_and_tell(self, attempt: int) -> CallEnded | None:
        ended = await self._attempt(attempt)
        if ended and self.seat.after_call:
            try:
                with self.seat.run.activity.working():
                    await self.seat.after_call(self.effect.read_only)
            except BaseException:
                self.seat.journal.append(ended)
                raise
        return ended

    async def _attempt(self, attempt: int) -> CallEnded | None:
        """None where the attempt stopped without a result."""
        seat, effect = self.seat, self.effect
        async with await self._slot():
            await self._mark(attempt)
            try:
                async with seat.shift.deadline(outer=effect.origin == "body"):
                    return self._ended(await _apart(self._call(attempt)), "ok")
            except (Parked, StoreError):
                raise
            except (MemberApprovalPause, GraphInterrupt) as pause:
                self._suspend(attempt, _question(pause, effect.name))
            except Adjourned:
                self._suspend(attempt, None)
                raise
            except Overdue:
                if effect.idempotent:
                    raise
                seat.shift.renew()
            except Exception as error:
                if effect.idempotent or not isinstance(error, OutcomeUnknown):
                    return self._ended(_reason(error), "error")
        return None

    async def _call(self, attempt: int) -> Any:
        seat = self.seat
        key = digest(seat.journal.run, seat.key, self.step.partition("#")[0], length=32)
        answers = [answer for _, answer in self.responses]
        config = call_config(seat.config, answers, idempotency_key=key)
        var_child_runnable_config.set(config)
        running.set(Call(key, seat.path, attempt, self.approved, self.shown, self.responses))
        try:
            return await self.effect.run(plain(self.args), config)
        except SystemExit as error:
            raise Refusal(describe(error)) from None

    async def _slot(self) -> AbstractAsyncContextManager[None]:
        if self.effect.origin != "body":
            return self.seat.spending(_ONE_CALL)
        # The steps inside a body do their own spending, and give up its slot when they wait.
        await self.seat.begin()
        self.seat.team.admit(Usage())
        return nullcontext()

    async def _mark(self, attempt: int) -> None:
        origin = self.effect.origin
        self.seat.journal.append(
            CallStarted(
                key=self.seat.key,
                step=self.step,
                attempt=attempt,
                name=self.effect.name if origin == "step" else "",
                args=self.args if origin == "step" else self._edited,
                free=origin == "body",
                read_only=self.effect.read_only,
            )
        )
        try:
            await self.seat.journal.flush()
        except asyncio.CancelledError:
            self._suspend(attempt, None)
            raise

    async def _follow_up(self, attempt: int) -> CallEnded | None:
        """Settle an attempt that has no result. None means that there is to be another."""
        place = f"{self.step}@{attempt}"
        suspended = self.seat.get(CallSuspended, place)
        if suspended is None and not self.effect.idempotent:
            decision = await self._ask(place, _unknown_outcome(self.effect.name, self.args))
            self.is_approved = True
            return self._settled(decision, SKIPPED)
        if suspended is None or (question := suspended.question) is None:
            return None
        decision = await self._ask(place, question)
        if "approve" not in question.allowed and decision.type == "respond":
            self.responses.append((question, decision.message))
            return None
        self.approved[question.name] = question.args if decision.args is None else decision.args
        return self._settled(decision, f"A person rejected {question.name}.")

    async def _ask(self, place: str, question: Question) -> Decided:
        return await self.seat.ask(place, question, call=self.step)

    def _settled(self, decision: Decided, rejection: str) -> CallEnded | None:
        if decision.type == "reject":
            reason = f" Reason: {decision.message}" if decision.message else ""
            return self._ended(rejection + reason, "rejected")
        return self._ended(decision.message, "ok") if decision.type == "respond" else None

    def _suspend(self, attempt: int, question: Question | None) -> None:
        place = f"{self.step}@{attempt}"
        self.seat.journal.append(CallSuspended(key=self.seat.key, step=place, question=question))

    def _ended(self, result: Any, status: CallStatus) -> CallEnded:
        key = self.seat.key
        return CallEnded(key=key, step=self.step, result=result, status=status, edited=self._edited)

    @property
    def _edited(self) -> Args | None:
        return None if self.args is self.effect.args else self.args


async def _apart(call: Coroutine[Any, Any, T]) -> T:
    """Run `call` as a task of its own, so that it can neither hide a cancellation nor feign one."""
    caller = asyncio.current_task()
    assert caller
    cancellations = caller.cancelling()
    try:
        return await asyncio.Task(call)
    except asyncio.CancelledError:
        raise OutcomeUnknown("Something that the call waited for was cancelled.") from None
    finally:
        if caller.cancelling() > cancellations:
            raise asyncio.CancelledError


def _reason(error: BaseException) -> str:
    is_worded = isinstance(error, Refusal | Failure | OutcomeUnknown | VictorError)
    return redact(str(error)) if is_worded else describe(error)


def _question(pause: MemberApprovalPause | GraphInterrupt, name: str) -> Question:
    if isinstance(pause, MemberApprovalPause):
        return Question(pause.name or name, plain(pause.arguments), pause.description)
    return open_question(name, plain(pause.args[0][0].value))


def open_question(name: str, value: Any) -> Question:
    """What `interrupt(value)` asks."""
    text = value.get("message") if isinstance(value, dict) else value
    text = text if isinstance(text, str) else f"{name} needs an answer."
    return Question(name, {"value": value}, text, allowed=("respond", "reject"))


def _unknown_outcome(name: str, args: Args) -> Question:
    return Question(
        name,
        args,
        f"{name} was interrupted and may have taken effect. Approve to run it again, respond to "
        "supply its result, or reject to go on without it.",
        kind="outcome_unknown",
        allowed=("approve", "reject", "respond"),
    )
