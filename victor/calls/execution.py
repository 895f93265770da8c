"""The pipeline of one call: validate, judge, ask, admit, mark, run, redact, bound, record."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import AsyncExitStack
from typing import Any, TypeAlias, TypeVar

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.errors import GraphInterrupt

from victor.calls.clearance import Clearance
from victor.calls.current import ask_in_place, running
from victor.calls.effect import Effect
from victor.calls.results import ToolOutput, class_of
from victor.calls.traits import Args
from victor.compat.graphs import interruptible
from victor.errors import StoreError, VictorError
from victor.journal.plain import plain
from victor.journal.records import (
    CallEnded,
    CallStarted,
    CallSuspended,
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

__all__ = ["Effect", "ToolExecution", "mark_free", "open_question"]

T = TypeVar("T")
Runner: TypeAlias = Callable[[Args, RunnableConfig], Awaitable[ToolOutput]]

_LOST_INTERRUPT = (
    "A graph inside this call stopped at an interrupt, so what it was about to do was not done. It "
    "has no checkpoints, so nobody can answer. Gate its tools with the member's `policy`, or make "
    "it a member."
)
_ONE_CALL = Usage(tool_calls=1)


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
        self.record: Callable[[CallEnded], None] = ctx.journal.append
        """Takes the result of a call that ran. Middleware that may redact it puts this off."""
        self.error: Exception | None = None
        """What the last attempt raised."""
        self._clearance = Clearance(ctx, step, effect)
        self._has_lost_interrupt = False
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
                    else interruptible(own, [a for _, a in self._clearance.responses], self._lose)
                )
                if output := await self._attempt(runner, own):
                    return await self.finish(output)
            finally:
                await self.abandon()
        return ended

    async def clear(self) -> CallEnded | None:
        """The outcome, if the call is not to run. Otherwise a new `ToolExecution` may begin it."""
        if ended := self.ctx.get(CallEnded, self.step):
            return ended
        if ended := await self._clearance.next_attempt():
            self.ctx.journal.append(ended)
        return ended

    async def begin(self) -> CallEnded | None:
        """The outcome, if the call is not to run. Otherwise it has a slot and a mark on disk."""
        if ended := await self.clear():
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
        ended = output.record(ctx.key, self.step, self._clearance.edited)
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
            CallSuspended(key=self.ctx.key, step=self._clearance.place, question=question)
        )

    @property
    def args(self) -> Args:
        """The arguments to run with, which a person may have edited."""
        return self._clearance.args

    @property
    def attempt(self) -> int:
        return self._clearance.attempt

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
                args=self.args if is_named else self._clearance.edited,
                free=self._is_free,
                sandboxed=self._clearance.is_sandboxed,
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
        running.set(self._clearance.call(key))
        ask_in_place.set(self._ask_in_place)
        for enter in ctx.in_call:
            enter(self.step)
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
            if await self._clearance.settle():
                raise _Unanswered
        self.ctx.team.admit(_ONE_CALL)
        self._clearance.attempt += 1
        await self._mark()
        return self._clearance.responses[-1][1]

    @property
    def _is_free(self) -> bool:
        return self.effect.origin in ("body", "node")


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
