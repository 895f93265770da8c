"""Where members wait for people, and where every answer arrives."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from msgspec.structs import replace

from victor.errors import AnswerError
from victor.journal.decisions import (
    ActionRequest,
    action_request,
    check_decision,
    decisions_in,
    expiry_of,
    is_repeat,
    too_late,
)
from victor.journal.inbox import Grant, Inbox, StopRequest, standing
from victor.journal.journal import Journal
from victor.journal.records import Decided, Noted, Requested, Signature, Withdrawn
from victor.runtime.bridge import call_user
from victor.runtime.signals import Dismissed, Parked, Scope
from victor.text import describe

Approver: TypeAlias = Callable[[ActionRequest], Awaitable[Mapping[str, Any] | None]]

_log = logging.getLogger("victor")


@dataclass(slots=True)
class _Waiter:
    answer: asyncio.Future[Decided]
    scope: Scope
    approver: asyncio.Task[None] | None = None


class RequestBroker:
    """Answers come from an approver, the graph's interrupt or another process.

    All pass through the inbox, so that exactly one counts and nobody is told otherwise.
    """

    def __init__(self, journal: Journal, nudge: Callable[[], None]) -> None:
        self._journal = journal
        self._inbox = Inbox(journal.pages, journal.run)
        self._nudge = nudge
        self._waiters: dict[str, _Waiter] = {}
        self._parked: set[str] = set()
        self.errors: list[str] = []
        """Why the latest answers were refused."""

    @property
    def has_waiters(self) -> bool:
        return bool(self._waiters)

    @property
    def has_parked(self) -> bool:
        return bool(self._parked)

    @property
    def is_asking(self) -> bool:
        """Whether an approver has yet to reply."""
        return any(w.approver and not w.approver.done() for w in self._waiters.values())

    @property
    def waits(self) -> list[Requested]:
        """The waits in which a member is now, oldest first. No other may take a signal."""
        return [wait for id, wait in self._journal.view.waits.items() if id in self._waiters]

    def end_waits(self, now: float) -> None:
        """End those that are signalled or due. Take in the signals sent until `now` first.

        Only the earliest of each assignment ends in one call. A function that races its waits so
        sees the one that came first, however late it is resumed, and can cancel the others.
        """
        signals = self._journal.view.signals
        woken: set[str] = set()
        reserved: set[str] = set()
        for wait in signals.in_order(self.waits):
            outcome, event = signals.outcome(wait, now), wait.question.name
            if wait.key in woken:
                # Its signal must not go to a younger wait meanwhile.
                reserved.add(event)
            elif outcome and not (outcome.signal and event in reserved):
                woken.add(wait.key)
                self._deliver(outcome)

    def take_parked(self) -> set[str]:
        """The ids of the requests whose members were unwound since the last call."""
        parked, self._parked = self._parked, set()
        return parked

    async def wait(self, request: Requested, scope: Scope, approver: Approver | None) -> Decided:
        """Store the request unless it is stored, and wait for its decision."""
        if not self._journal.view.open(request.id):
            self._journal.append(self._with_deadline(request))
        request = self._journal.view.asked[request.id]
        waiter = _Waiter(asyncio.get_running_loop().create_future(), scope)
        self._waiters[request.id] = waiter
        if approver:
            waiter.approver = asyncio.Task(self._consult(approver, request))
            waiter.approver.add_done_callback(lambda _: self._nudge())
        self._nudge()
        try:
            return await waiter.answer
        finally:
            self._waiters.pop(request.id, None)
            if waiter.approver:
                waiter.approver.cancel()

    def _with_deadline(self, request: Requested) -> Requested:
        """One that is raised again keeps the terms under which it may have got approvals."""
        if earlier := self._journal.view.asked.get(request.id):
            question = request.question.under(earlier.question.rule)
            return replace(request, question=question, deadline=earlier.deadline)
        expires = request.question.rule.expires
        return replace(request, deadline=round(time.time() + expires, 3)) if expires else request

    async def approvals(self, request: Requested) -> list[Signature]:
        return await self._inbox.approvals(request)

    async def submit(self, answers: Sequence[object], late: Mapping[str, str]) -> None:
        """Apply the graph's resume values. LangGraph repeats old ones, which change nothing.

        Refusals are logged too, since the run may end with no further interrupt to carry them.
        `late` has one for each request of a superseded run that the caller has tried to answer.
        """
        view = self._journal.view
        for number, answer in enumerate(answers, 1):
            self.errors = []
            try:
                decisions = decisions_in(answer)
            except AnswerError as error:
                self.errors.append(str(error))
                continue
            for decision in decisions:
                if request := view.requests.get(decision["id"]):
                    await self._decide(request, decision, "resume")
                elif decision["id"] not in view.asked and decision["id"] not in late:
                    self.errors.append(f"This run has no request {decision['id']!r}.")
                if number == len(answers):  # The errors of the others are dropped.
                    self._notice_overruled(decision)
        self.errors += late.values()
        for refusal in self.errors:
            _log.warning("%s", refusal)

    def _notice_overruled(self, decision: Mapping[str, Any]) -> None:
        request = self._journal.view.asked.get(decision["id"])
        first = request and self._journal.get(Decided, request.key, request.id)
        if request and first and not is_repeat(first, decision.get("type"), decision.get("by")):
            self.errors.append(too_late(request, first))

    async def collect(self) -> StopRequest | None:
        """Apply what other processes have posted, and return their request to stop, if any.

        What is overdue expires last, so that an answer which was stored in time counts.
        """
        requests = list(self._journal.view.requests)
        decisions, stop = await self._inbox.collect(requests, self._journal.epoch)
        for decision in decisions:
            self._deliver(decision)
        await self._apply_grants()
        for request in list(self._journal.view.requests.values()):
            if request.is_overdue(time.time()):
                self._deliver(await self._inbox.offer(request, expiry_of(request)))
        return stop

    def park(self) -> None:
        """Unwind every waiting member. Their requests stay open."""
        for id in list(self._waiters):
            self._parked.add(id)
            self._wake(id, Parked())

    def unwind_closed(self) -> None:
        """Unwind the members whose scope has been closed."""
        for id, waiter in list(self._waiters.items()):
            if signal := waiter.scope.signal:
                if isinstance(signal, Dismissed):
                    self.withdraw(id)
                self._wake(id, signal)

    def withdraw(self, id: str) -> None:
        if request := self._journal.view.open(id):
            self._journal.append(Withdrawn(key=request.key, step=id))

    async def _apply_grants(self) -> None:
        """Grants are read afresh each time, so that none is used after its withdrawal."""
        changes = await self._inbox.grant_changes()
        for number, change in enumerate(changes):
            if not self._journal.get(Noted, "", step := f"grant/{number}"):
                value = {"member": change.member, "name": change.name, "on": change.on}
                self._journal.append(Noted(step=step, value=value, event="grant"))
        for request in list(self._journal.view.requests.values()) if changes else ():
            if grant := _grant_for(request, changes):
                signature = Signature(grant.at or time.time(), "grant", grant.by)
                approval = Decided(step=request.id, type="approve", signatures=(signature,))
                self._deliver(await self._inbox.offer(request, approval))

    async def _consult(self, approver: Approver, request: Requested) -> None:
        try:
            await self._journal.flush()
            action = action_request(request, await self.approvals(request))
            decision = await call_user(approver, action)
            if decision is not None:
                await self._decide(request, decision, "approver")
        except Exception as error:
            self.errors.append(f"The approver failed on request {request.id}: {describe(error)}")

    async def _decide(self, request: Requested, decision: object, via: str) -> None:
        try:
            self._deliver(await self._inbox.offer(request, check_decision(request, decision, via)))
        except AnswerError as error:
            self.errors.append(str(error))

    def _deliver(self, decision: Decided | None) -> None:
        if decision and (request := self._journal.view.open(str(decision.step))):
            decision = replace(decision, key=request.key)
            self._journal.append(decision)
            self._wake(request.id, decision)

    def _wake(self, id: str, outcome: Decided | BaseException) -> None:
        waiter = self._waiters.pop(id, None)
        if waiter is None or waiter.answer.done():
            return
        self._nudge()
        if isinstance(outcome, Decided):
            waiter.answer.set_result(outcome)
        else:
            waiter.answer.set_exception(outcome)


def _grant_for(request: Requested, changes: Sequence[Grant]) -> Grant | None:
    """The last of the standing grants that approve `request` and came before its deadline."""
    in_time = [change for change in changes if not request.is_overdue(change.at)]
    granted = standing(changes) & standing(in_time)
    if not request.is_granted(granted):
        return None
    names = {request.question.name, *request.question.offered}
    used = granted & {(request.member, name) for name in names}
    return next(change for change in reversed(in_time) if (change.member, change.name) in used)
