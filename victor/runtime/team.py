"""What the assignments of one team share, and a formation of the user's has no need to see."""

import asyncio
import math
from collections.abc import Awaitable, Coroutine, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

from pydantic import BaseModel

from victor.journal.plain import as_data
from victor.journal.records import Noted
from victor.journal.view import Usage
from victor.runtime.broker import Approver
from victor.runtime.limits import Limits
from victor.runtime.run import Run
from victor.runtime.signals import (
    Dismissed,
    Failure,
    MemberApprovalPause,
    MemberFailed,
    Scope,
    Stop,
    TimedOut,
    Unresolved,
)
from victor.runtime.slots import Slots

T = TypeVar("T")

# When strands end differently, the run takes the ending that comes last here. Anything else, such
# as a failed store, outranks them all. A person answers before a failure is reported, since only
# a reported failure is retried.
_PRECEDENCE = (Failure, TimedOut, MemberApprovalPause, Dismissed, Stop)
_BATCH = 32


class TeamRuntime:
    """`key`, `path` and `scope` are those of the assignment that a nested team does for `outer`.

    The limits of an outer team bind a nested one too.
    """

    def __init__(
        self,
        run: Run,
        *,
        limits: Limits | None = None,
        approver: Approver | None = None,
        outer: "TeamRuntime | None" = None,
        key: str = "",
        path: str = "",
        scope: Scope | None = None,
    ) -> None:
        self.run = run
        self.key = key
        self.path = path
        self.scope = Scope(scope or run.scope)
        self.approver: Approver | None = approver or (outer.approver if outer else None)
        self.pools: tuple[Slots, ...] = outer.pools if outer else ()
        self.bounds: tuple[tuple[str, Limits], ...] = outer.bounds if outer else ()
        if limits:
            self.pools = (Slots(limits.parallel), *self.pools)
            self.bounds = ((path, limits), *self.bounds)
        self.has_items = False
        self.output: type[BaseModel] | None = None
        """The type in which an enclosing team wants the answer."""
        self.details: dict[str, Any] = {}
        self.outcomes: dict[str, Any] = {}
        """The last result or failure of each member."""
        self.basis: list[str] = []
        """The keys of the assignments that the answer rests on, if it does not rest on all."""
        self.memory: dict[str, Any] = {}
        """What each member remembers between assignments."""
        self.defaults: dict[str, Any] = {}
        """Options of every assignment, unless it sets its own. Lent tools add up."""

    def path_of(self, id: str) -> str:
        return f"{self.path}/{id}" if self.path else id

    async def gather(self, strands: Iterable[Awaitable[T]], *, queued: bool = False) -> list[T]:
        """Run all at once. One that fails or waits holds no other back, and none is abandoned.

        They start in batches, so that the event loop stays responsive. If they are `queued`, a
        batch also waits until nobody else wants a slot, so the caller must not hold one.
        """
        strands = list(strands)
        if len(strands) == 1:
            return [await strands[0]]
        tasks: dict[int, asyncio.Future[T]] = {}
        results: dict[int, T] = {}

        def keep_result_only(place: int, task: asyncio.Future[T]) -> None:
            if not task.cancelled() and not task.exception():
                results[place] = tasks.pop(place).result()

        for place, strand in enumerate(strands):
            if place and place % _BATCH == 0:
                try:
                    await self._make_room(queued)
                except asyncio.CancelledError:
                    await _cancel([*tasks.values(), *strands[place:]])
                    raise
            tasks[place] = asyncio.ensure_future(strand)
            tasks[place].add_done_callback(partial(keep_result_only, place))
        await asyncio.gather(*tasks.values(), return_exceptions=True)
        if raised := [error for task in tasks.values() if (error := task.exception())]:
            worst = max(raised, key=rank)
            if isinstance(worst, MemberFailed):
                raise together([error for error in raised if isinstance(error, Failure)])
            raise worst
        return [tasks[n].result() if n in tasks else results[n] for n in range(len(strands))]

    async def _make_room(self, queued: bool) -> None:
        with self.run.activity.working():
            await asyncio.sleep(0)
            for pool in self.pools if queued else ():
                await pool.acquire(math.inf)
                pool.release()

    def noted(self, key: str) -> Any:
        """The value noted at `key`, or None."""
        noted = self.run.journal.get(Noted, self.key, key)
        return noted.value if noted else None

    def note(self, key: str, value: T, *, event: str = "") -> T:
        """Record plain data that depends on timing. On replay, the recorded value is returned."""
        noted = self.run.journal.get(Noted, self.key, key)
        if noted is None:
            noted = Noted(key=self.key, step=key, value=as_data(value), event=event)
            self.run.journal.append(noted)
        recorded: T = noted.value
        return recorded

    def admit(self, wanted: Usage) -> None:
        """Raise `Stop` unless every enclosing team's limits allow `wanted`."""
        view, seconds = self.run.journal.view, self.run.activity.seconds()
        for path, limits in self.bounds:
            limits.admit(view.usage[path], wanted, seconds)
            if wanted.model_calls and path in view.uncounted:
                limits.require_count(view.uncounted[path])

    @property
    def limits(self) -> Limits:
        """The limits of the nearest team that has any."""
        return self.bounds[0][1]


async def _cancel(strands: Iterable[Awaitable[Any]]) -> None:
    """Cancel those that have started and wait for them, and see that no other starts."""
    started = []
    for strand in strands:
        if isinstance(strand, Coroutine):
            strand.close()
        else:
            started.append(asyncio.ensure_future(strand))
    await asyncio.gather(*(task for task in started if task.cancel()), return_exceptions=True)


def rank(error: BaseException) -> int:
    ranks = (place for place, kind in enumerate(_PRECEDENCE) if isinstance(error, kind))
    return next(ranks, len(_PRECEDENCE))


def together(failures: Sequence[Failure]) -> Failure:
    if len(failures) == 1:
        return failures[0]
    more = f" And {len(failures) - 5} more." if len(failures) > 5 else ""
    failure = Unresolved("failed", " ".join(map(str, failures[:5])) + more)
    failure.cause = "model" if any(f.cause == "model" for f in failures) else failures[0].cause
    failure.__cause__ = failures[0]
    return failure
