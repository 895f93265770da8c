"""Runs whatever the portfolio's records call for: stints, validations and decisions."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any

from victor.journal.records import MemberStarted
from victor.journal.view import Usage
from victor.portfolio import prompts
from victor.portfolio import requests as r
from victor.portfolio.changes import needs_decider, summary
from victor.portfolio.judges import Judges, Ruling
from victor.portfolio.ledger import Ledger
from victor.portfolio.reading import reading_of
from victor.portfolio.records import Conflict, Decision, Finding, Record, Stint
from victor.portfolio.report import report
from victor.portfolio.stints import is_due
from victor.portfolio.tools import brief, lend
from victor.runtime.assignment import Result
from victor.runtime.context import RunContext, runtime_of
from victor.runtime.limits import Limits
from victor.runtime.signals import Dismissed, Failure, MemberApprovalPause, Stop


class Driver:
    """Each job has a key of its own, and ends in one operation under that key.

    A resumed run starts every job again. Those that are over are dismissed first, so they replay
    what they did and start nothing. Fencing a live job is the same dismissal.
    """

    def __init__(self, team: RunContext, ledger: Ledger, judges: Judges) -> None:
        self._team = team
        self._ledger = ledger
        self._state = ledger.state
        self._judges = judges
        self._jobs: dict[str, asyncio.Task[Any]] = {}
        self._busy: set[asyncio.Task[Any]] = set()
        self._context = contextvars.copy_context()
        """A job that a member's call brings about must not count as part of that member's work."""
        self._groups: dict[str, RunContext] = {}
        """Of the jobs that are under way and not dismissed."""

    async def go(self) -> None:
        """Return when an answer is verified, or when nothing is left to do."""
        state, jobs = self._state, self._jobs
        self._ledger.listeners.append(lambda entry: self._attend(entry.records))
        try:
            kinds = (state.stints, state.findings, state.conflicts, state.decisions)
            self._attend([record for kind in kinds for record in kind.values()])
            while self._busy:
                await asyncio.wait([self._busy.pop()])
        finally:
            self._ledger.listeners.clear()
            for job in jobs.values():
                job.cancel()
            await asyncio.gather(*jobs.values(), return_exceptions=True)
        await self._publish()
        moot = (Failure, MemberApprovalPause, Stop) if state.head.answer else ()
        with suppress(*moot):
            await self._team.gather(jobs.values())

    def _attend(self, changed: Iterable[Record]) -> None:
        state = self._state
        for record in [*changed, *state.unsettled.values()]:
            match record:
                case Stint():
                    is_open = record.state == "running" and not record.fenced
                    self._keep(f"work/{record.id}", self._work, record, is_open)
                case Finding() if record.review:
                    self._dismiss(f"verify/{record.id}/{record.review - 1}")
                    key = f"verify/{record.id}/{record.review}"
                    self._keep(key, self._verify, record, record.judged < record.review)
                case Conflict(kind="overlap"):
                    self._keep(f"rule/{record.id}", self._rule, record, record.resolution == "open")
                case Decision():
                    is_open = needs_decider(state, record)
                    self._keep(f"decide/{record.id}", self._decide, record, is_open)
                    text = f"{summary(record)}: {record.state}"
                    self._team.report(f"{record.id}/{record.state}", text)
        for key in list(self._groups) if state.head.answer else ():
            self._dismiss(key)
        for team in list(state.live):
            if is_due(state, self._ledger.facts, team):
                self._ledger.do(f"begin/{len(state.stints) + 1}", "host", r.BeginStint(team=team))

    def _keep(
        self,
        key: str,
        job: Callable[[RunContext, str, Any], Awaitable[Any]],
        of: Record,
        wanted: bool,
    ) -> None:
        async def run(group: RunContext) -> Any:
            try:
                return await _unless_dismissed(group, job(group, key, of))
            finally:
                self._groups.pop(key, None)

        if key not in self._jobs:
            self._groups[key] = self._team.group()
            self._jobs[key] = asyncio.Task(run(self._groups[key]), context=self._context.copy())
            self._busy.add(self._jobs[key])
        if not wanted:
            self._dismiss(key)

    def _dismiss(self, key: str) -> None:
        if group := self._groups.pop(key, None):
            group.dismiss()

    async def _work(self, group: RunContext, key: str, stint: Stint) -> list[Result]:
        """The team's members work in turn, each with its own tools and nobody else's.

        Returns the work that holds the stint's files, which may be unfinished.
        """
        ledger, charter = self._ledger, self._state.charters[stint.charter]
        runtime = runtime_of(group)
        if charter.members != (stint.team,):
            runtime.path = runtime.path_of(stint.team)
        share = _Share(group, lambda: ledger.facts.left(self._state, stint.team))
        runtime.bounds = (*runtime.bounds, ("", share))
        given = {"Portfolio": brief(ledger, runtime, stint, key)}
        after = [work for id in stint.follows for work in await self._jobs[f"work/{id}"]]
        ending = r.EndStint(stint=stint.id, how="ended")
        for id in charter.members:
            outcome = await group.attempt(
                group.member(id),
                group.task,
                key=f"{key}/{id}",
                role=prompts.WORK,
                given=given,
                tools=lend(ledger, stint),
                after=after,
                afresh=True,
                one_at_a_time=True,
            )
            if runtime.run.journal.get(MemberStarted, place := ledger.place_of(f"{key}/{id}")):
                after = [Result(id, None, place)]
            if (
                isinstance(outcome, Failure)
                and outcome.cause == "model"
                and not runtime.scope.signal
            ):
                # The stint stays open. A new one would not know what this one has done.
                raise outcome
            if not isinstance(outcome, Result):
                group.tolerate([outcome])
                ending = ending.but(
                    how="failed" if outcome else "stopped", error=str(outcome or "")
                )
                break
            given = given | {id: outcome.text}
        ledger.do(f"{key}/end", "host", ending)
        return after

    async def _verify(self, group: RunContext, key: str, finding: Finding) -> None:
        if ruling := await self._judges.verify(group, key, finding):
            verdict = r.JudgeFinding(
                finding=finding.id,
                review=finding.review,
                holds=ruling.accepted,
                reason=ruling.reason,
            )
            self._ledger.do(key, "verifier", verdict)

    async def _rule(self, group: RunContext, key: str, conflict: Conflict) -> None:
        distinct, reason, by = await self._judges.decide(group, key, conflict)
        ruling = r.RuleOverlap(conflict=conflict.id, distinct=distinct, decider=by, reason=reason)
        self._ledger.do(key, "decider", ruling)

    async def _decide(self, group: RunContext, key: str, decision: Decision) -> None:
        """A proposal that cannot be applied any more is taken back from its decider."""
        ruling = await _unless_dismissed(group, self._judges.decide(group, key, decision))
        approve, reason, by = ruling or Ruling(False, "", "")
        if not self._state.head.answer:
            verdict = r.ApplyChange(
                expected_version=self._state.head.version,
                decision=decision.id,
                approve=approve,
                decider=by,
                reason=reason,
            )
            self._ledger.do(key, "decider", verdict)

    async def _publish(self) -> None:
        journal, state = runtime_of(self._team).run.journal, self._state
        await journal.flush()
        reading = reading_of(journal, runtime_of(self._team).key)
        answer = state.findings.get(state.head.answer)
        author = answer and journal.get(MemberStarted, answer.seat)
        self._team.details["portfolio"] = {
            "id": f"{journal.run}/{runtime_of(self._team).key}".rstrip("/"),
            **report(state, self._ledger.facts, reading.unended.values()),
            "answered_by": author.member if author else "",
            "usage": reading.usage(),
        }


class _Share(Limits):
    """A team's share of the budget. Using it up ends the team's stint, and not the run."""

    def __init__(self, group: RunContext, left: Callable[[], int]) -> None:
        self._group = group
        self._left = left

    def admit(self, used: Usage, wanted: Usage, seconds: float) -> None:
        if wanted.model_calls > self._left():
            self._group.dismiss()
            runtime_of(self._group).scope.check()


async def _unless_dismissed(group: RunContext, work: Awaitable[Any]) -> Any:
    try:
        return await work
    except Dismissed as dismissed:
        if dismissed.scope is not runtime_of(group).scope:
            raise
        return None
