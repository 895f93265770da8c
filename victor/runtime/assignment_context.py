"""A member's place in a run for the length of one assignment."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import cached_property
from typing import Any, Protocol, TypeVar

from langchain_core.runnables import RunnableConfig
from msgspec.structs import replace

from victor.errors import ConfigurationError
from victor.journal.records import (
    Decided,
    Noted,
    Question,
    Record,
    Requested,
    Step,
)
from victor.journal.view import Usage
from victor.journal.waits import Condition
from victor.runtime.mail import Mail
from victor.runtime.signals import Dismissed, Failure, Scope, TimedOut
from victor.runtime.slots import SlotLease
from victor.runtime.team import TeamRuntime
from victor.text import digest

R = TypeVar("R", bound=Record)


class Assignee(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def timeout(self) -> float | None: ...


class AssignmentContext:
    def __init__(self, team: TeamRuntime, member: Assignee, key: str, priority: int) -> None:
        self.team = team
        self.run = team.run
        self.journal = team.run.journal
        self.member = member
        self.key = key
        self.path = team.path_of(member.id)
        self.scope = Scope(team.scope)
        self.mail = Mail(self.run.steering, key, self.scope)
        self.lease = SlotLease(team.pools, self.run.activity, priority, member.timeout)
        self.said: str | None = None
        """Text that the journal holds already, so that the result need not be stored again."""
        self.author = ""
        """The model that gave the last reply in this entry, which the next need not name again."""
        self.value: Any = None
        """The member's answer, once it has given one."""
        self.in_call: list[Callable[[str], None]] = []
        """Each is given a call's step, in the context in which that call is about to run."""
        self.after_call: list[Callable[[bool], Awaitable[None]]] = []
        """Each follows a call that ran, and is told whether the call only reads."""

    @cached_property
    def config(self) -> RunnableConfig:
        return self.run.node.member_config(self.path)

    def configure(self, **values: Any) -> None:
        """Add to what this member's tools find under `config["configurable"]`."""
        self.config["configurable"] = {**self.config["configurable"], **values}

    def get(self, kind: type[R], step: Step = "") -> R | None:
        return self.journal.get(kind, self.key, step)

    def note(self, step: str, value: Any = True, event: str = "") -> Any:
        """Record `value` at `step` unless one is there, and return the one on record."""
        if noted := self.get(Noted, step):
            return noted.value
        self.journal.append(Noted(key=self.key, step=step, value=value, event=event))
        return value

    def check(self) -> None:
        """Raise if this member may start nothing new."""
        self.run.heed_drain()
        self.scope.check()
        if self.lease.timed_out:
            raise TimedOut

    async def begin(self) -> None:
        """Wait for a slot in which to do something new."""
        self.check()
        await self.lease.hold()
        self.check()

    async def resume(self) -> None:
        """Take back the slot, and with it the time-out, that a wait gave up."""
        await self.lease.hold()
        self.lease.release_if_idle()
        if isinstance(self.scope.signal, Dismissed) and not self.lease.busy:
            self.lease.release()

    @asynccontextmanager
    async def spending(self, wanted: Usage) -> AsyncIterator[None]:
        """Keep a slot for one call. Append its start mark first, with no `await` before it."""
        self.lease.busy += 1
        try:
            await self.begin()
            self.team.admit(wanted)
            yield
        finally:
            self.lease.busy -= 1
            self.lease.release_if_idle()

    def request_id(self, step: str, question: Question) -> str:
        """Covers the arguments, so that a decision cannot pass to a call with other ones."""
        return digest(self.journal.run, self.key, step, question.name, question.args, length=12)

    def request(self, step: str, question: Question, call: str = "") -> Requested:
        id = self.request_id(step, question)
        return Requested(key=self.key, step=id, member=self.path, question=question, call=call)

    async def ask_person(self, step: str, question: Question, *, call: str = "") -> Decided:
        """A person's decision on `question`, asked at most once."""
        return await self.decision(self.request(step, question, call))

    async def wait(self, step: str, condition: Condition, *, call: str = "") -> Decided:
        """How the wait at `step` ends. Its deadline is the one that it first had.

        Unlike a request's, its id holds in a fork too, where no signal would come a second time.
        """
        if condition.event and not self.run.node.durable:
            raise ConfigurationError(
                f"{self.path!r} waits for {condition.event!r}, which nobody could signal. "
                "Give the graph a checkpointer."
            )
        id = digest(self.key, step, condition.event, length=12)
        wait = Requested(
            key=self.key,
            step=id,
            member=self.path,
            question=condition.question,
            call=call,
            deadline=condition.deadline,
        )
        return await self.decision(wait)

    async def decision(self, request: Requested) -> Decided:
        """The decision on `request`, or on the last of those to which it escalates."""
        decided = await self._decision(request)
        request = self.journal.view.asked[request.id]
        if not (decided.expired and (rule := request.question.rule.escalate)):
            return decided
        id, question = digest(request.id, "escalated", length=12), request.question.under(rule)
        return await self.decision(
            replace(request, step=id, question=question, deadline=None, escalates=request.id)
        )

    async def _decision(self, request: Requested) -> Decided:
        if decided := self.get(Decided, request.id):
            return decided
        if isinstance(self.scope.signal, Dismissed):
            self.run.broker.withdraw(request.id)
        self.scope.check()
        with self.lease.idle():
            approver = None if request.is_wait else self.team.approver
            return await self.run.broker.wait(request, self.scope, approver)

    def give_up(self, step: str, reason: str, cause: str = "stuck") -> None:
        """Fail at `step`. Returns instead where this failure has since earned a retry."""
        generation = self.journal.view.generation_of(self.key)
        if self.note(f"gave up/{step}", generation) == generation:
            raise Failure(reason, cause)
