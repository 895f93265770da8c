"""Runs whatever the portfolio's records call for: stints, validations and decisions."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple

from victor.journal.records import MemberStarted
from victor.journal.view import Usage
from victor.portfolio import prompts
from victor.portfolio import requests as r
from victor.portfolio.changes import needs_decider, summary
from victor.portfolio.judges import Judges, Ruling, go_on_without
from victor.portfolio.ledger import Ledger
from victor.portfolio.reading import reading_of
from victor.portfolio.records import Conflict, Decision, Finding, Record, Stint
from victor.portfolio.report import report
from victor.portfolio.stints import is_due
from victor.portfolio.tools import Equipment, kind_of
from victor.runtime.assignment import Result
from victor.runtime.context import RunContext, runtime_of
from victor.runtime.limits import Limits
from victor.runtime.signals import Dismissed, Failure, MemberApprovalPause, MemberFailed, Stop

_LATEST_NOTES = 6


class _Remains(NamedTuple):
    """What a stint leaves to the next."""

    work: list[Result]
    """The assignments that hold its files, which may be unfinished."""
    notes: list[str]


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
        self._unreminded: set[str] = set()
        """The teams whose last stint ended with a model's reply, and no reminder."""

    async def go(self) -> None:
        """Return when an answer is verified, or when nothing is left to do."""
        state, jobs = self._state, self._jobs
        self._ledger.listeners.append(lambda entry: self._attend(entry.records))
        for finding in state.findings.values():
            # A briefing on record may point to the rest of this text.
            runtime_of(self._team).run.excerpts.cut(prompts.account(state, finding), prompts.LINE)
        try:
            kinds = (state.stints, state.findings, state.conflicts, state.decisions)
            self._attend([record for kind in kinds for record in kind.values()])
            await self._drain()
            for wake in (self._wake_idle_teams, self._point_out_unjudged):
                if not any(job.cancelled() or job.exception() for job in jobs.values()):
                    wake()
                    await self._drain()
        finally:
            self._ledger.listeners.clear()
            for job in jobs.values():
                job.cancel()
            await asyncio.gather(*jobs.values(), return_exceptions=True)
        await self._publish()
        moot = (Failure, MemberApprovalPause, Stop) if state.head.answer else ()
        with suppress(*moot):
            await self._team.gather(jobs.values())

    async def _drain(self) -> None:
        while self._busy:
            await asyncio.wait([self._busy.pop()])

    def _wake_idle_teams(self) -> None:
        """A resumed run that would end as it did gives the teams one more stint."""
        state = self._state
        idle = (state.last_stint[team] for team in state.live if state.is_idle(team))
        teams = tuple(last.team for last in idle if last.attempt < state.head.policy.attempt)
        if teams and not state.head.answer:
            self._ledger.host(r.Notify(teams=teams, notice=prompts.RESUMED))

    def _point_out_unjudged(self) -> None:
        """A team that stopped while others worked may believe that it has given the answer."""
        state = self._state
        for team in [team for team in state.live if team in self._unreminded]:
            own = [f.id for f in state.findings.values() if f.team == team and not f.review]
            if own and not state.head.answer:
                notice = r.Notify(teams=(team,), notice=prompts.unjudged(own[-prompts.LATEST :]))
                self._ledger.do(f"unjudged/{state.live[team].id}", "host", notice)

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
                    is_open = needs_decider(state, self._ledger.facts, record)
                    self._keep(f"decide/{record.id}", self._decide, record, is_open)
                    text = f"{summary(record)}: {record.state}"
                    self._team.report(f"{record.id}/{record.state}", text)
        for key in list(self._groups) if state.head.answer else ():
            self._dismiss(key)
        for team in list(state.live):
            if is_due(state, self._ledger.facts, team):
                self._ledger.host(r.BeginStint(team=team))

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

    async def _work(self, group: RunContext, key: str, stint: Stint) -> _Remains:
        """The team's members work in turn, each with its own tools and nobody else's."""
        ledger, members = self._ledger, self._state.charters[stint.charter].members
        runtime, equipment = runtime_of(group), Equipment(ledger, stint)
        if members != (stint.team,):
            runtime.path = runtime.path_of(stint.team)
        runtime.bounds = (*runtime.bounds, ("", _Share(group, ledger, stint.team)))
        given = {"Portfolio": equipment.briefing(runtime, key)}
        earlier = {id: await self._jobs[f"work/{id}"] for id in stint.follows}
        after = [work for remains in earlier.values() for work in remains.work]
        own = earlier.get(f"{stint.team}/{stint.number - 1}")
        if notes := own.notes if own else []:
            given["Your team's notes"] = "\n\n".join(notes)
        ending = r.EndStint(stint=stint.id, how="ended")
        self._unreminded.discard(stint.team)
        for id, successor in zip_longest(members, members[1:], fillvalue=""):
            member = group.member(id)
            outcome = await group.attempt(
                member,
                group.task,
                key=f"{key}/{id}",
                briefing=prompts.work(self._state.head.policy, successor),
                given=given,
                tools=equipment.tools(),
                hints=[equipment.announce, equipment.warn],
                vetoes=[equipment.remind] if kind_of(member) == "model" and not successor else [],
                after=after,
                afresh=True,
                one_at_a_time=True,
            )
            if runtime.run.journal.get(MemberStarted, place := ledger.place_of(f"{key}/{id}")):
                after = [Result(id, None, place)]
            if not isinstance(outcome, Result):
                if outcome:
                    # If this raises, the stint stays open. A new one would not know what it did.
                    go_on_without(group, outcome)
                    equipment.notes.append(f"[This stint ended early: {outcome}]")
                ending = ending.but(
                    how="failed" if outcome else "stopped", error=str(outcome or "")
                )
                break
            given = given | {id: outcome.text}
            equipment.notes.append(outcome.text)
        else:
            if kind_of(member) == "team" and equipment.needs_reminder():
                # A nested team cannot be asked again within its assignment, so it gets a stint.
                reminder = r.Notify(teams=(stint.team,), notice=prompts.REMINDER)
                ledger.do(f"remind/{stint.charter}", "host", reminder)
            elif kind_of(member) != "function" and not equipment.was_reminded:
                self._unreminded.add(stint.team)
        ledger.do(f"{key}/end", "host", ending)
        return _Remains(after, [*dict.fromkeys(notes + equipment.notes)][-_LATEST_NOTES:])

    async def _verify(self, group: RunContext, key: str, finding: Finding) -> None:
        verdict = partial(r.JudgeFinding, finding=finding.id, review=finding.review)
        try:
            ruling = await self._judges.verify(group, key, finding)
        except MemberFailed as failure:
            go_on_without(group, failure)
            self._ledger.do(key, "verifier", verdict(holds=None, reason=str(failure)))
            if failure.cause == "blocked":
                notice = f"{finding.id} could not be checked: {failure}"
                self._ledger.do(
                    f"{key}/told", "host", r.Notify(teams=(finding.team,), notice=notice)
                )
            return
        if ruling:
            holds, reason, _, other = ruling
            self._ledger.do(key, "verifier", verdict(holds=holds, reason=reason, contradicts=other))

    async def _rule(self, group: RunContext, key: str, conflict: Conflict) -> None:
        distinct, reason, by, _ = await self._judges.decide(group, key, conflict)
        ruling = r.RuleOverlap(conflict=conflict.id, distinct=distinct, decider=by, reason=reason)
        self._ledger.do(key, "decider", ruling)

    async def _decide(self, group: RunContext, key: str, decision: Decision) -> None:
        """A proposal that cannot be applied any more is taken back from its decider."""
        ruling = await _unless_dismissed(group, self._judges.decide(group, key, decision))
        approve, reason, by, _ = ruling or Ruling(False, "", "")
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
    """A team's share of the budget. With none left to add to it, the team's stint ends."""

    def __init__(self, group: RunContext, ledger: Ledger, team: str) -> None:
        self._group = group
        self._ledger = ledger
        self._team = team

    def admit(self, used: Usage, wanted: Usage, seconds: float) -> None:
        state, facts = self._ledger.state, self._ledger.facts
        while wanted.model_calls > facts.left(state, self._team):
            if self._ledger.host(r.TopUp(team=self._team)).status != "applied":
                self._group.dismiss()
                runtime_of(self._group).scope.check()


async def _unless_dismissed(group: RunContext, work: Awaitable[Any]) -> Any:
    try:
        return await work
    except Dismissed as dismissed:
        if dismissed.scope is not runtime_of(group).scope:
            raise
        return None
