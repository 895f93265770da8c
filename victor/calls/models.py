"""The pipeline of one model call: admit, mark, call, record, retry."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TypeVar

from victor.errors import StoreError
from victor.journal.records import ModelFailed, ModelStarted, Replied, Step
from victor.journal.view import Usage
from victor.runtime.retries import back_off, reason_for
from victor.runtime.seat import Seat
from victor.runtime.signals import Failure

T = TypeVar("T")

_ONE_CALL = Usage(model_calls=1)


class ModelExecution:
    """The model call at `step` of an assignment. Nothing else writes a model's start mark.

    `run` makes the call. Whoever makes it by other means awaits `begin` before each attempt, and
    after one that failed calls `fail` and awaits `may_retry`. Either way the reply goes to
    `finish`, once it is in the form in which it may be stored.
    """

    def __init__(self, seat: Seat, step: Step, secrets: Sequence[str] = ()) -> None:
        self.seat = seat
        self.step = step
        self.error: BaseException | None = None
        """What the last failed attempt raised."""
        self._secrets = secrets

    async def run(
        self, send: Callable[[], Awaitable[T]], mend: Callable[[Exception], bool] = lambda _: False
    ) -> T:
        """Await `send()` until it succeeds, or raise `Failure`.

        `mend` is given each error. It returns True if it has changed the request so that the
        error will not recur, and the next attempt then neither waits nor counts as a retry.
        """
        retries = 0
        while True:
            try:
                async with self._admitted():
                    await self._mark()
                    async with self.seat.shift.deadline():
                        return await send()
            except StoreError:
                raise
            except Exception as error:
                self.fail(error)
                if not mend(error):
                    await back_off(self.seat, error, retries, self._secrets)
                    retries += 1

    async def begin(self) -> None:
        """Return once an attempt is within the limits and has its mark on disk."""
        async with self._admitted():
            await self._mark()

    def finish(self, reply: Replied) -> None:
        self.seat.journal.append(reply)

    def fail(self, error: BaseException) -> None:
        self.error = error
        reason = reason_for(error, self._secrets)
        self.seat.journal.append(ModelFailed(key=self.seat.key, step=self.step, error=reason))

    def _admitted(self) -> AbstractAsyncContextManager[None]:
        return self.seat.spending(_ONE_CALL)

    async def _mark(self) -> None:
        seat = self.seat
        earlier = seat.get(ModelStarted, self.step)
        attempt = earlier.attempt + 1 if earlier else 1
        seat.journal.append(ModelStarted(key=seat.key, step=self.step, attempt=attempt))
        await seat.journal.flush()


async def may_retry(seat: Seat, error: Exception, retries: int) -> bool:
    """Wait until a call that has had `retries` may be made again. False if it may not."""
    try:
        await back_off(seat, error, retries)
    except Failure:
        return False
    return True
