"""The pipeline of one call: validate, judge, ask, admit, mark, run, redact, bound, record."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypeVar

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.errors import GraphInterrupt

from victor.calls.current import Call, ask_in_place, running
from victor.calls.history import awaited_inside, restart_warning, unknown_outcome
from victor.calls.results import ToolOutput, class_of
from victor.calls.traits import Args, Traits, Verdict
from victor.compat.graphs import interruptible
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
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.busy import BusySpan
from victor.runtime.signals import (
    Failure,
    MemberApprovalPause,
    OutcomeUnknown,
    Parked,
    Suspended,
    TimedOut,
)
from victor.text import describe, digest, redact

T = TypeVar("T")
Runner: TypeAlias = Callable[[Args, RunnableConfig], Awaitable[ToolOutput]]

_SKIPPED = "This call was interrupted and may have taken effect. It was not run again."
_LOST_INTERRUPT = (
    "A graph inside this call stopped at an interrupt, so what it was about to do was not done. It "
    "has no checkpoints, so nobody can answer. Gate its tools with the member's `policy`, or make "
    "it a member."
)
_ONE_CALL = Usage(tool_calls=1)


@dataclass(slots=True, kw_only=True)
class Effect:
    """What the pipeline needs to know of a call."""

    name: str
    args: Args
    traits: Traits
    judge: Callable[[Args], Awaitable[Verdict]] | None = None
    """Validates the arguments, or raises `Refusal`, and rules on them in place of `traits`."""
    schema: dict[str, Any] | None = None
    origin: Literal["reply", "step", "body", "node"] = "step"
    """A call in a recorded reply, a call that code makes, a function member, or a graph's node."""
    in_doubt: bool = False
    """It may repeat an earlier call that took effect, so it asks first."""
    secrets: Sequence[str] = ()
    """Kept out of the result, as the environment's API keys are."""
    enclosing: Sequence[str] = ()
    """The names of the code around it that may have effects, which a pause would repeat."""


class _Unanswered(BaseException):
    """Ends an attempt whose question a person has rejected."""


class ToolExecution:
    """The call at `step` of an assignment. Nothing else writes a call's start mark.

    `run` takes it from end to end. Whoever makes the call by other means awaits `begin`, and then,
    unless that gave the outcome, `finish` or `abandon`.
    """

    def __init__(self, ctx: AssignmentContext, step: str, effect: Effect) -> None:
        self.ctx = ctx
        self.step = step
        self.effect = effect
        self.args = effect.args
        """The arguments to run with, which a person may have edited."""
        self.attempt = 0
        self.record: Callable[[CallEnded], None] = ctx.journal.append
        """Takes the result of a call that ran. Middleware that may redact it puts this off."""
        self.error: Exception | None = None
        """What the last attempt raised."""
        self._is_approved = self._has_lost_interrupt = False
        self._shown: Question | None = None
        self._approved: dict[str, Args] = {}
        self._responses: list[tuple[Question, Any]] = []
        self._slot = AsyncExitStack()

    async def run(
        self, runner: Runner, config: RunnableConfig | None = None, *, in_graph: bool = False
    ) -> CallEnded:
        """The one outcome of the call, from the journal or from awaiting `runner`.

        `runner` gets `config`, by default the member's, with the idempotency key. Its
        `interrupt()` raises a request of this call, unless it is `in_graph`, which answers it.
        """
        while not (ended := await self.begin()):
            try:
                own = config or self.ctx.config
                own = (
                    own
                    if in_graph
                    else interruptible(own, [a for _, a in self._responses], self._lose)
                )
                if output := await self._attempt(runner, own):
                    return await self.finish(output)
            finally:
                await self.abandon()
        return ended

    async def begin(self) -> CallEnded | None:
        """The outcome, if the call is not to run. Otherwise it has a slot and a mark on disk."""
        if ended := self.ctx.get(CallEnded, self.step):
            return ended
        if ended := await self._next_attempt():
            self.ctx.journal.append(ended)
            return ended
        try:
            await self._admit()
            await self._mark()
        except BaseException:
            await self.abandon()
            raise
        return None

    async def finish(self, output: ToolOutput) -> CallEnded:
        """Record what the call gave, without secrets and within bounds."""
        ctx = self.ctx
        output = output.redacted([*self.effect.secrets, *ctx.run.api_keys]).bounded()
        ended = output.record(ctx.key, self.step, self._edited)
        try:
            with ctx.run.activity.working():
                await self.abandon()
                for step in ctx.after_call:
                    await step(self.effect.traits.read_only)
        finally:
            self.record(ended)
        return ended

    async def abandon(self) -> None:
        """Give up the slot. Unless the attempt was suspended, its outcome is now unknown."""
        await self._slot.aclose()

    def suspend(self, question: Question | None = None) -> None:
        """Record that the attempt stopped at a known point, so that it may run again unasked."""
        self.ctx.journal.append(
            CallSuspended(key=self.ctx.key, step=self._place, question=question)
        )

    @property
    def enclosing(self) -> Sequence[str]:
        """`Effect.enclosing` for the calls that this one makes."""
        effect = self.effect
        return effect.enclosing if effect.traits.idempotent else (*effect.enclosing, effect.name)

    @property
    def was_skipped(self) -> bool:
        """Whether a person chose to go on without knowing if the call took effect."""
        ended, started = self.ctx.get(CallEnded, self.step), self.ctx.get(CallStarted, self.step)
        is_known = started and self.ctx.get(CallSuspended, f"{self.step}@{started.attempt}")
        return bool(ended and ended.status == "rejected" and not is_known)

    async def _next_attempt(self) -> CallEnded | None:
        """Settle the attempts on record, and pass the gate with a new one."""
        ended = None
        if self.attempt == 0 and self._asked_before():
            ended = await self._get_approval()
        while ended is None:
            if (self.attempt or self.effect.in_doubt) and (ended := await self._settle()):
                break
            self.attempt += 1
            started = self.ctx.get(CallStarted, self.step)
            if started is None or started.attempt < self.attempt:
                return await self._gate()
        return ended

    async def _gate(self) -> CallEnded | None:
        """Apply today's policy. An approval satisfies "ask" and never overrides "deny"."""
        self.ctx.scope.check()
        judge = self.effect.judge
        try:
            verdict = await self._busy(judge(self.args)) if judge else self.effect.traits.policy
        except Refusal as refusal:
            return self._ended(str(refusal), "error")
        if verdict == "deny":
            return self._ended(f"Policy forbids this call of {self.effect.name}.", "rejected")
        if verdict == "ask" and not self._is_approved:
            return await self._get_approval() or await self._gate()
        return None

    async def _get_approval(self) -> CallEnded | None:
        try:
            self._shown = self._asked_before() or await self._busy(self._question())
        except Refusal as refusal:
            return self._ended(str(refusal), "error")
        decision = await self.ctx.ask_person(self.step, self._shown, call=self.step)
        self._is_approved = True
        if decision.args is not None:
            self.args = decision.args
        return self._decided(decision, "A person rejected this call, so it did not run.")

    def _asked_before(self) -> Question | None:
        if asked := self.ctx.journal.view.asked:
            id = self.ctx.request_id(self.step, Question(self.effect.name, self.args))
            return asked[id].question if id in asked else None
        return None

    async def _question(self) -> Question:
        effect = self.effect
        text = await effect.traits.description(plain(self.args), self.ctx.config)
        text = text or f"{self.ctx.path} wants to call {effect.name}."
        if effect.enclosing:
            text += f"\n{restart_warning(effect.enclosing)}"
        return Question(
            effect.name, self.args, text, allowed=effect.traits.decisions, schema=effect.schema
        )

    async def _busy(self, work: Awaitable[T]) -> T:
        """A slow policy is no lull in the run, and counts against the member's time-out."""
        with self.ctx.run.activity.working():
            async with self.ctx.lease.deadline():
                return await work

    async def _admit(self) -> None:
        if self._is_free:
            # The calls inside it do their own spending, and give up its slot when they wait.
            await self.ctx.begin()
            self.ctx.team.admit(Usage())
        else:
            await self._slot.enter_async_context(self.ctx.spending(_ONE_CALL))

    async def _mark(self) -> None:
        is_named = self.effect.origin == "step"
        self.ctx.journal.append(
            CallStarted(
                key=self.ctx.key,
                step=self.step,
                attempt=self.attempt,
                name=self.effect.name if is_named else "",
                args=self.args if is_named else self._edited,
                free=self._is_free,
                read_only=self.effect.traits.read_only,
            )
        )
        try:
            await self.ctx.journal.flush()
        except asyncio.CancelledError:
            self.suspend()
            raise

    async def _attempt(self, runner: Runner, config: RunnableConfig) -> ToolOutput | None:
        """None where the attempt stopped without a result."""
        ctx, is_idempotent = self.ctx, self.effect.traits.idempotent
        try:
            async with ctx.lease.deadline(outer=self._is_free):
                return await _apart(self._call(runner, config))
        except (Parked, StoreError):
            raise
        except _Unanswered:
            pass
        except (MemberApprovalPause, GraphInterrupt) as pause:
            self.suspend(_question_of(pause, self.effect.name))
        except Suspended:
            self.suspend()
            raise
        except TimedOut:
            if is_idempotent:
                raise
            ctx.lease.renew()
        except Exception as error:
            self.error = error
            if is_idempotent or not isinstance(error, OutcomeUnknown):
                raised = "" if isinstance(error, Refusal) else class_of(error)
                return ToolOutput(_reason(error), "error", raised=raised)
        return None

    async def _call(self, runner: Runner, config: RunnableConfig) -> ToolOutput:
        ctx = self.ctx
        key = digest(ctx.journal.run, ctx.key, self.step.partition("#")[0], length=32)
        config = {**config, "configurable": {**config["configurable"], "idempotency_key": key}}
        var_child_runnable_config.set(config)
        running.set(Call(key, ctx.path, self.attempt, self._approved, self._shown, self._responses))
        ask_in_place.set(self._ask_in_place)
        try:
            output = await runner(plain(self.args), config)
        except SystemExit as error:
            raise Refusal(describe(error)) from None
        if self._has_lost_interrupt:
            raise Refusal(_LOST_INTERRUPT)
        return output

    def _lose(self) -> None:
        self._has_lost_interrupt = True

    async def _ask_in_place(self, value: Any) -> Any:
        """The journal gets what it would for `interrupt(value)`, so a resume can settle it."""
        question = open_question(self.effect.name, plain(value))
        self.suspend(question)
        async with BusySpan(self.ctx.lease).away():
            if await self._settle():
                raise _Unanswered
        self.ctx.team.admit(_ONE_CALL)
        self.attempt += 1
        await self._mark()
        return self._responses[-1][1]

    async def _settle(self) -> CallEnded | None:
        """Settle an attempt that has no result. None means that there is to be another."""
        ctx, effect = self.ctx, self.effect
        suspended = ctx.get(CallSuspended, self._place)
        if suspended is None and not effect.traits.idempotent:
            if requests := awaited_inside(ctx, self.step, self.attempt):
                # It stopped inside other calls. Once those are settled, it runs again around them.
                await ctx.team.gather(map(ctx.decision, requests))
                self.suspend()
                return None
            case = "repeat" if effect.origin == "step" and not self.attempt else effect.origin
            question = unknown_outcome(effect.name, self.args, case)
            decision = await ctx.ask_person(self._place, question, call=self.step)
            self._is_approved = True
            return self._decided(decision, _SKIPPED)
        if suspended is None or (asked := suspended.question) is None:
            return None
        decision = await ctx.ask_person(self._place, asked, call=self.step)
        if "approve" not in asked.allowed and decision.type == "respond":
            self._responses.append((asked, decision.message))
            return None
        self._approved[asked.name] = asked.args if decision.args is None else decision.args
        return self._decided(decision, f"A person rejected {asked.name}.")

    def _decided(self, decision: Decided, rejection: str) -> CallEnded | None:
        if decision.type == "reject":
            reason = f" Reason: {decision.message}" if decision.message else ""
            return self._ended(rejection + reason, "rejected")
        return self._ended(decision.message, "ok") if decision.type == "respond" else None

    def _ended(self, result: Any, status: CallStatus) -> CallEnded:
        return ToolOutput(result, status).record(self.ctx.key, self.step, self._edited)

    @property
    def _place(self) -> str:
        return f"{self.step}@{self.attempt}"

    @property
    def _is_free(self) -> bool:
        return self.effect.origin in ("body", "node")

    @property
    def _edited(self) -> Args | None:
        return None if self.args is self.effect.args else self.args


def mark_free(ctx: AssignmentContext, step: str, name: str = "", args: Args | None = None) -> None:
    """Mark the start of a call of a team's own tool, which has no effect and needs no gate."""
    ctx.check()
    ctx.journal.append(CallStarted(key=ctx.key, step=step, name=name, args=args, free=True))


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


def _question_of(pause: MemberApprovalPause | GraphInterrupt, name: str) -> Question:
    if isinstance(pause, MemberApprovalPause):
        return Question(pause.name or name, plain(pause.arguments), pause.description)
    return open_question(name, plain(pause.args[0][0].value))


def open_question(name: str, value: Any) -> Question:
    """What `interrupt(value)` asks."""
    text = value.get("message") if isinstance(value, dict) else value
    text = text if isinstance(text, str) else f"{name} needs an answer."
    return Question(name, {"value": value}, text, allowed=("respond", "reject"))
