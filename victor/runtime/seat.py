"""A member's place in a run for the length of one assignment."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from langchain_core.runnables import RunnableConfig

from victor.errors import StoreError, TeamChangedError
from victor.journal.records import (
    Decided,
    MemberEnded,
    MemberStarted,
    Noted,
    Question,
    Record,
    Requested,
    Step,
)
from victor.journal.view import Usage
from victor.runtime.assignment import Assignment, Participant, Result, render
from victor.runtime.signals import Dismissed, Failure, MemberFailed, Overdue, Scope
from victor.runtime.slots import Shift
from victor.text import describe, digest, shorten

if TYPE_CHECKING:
    from victor.runtime.context import RunContext

R = TypeVar("R", bound=Record)

ACCEPTED = "failure accepted"
_BRIEF = 300


class Seat:
    def __init__(
        self, team: RunContext, member: Participant, key: str, assignment: Assignment
    ) -> None:
        self.team = team
        self.run = team.run
        self.journal = team.run.journal
        self.member = member
        self.key = key
        self.path = team.path_of(member.id)
        self.scope = Scope(team.scope)
        self.shift = Shift(team.pools, self.run.activity, assignment.priority, member.timeout)
        self.said: str | None = None
        """Text that the journal holds already, so that the result need not be stored again."""
        self._assignment = assignment

    @cached_property
    def config(self) -> RunnableConfig:
        return self.run.host.member_config(self.path)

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
        if self.shift.overdue:
            raise Overdue

    async def begin(self) -> None:
        """Wait for a slot in which to do something new."""
        self.check()
        await self.shift.hold()
        self.check()

    async def resume(self) -> None:
        """Take back the slot, and with it the time-out, that a wait gave up."""
        await self.shift.hold()
        self.shift.release_if_idle()
        if isinstance(self.scope.signal, Dismissed) and not self.shift.busy:
            self.shift.release()

    @asynccontextmanager
    async def spending(self, wanted: Usage) -> AsyncIterator[None]:
        """Keep a slot for one call. Append its start mark first, with no `await` before it."""
        self.shift.busy += 1
        try:
            await self.begin()
            self.team.admit(wanted)
            yield
        finally:
            self.shift.busy -= 1
            self.shift.release_if_idle()

    def request_id(self, step: str, question: Question) -> str:
        """Covers the arguments, so that a decision cannot pass to a call with other ones."""
        return digest(self.journal.run, self.key, step, question.name, question.args, length=12)

    def request(self, step: str, question: Question, call: str = "") -> Requested:
        id = self.request_id(step, question)
        return Requested(key=self.key, step=id, member=self.path, question=question, call=call)

    async def ask(self, step: str, question: Question, *, call: str = "") -> Decided:
        """A person's decision on `question`, asked at most once."""
        return await self.decision(self.request(step, question, call))

    async def decision(self, request: Requested) -> Decided:
        if decided := self.get(Decided, request.id):
            return decided
        if isinstance(self.scope.signal, Dismissed):
            self.run.desk.withdraw(request.id)
        self.scope.check()
        with self.shift.idle():
            return await self.run.desk.wait(request, self.scope, self.team.approver)

    def give_up(self, step: str, reason: str, cause: str = "stuck") -> None:
        """Fail at `step`. Returns instead where this failure has since earned a retry."""
        generation = self.journal.view.generation
        if self.note(f"gave up/{step}", generation) == generation:
            raise Failure(reason, cause)

    async def fill(self) -> Result:
        """Have the member do its assignment, or replay what it did."""
        ended = self.get(MemberEnded)
        try:
            if ended and ended.status == "failed" and self._stands(ended):
                await self._rebuild_transcript()
                raise MemberFailed(self.path, self.key, ended.text or "", ended.cause)
            if not self.get(MemberStarted) or (ended and ended.status == "failed"):
                await self._start()
            return await self._work()
        finally:
            # A blocking function's thread may outlive its assignment.
            self.scope.close(Dismissed(self.scope))
            self.shift.release()

    def _stands(self, failure: MemberEnded) -> bool:
        """A failure is tried again after the run has failed, unless the team has built on it."""
        return failure.generation == self.journal.view.generation or bool(self.get(Noted, ACCEPTED))

    async def _rebuild_transcript(self) -> None:
        if self._assignment.remember:
            self.scope.close(Dismissed(self.scope))
            with suppress(Dismissed, Failure):
                await self.member.work(self, self._assignment)

    async def _start(self) -> None:
        await self.begin()
        brief = shorten(render(self._assignment.task), _BRIEF)
        labels = dict(self._assignment.labels)
        started = MemberStarted(key=self.key, member=self.path, brief=brief, labels=labels)
        self.journal.append(started)

    async def _work(self) -> Result:
        try:
            async with AsyncExitStack() as stack:
                for hook in self.team.hooks:
                    await stack.enter_async_context(hook.around(self, self._assignment))
                value = await self.member.work(self, self._assignment)
        except Dismissed:
            self._end(MemberEnded(key=self.key, status="dismissed", text=""))
            raise
        except Overdue:
            reason = f"it worked for longer than its time-out of {self.member.timeout:g} s."
            raise self._failed(reason, "timeout") from None
        except Failure as error:
            raise self._failed(str(error), error.cause) from error
        except (StoreError, TeamChangedError):
            raise
        except Exception as error:
            raise self._failed(describe(error), "error") from error
        result = Result(self.member.id, value, self.key)
        text = None if result.text == self.said else result.text
        self._end(MemberEnded(key=self.key, status="completed", text=text))
        return result

    def _failed(self, reason: str, cause: str) -> MemberFailed:
        generation = self.journal.view.generation
        self.journal.append(
            MemberEnded(
                key=self.key, status="failed", text=reason, cause=cause, generation=generation
            )
        )
        return MemberFailed(self.path, self.key, reason, cause)

    def _end(self, ending: MemberEnded) -> None:
        earlier = self.get(MemberEnded)
        if earlier is None or earlier.status != ending.status:
            self.journal.append(ending)
