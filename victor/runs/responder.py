"""What people send to runs: answers, grants, messages, signals and orders."""

from __future__ import annotations

import time
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from victor.errors import AnswerError
from victor.journal.decisions import check_decision, is_repeat, too_late
from victor.journal.inbox import decision_on
from victor.journal.journal import Journal
from victor.journal.records import Requested, Signature
from victor.journal.steering import Message
from victor.journal.superseding import refusal_of
from victor.journal.waits import Wait
from victor.runs import steering
from victor.runs.approver import InteractiveApprover
from victor.runs.audit import audit_of
from victor.runs.job import RunRef
from victor.runs.reader import RunReader
from victor.runs.store import Conditions, RunStore

if TYPE_CHECKING:
    pass


class RunResponder(RunReader):
    """Writes only to a run's inbox, so it works whichever process drives the run, or none."""

    def __init__(self, store: RunStore) -> None:
        super().__init__(store)
        self._approver = InteractiveApprover()

    async def answer(
        self, run: RunRef, request: str, decision: Mapping[str, Any], *, via: str = "api"
    ) -> int:
        """Store a decision. A live run takes it up by itself, and any other on resuming.

        Args:
            request: The request's id.
            decision: A `Decision`. Its `by` is recorded as given, so the caller vouches for the
                name.
            via: What the answer came through, for the record.

        Returns:
            How many more people must approve. It is 0 once the request is decided.

        Raises:
            AnswerError: The decision does not fit the request or its rule, the request has expired,
                or another answer counted. The message says whose.
        """
        journal, inbox = await self.journal(run), self._inbox(run)
        view = journal.view
        if view.ended and view.ended.status == "superseded" and request in view.asked:
            raise AnswerError(refusal_of(request, run.id, view.ended.text))
        if not (asked := view.asked.get(request)):
            raise AnswerError(
                f"Run {run.id} took no answer: {request!r} is not one of its requests."
            )
        first = await decision_on(journal, asked)
        if request not in view.requests or (first and asked.is_overdue(time.time())):
            whose = f" {too_late(asked, first)}" if first else ""
            raise AnswerError(f"Run {run.id} took no answer: {request!r} no longer waits.{whose}")
        own = check_decision(asked, decision, via)
        if not (first := first or await inbox.offer(asked, own)):
            return asked.question.rule.approvals - len(await inbox.approvals(asked))
        is_same = (first.args, first.message) == (own.args, own.message)
        if not (is_same and is_repeat(first, own.type, decision.get("by"))):
            raise AnswerError(too_late(asked, first))
        self._approver.deliver(request, decision)
        return 0

    def defer(self, request: str) -> None:
        """Have an attended run stop staying live for a request that nobody here can answer.

        Args:
            request: The request's id.
        """
        self._approver.defer(request)

    async def audit(
        self, run: RunRef | None = None, **conditions: Unpack[Conditions]
    ) -> AsyncGenerator[dict[str, Any]]:
        """Iterate over each request with its decision and its call's outcome, and each denied call.

        Args:
            run: Only this run. By default, all that meet the conditions, the oldest first.
            **conditions: Those of `list`.
        """
        if run:
            conditions = {**conditions, "thread": run.thread, "prefix": run.id}
        found = await self.list(**conditions)
        for each in sorted(found, key=lambda each: each.created):
            async for entry in audit_of(each, await self.journal(each)):
                yield entry

    async def approvals(self, run: RunRef, request: Requested) -> Sequence[Signature]:
        """Return the approvals so far of a `request` of `run` that waits for several people."""
        return await self._inbox(run).approvals(request)

    async def send(
        self, run: RunRef, text: str, *, to: str | None = None, interrupt: bool = False
    ) -> Message:
        """Store a message, which its member reads once, before its next model call.

        A run that is not live keeps it until it is resumed or followed up.

        Args:
            text: The message. The environment's API keys are taken out of it.
            to: The path of a member or of a nested team. By default the message is for the
                supervisor, or else for those at work.
            interrupt: Cut short a model call that is under way. A tool always runs to its end.

        Raises:
            ConfigurationError: The text is empty, or there is no such member.
            TooLateError: The run is over.
        """
        return await steering.send(await self._known(run), text, to or "", interrupt)

    async def signal(
        self, run: RunRef, event: str, payload: object = None, *, id: str | None = None
    ) -> None:
        """Store an event for one wait of `run`: the oldest that is open, or else the next.

        A live run takes it up by itself, and any other on resuming.

        Args:
            event: The event's name.
            payload: Plain data, which the wait returns.
            id: Makes a repeat of this call harmless: of one event and id, only the first counts.

        Raises:
            ConfigurationError: There is no such run, or an argument does not fit.
            DataError: The payload is not plain data.
            TooLateError: The run is over.
        """
        await steering.signal(await self._known(run), event, payload, id)

    async def waits(self, run: RunRef) -> Sequence[Wait]:
        """The sleeps and the waits for events that `run` has yet to end, oldest first."""
        return [*map(Wait.of, (await self.journal(run)).view.waits.values())]

    async def stop_member(self, run: RunRef, member: str) -> None:
        """Have what one member is at work on fail, while the others go on.

        Its model call is cut short and its requests are withdrawn. A tool runs to its end. If it
        works through items, those that it has yet to begin fail too.

        Args:
            member: The member's path.

        Raises:
            ConfigurationError: The member is not at work.
        """
        await steering.order(await self._known(run), "stop", member)

    async def retry_member(self, run: RunRef, member: str) -> None:
        """Have a member that failed or was stopped go on from there, while the others go on.

        Args:
            member: The member's path.

        Raises:
            ConfigurationError: It has not failed, or the team has gone on without it.
        """
        await steering.order(await self._known(run), "retry", member)

    async def grant(
        self, run: RunRef, member: str, tool: str, on: bool = True, *, by: str = ""
    ) -> None:
        """Approve a member's calls of one tool for the rest of `run`.

        A request whose rule names people, or needs several, takes no such approval.

        Args:
            member: The member's path.
            tool: The tool's name, or a pattern that a request offered, such as `shell(pytest *)`.
            on: False withdraws the grant.
            by: The person in whose name the approvals are recorded.
        """
        await self._inbox(run).set_grant(member, tool, on, by)

    async def _known(self, run: RunRef) -> Journal:
        """The journal of a run that is in the store, though it may not have begun."""
        journal = await self.journal(run)
        if not journal.commits and not await self.stored_job(run):
            await self.get(run)
        return journal
