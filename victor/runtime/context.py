"""What a formation works with."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import TYPE_CHECKING, Any, TypeVar

from victor.errors import ConfigurationError
from victor.journal.records import Noted
from victor.journal.view import Usage
from victor.runtime.assignment import Assignment, Participant, Result, as_data
from victor.runtime.bridge import call_user
from victor.runtime.desk import Approver
from victor.runtime.hooks import AssignmentHook
from victor.runtime.limits import Limits
from victor.runtime.run import Run
from victor.runtime.seat import ACCEPTED, Seat
from victor.runtime.signals import (
    Dismissed,
    Failure,
    MemberApprovalPause,
    MemberFailed,
    Overdue,
    Scope,
    Stop,
    Unresolved,
)
from victor.runtime.slots import Slots
from victor.text import nearest

if TYPE_CHECKING:
    from langchain_core.messages import BaseMessage

T = TypeVar("T")

# When strands end differently, the run takes the ending that comes last here. Anything else, such
# as a failed store, outranks them all. A person answers before a failure is reported, since only
# a reported failure is retried.
_PRECEDENCE = (Failure, Overdue, MemberApprovalPause, Dismissed, Stop)


class RunContext:
    """One team's view of a run. Resuming runs its formation again, and recorded steps return."""

    def __init__(
        self,
        run: Run,
        members: Sequence[Participant],
        task: Any,
        *,
        items: Sequence[Any] | None = None,
        history: Sequence[BaseMessage] = (),
        limits: Limits | None = None,
        approver: Approver | None = None,
        seat: Seat | None = None,
    ) -> None:
        """`seat` is where this team sits in an outer one, whose limits bind it too."""
        self.run = run
        self.members = tuple(members)
        self.task = task
        self.items = items
        self.details: dict[str, Any] = {}
        """The formation's own part of `team_output`, kept also when it fails."""
        self.outcomes: dict[str, Result | MemberFailed] = {}
        """The last outcome of each member."""
        self.basis: list[str] = []
        """The keys of the assignments that the answer rests on, if it does not rest on all."""
        self.memory: dict[str, Any] = {}
        """What each member remembers between assignments."""
        self.key = seat.key if seat else ""
        self.path = seat.path if seat else ""
        self.scope: Scope = Scope(seat.scope if seat else run.scope)
        self.approver: Approver | None = approver or (seat.team.approver if seat else None)
        self.pools: tuple[Slots, ...] = seat.team.pools if seat else ()
        self.bounds: tuple[tuple[str, Limits], ...] = seat.team.bounds if seat else ()
        if limits:
            self.pools = (Slots(limits.parallel), *self.pools)
            self.bounds = ((self.path, limits), *self.bounds)
        self.hooks: tuple[AssignmentHook, ...] = seat.team.hooks if seat else ()
        """They see every assignment of this team and of those inside it, the first outermost."""
        self.defaults: dict[str, Any] = {"history": history}
        """Options of every assignment, unless it sets its own. Lent tools add up."""
        self._by_id = {member.id: member for member in members}
        self._keys: set[str] = set()

    def member(self, id: str) -> Participant:
        if id not in self._by_id:
            raise ConfigurationError(f"There is no member {id!r}. {nearest(id, self._by_id)}")
        return self._by_id[id]

    def path_of(self, id: str) -> str:
        return f"{self.path}/{id}" if self.path else id

    async def ask(
        self, member: Participant, task: Any, *, key: str | None = None, **options: Any
    ) -> Result:
        """Have `member` work on `task`, or raise `MemberFailed`. `options` are `Assignment`'s.

        `key` is the assignment's place in the formation, such as `round/2/critic`. It defaults to
        the member's id, and must be the same on every replay.
        """
        place = f"{self.key}/{key or member.id}".lstrip("/")
        if place in self._keys:
            raise ConfigurationError(f"Two assignments have the key {place!r}. Give each its own.")
        self._keys.add(place)
        tools = {t.name: t for t in (*self.defaults.get("tools", ()), *options.get("tools", ()))}
        settings = {**self.defaults, **options, "tools": [*tools.values()]}
        settings["after"] = options.get("after") or self.defaults.get("after", ())
        assignment = Assignment(task=task, **settings)
        try:
            self.outcomes[member.id] = result = await Seat(self, member, place, assignment).fill()
        except MemberFailed as failure:
            self.outcomes[member.id] = failure
            raise
        return result

    async def attempt(
        self, member: Participant, task: Any, **options: Any
    ) -> Result | MemberFailed | None:
        """Like `ask`, but a failure is returned, and so is None for a dismissed member."""
        try:
            return await self.ask(member, task, **options)
        except MemberFailed as failure:
            return failure
        except Dismissed as dismissed:
            if dismissed.scope is not self.scope:
                raise
            return None

    def tolerate(self, outcomes: Iterable[object], *, need: int = 0) -> None:
        """Go on without the failures among `outcomes`, which are then never tried again.

        Raises if fewer than `need` succeeded. Resuming then tries the failed ones again.
        """
        outcomes = list(outcomes)
        failures = [outcome for outcome in outcomes if isinstance(outcome, MemberFailed)]
        if failures and len(outcomes) - len(failures) < need:
            raise _together(failures)
        for failure in failures:
            if not self.run.journal.get(Noted, failure.key, ACCEPTED):
                self.run.journal.append(Noted(key=failure.key, step=ACCEPTED, value=True))

    async def gather(self, strands: Iterable[Awaitable[T]]) -> list[T]:
        """Run all at once. One that fails or waits holds no other back, and none is abandoned."""
        strands = list(strands)
        if len(strands) == 1:
            return [await strands[0]]
        tasks = [asyncio.ensure_future(strand) for strand in strands]
        await asyncio.gather(*tasks, return_exceptions=True)
        if raised := [error for task in tasks if (error := task.exception())]:
            worst = max(raised, key=rank)
            if isinstance(worst, MemberFailed):
                raise _together([error for error in raised if isinstance(error, Failure)])
            raise worst
        return [task.result() for task in tasks]

    def group(self) -> RunContext:
        """This context, with assignments that `dismiss` can end apart from all others."""
        group = copy.copy(self)
        group.scope = Scope(self.scope)
        return group

    def dismiss(self) -> None:
        """Let this group's members start no further call, and withdraw their requests."""
        self.scope.close(Dismissed(self.scope))
        self.run.desk.recall()

    def recall(self, key: str) -> Any:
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

    def report(self, key: str, text: str, **progress: Any) -> None:
        """Tell watchers how the formation stands, once. `text` says it in a line."""
        self.note(f"progress/{key}", {"text": text, **progress}, event="progress")

    async def step(self, key: str, function: Callable[..., Any], /, *args: Any) -> Any:
        """Call a function that is safe to repeat, and record its result as plain data."""
        if noted := self.run.journal.get(Noted, self.key, key):
            return noted.value
        self.scope.check()
        with self.run.activity.working():
            return self.note(key, await call_user(function, *args))

    def admit(self, wanted: Usage) -> None:
        """Raise `Stop` unless every enclosing team's limits allow `wanted`."""
        usage, seconds = self.run.journal.view.usage, self.run.activity.seconds()
        for path, limits in self.bounds:
            limits.admit(usage[path], wanted, seconds)

    @property
    def limits(self) -> Limits:
        """The limits of the nearest team that has any."""
        return self.bounds[0][1]

    def folder_of(self, result: Result) -> AbstractAsyncContextManager[str]:
        """Lend a folder that holds the files of `result`, for the formation's own checks."""
        shared = nullcontext(self.run.host.config["configurable"].get("workspace") or ".")
        return next(filter(None, (hook.folder_of(result) for hook in self.hooks)), shared)


def rank(error: BaseException) -> int:
    ranks = (place for place, kind in enumerate(_PRECEDENCE) if isinstance(error, kind))
    return next(ranks, len(_PRECEDENCE))


def _together(failures: Sequence[Failure]) -> Failure:
    if len(failures) == 1:
        return failures[0]
    more = f" And {len(failures) - 5} more." if len(failures) > 5 else ""
    failure = Unresolved("failed", " ".join(map(str, failures[:5])) + more)
    failure.cause = "model" if any(f.cause == "model" for f in failures) else failures[0].cause
    failure.__cause__ = failures[0]
    return failure
