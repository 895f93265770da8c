"""The pipeline of one model call: admit, pace, mark, call, record, retry."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from msgspec.structs import replace

from victor.calls.pacing import PacedCall, paced_call
from victor.errors import StoreError
from victor.journal.records import ModelFailed, ModelStarted, ModelWaiting, Replied, Step
from victor.journal.view import Usage
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.retries import back_off, is_refusal, reason_for
from victor.runtime.signals import Failure, Interrupted, Stopped

T = TypeVar("T")

_ONE_CALL = Usage(model_calls=1)
_CUT_SHORT = "A person cut this call short."
_LONG_WAIT = 1.0
"""From this many seconds, watchers are told of a wait, and other members may have the slot."""


class ModelExecution:
    """The model call at `step` of an assignment. Nothing else writes a model's start mark.

    `run` makes the call. Whoever makes it by other means awaits `begin` before each attempt,
    inside a `PacedCall.attempt`, and after one that failed calls `fail` and awaits `may_retry`.
    Either way the reply goes to `finish`, once it is in the form in which it may be stored.
    """

    def __init__(self, ctx: AssignmentContext, step: Step, secrets: Sequence[str] = ()) -> None:
        self.ctx = ctx
        self.step = step
        self.error: BaseException | None = None
        """What the last failed attempt raised."""
        self._secrets = secrets

    async def run(
        self,
        model: Any,
        send: Callable[[], Awaitable[T]],
        mend: Callable[[Exception], bool] = lambda _: False,
    ) -> T:
        """Await `send()`, which calls `model`, until it succeeds, or raise `Failure`.

        `mend` is given each error. It returns True if it has changed the request so that the
        error will not recur, and the next attempt then neither waits nor counts as a retry.

        Raises `Interrupted` if the request lacks a message that is to come before it.
        """
        ctx, retries = self.ctx, 0
        paced = PacedCall(model, ctx.team.limits.rate_limit_patience)
        while True:
            try:
                with paced.attempt():
                    async with ctx.spending(_ONE_CALL):
                        await self._take_turn()
                        if ctx.mail.is_due:
                            raise Interrupted
                        await self._mark()
                        return await self._send(send)
            except StoreError:
                raise
            except Exception as error:
                self.fail(error)
                if not paced.is_patient and not mend(error):
                    async with ctx.mail.interruptible():
                        await back_off(ctx, error, retries, self._secrets)
                    retries += 1

    async def begin(self) -> None:
        """Return once an attempt is within the limits, has its turn and has its mark on disk."""
        async with self.ctx.spending(_ONE_CALL):
            await self._take_turn()
            await self._mark()

    def finish(self, reply: Replied) -> None:
        ctx = self.ctx
        is_known, ctx.author = reply.author == ctx.author, reply.author or ctx.author
        ctx.journal.append(replace(reply, author="") if is_known and not reply.extras else reply)

    def fail(self, error: BaseException) -> None:
        self.error = error
        reason = reason_for(error, self._secrets)
        self.ctx.journal.append(
            ModelFailed(key=self.ctx.key, step=self.step, error=reason, refused=is_refusal(error))
        )

    def cut_short(self) -> None:
        self.ctx.journal.append(ModelFailed(key=self.ctx.key, step=self.step, error=_CUT_SHORT))

    async def _send(self, send: Callable[[], Awaitable[T]]) -> T:
        try:
            async with self.ctx.mail.interruptible(), self.ctx.lease.deadline():
                return await send()
        except (Interrupted, Stopped):
            self.cut_short()
            raise

    async def _wait(self, paced: PacedCall) -> None:
        ctx, is_told = self.ctx, False

        def check(waited: float) -> None:
            nonlocal is_told
            ctx.check()
            ctx.team.admit(_ONE_CALL)
            cause, seconds = paced.obstacle()
            # A blocked thread may be of a pool that the borrower of the slot would wait for.
            if seconds >= _LONG_WAIT and paced.has_patience() and not paced.is_blocking:
                ctx.lease.lend()
            if not is_told and (is_told := bool(cause) and waited + seconds >= _LONG_WAIT):
                ctx.journal.append(
                    ModelWaiting(key=ctx.key, step=self.step, cause=cause, seconds=round(seconds))
                )

        with ctx.lease.untimed():
            while not await paced.take_turn(check, lambda: not ctx.lease.is_lent):
                await ctx.begin()

    async def _take_turn(self) -> None:
        paced = paced_call.get()
        if paced and not paced.is_claimed and not paced.try_turn():
            await self._wait(paced)

    async def _mark(self) -> None:
        ctx = self.ctx
        earlier = ctx.get(ModelStarted, self.step)
        attempt = earlier.attempt + 1 if earlier else 1
        ctx.journal.append(ModelStarted(key=ctx.key, step=self.step, attempt=attempt))
        await ctx.journal.flush()


async def may_retry(ctx: AssignmentContext, error: Exception, retries: int) -> bool:
    """Wait until a call that has had `retries` may be made again. False if it may not."""
    try:
        await back_off(ctx, error, retries)
    except Failure:
        return False
    return True
