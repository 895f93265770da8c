"""What a team has during a stint: its tools, its briefing and its reminders."""

from dataclasses import replace
from itertools import islice
from typing import Any

from victor.journal.records import MemberEnded
from victor.members.member import Member
from victor.portfolio import prompts
from victor.portfolio import requests as r
from victor.portfolio.ledger import Ledger
from victor.portfolio.operations import name_of
from victor.portfolio.records import Letter, Stint
from victor.portfolio.stints import is_waiting
from victor.runtime.assignment import Refusal, TeamTool, render
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.evidence import tools_for
from victor.runtime.evidence.log import is_decided, once
from victor.runtime.team import TeamRuntime

_CARRIED_OUT = ("reserved", "recorded", "pending")
_FEWEST_WARNED = 3


class Equipment:
    """Serves one stint. The place of a tool call is its idempotency key."""

    def __init__(self, ledger: Ledger, stint: Stint) -> None:
        self._ledger = ledger
        self._state = ledger.state
        self._stint = stint
        self._has_shared = False
        self.was_reminded = False
        self._announced: set[str] = set()
        self.notes: list[str] = []
        """What the team's members have replied."""

    def tools(self) -> list[TeamTool]:
        ledger, policy = self._ledger, self._state.head.policy
        runs: list[tuple[type[r.Value], Any, bool]] = [
            (r.DeclareWork, self._act, policy.intents),
            (r.ShareFinding, self._act, True),
            (r.ReadPortfolio, self._read, True),
            (r.ProposeChange, self._act, policy.adaptive),
        ]
        own = [
            TeamTool(name_of(kind), kind.__doc__ or "", kind, run) for kind, run, on in runs if on
        ]
        team = self._stint.team
        lent = tools_for(ledger.evidence_store, lambda _, item: ledger.may_read(team, item.id))
        record, read = (tool for tool in lent if tool.name.endswith("_evidence"))
        return [*own, replace(record, description=prompts.QUOTING), read]

    def briefing(self, team: TeamRuntime, key: str) -> str:
        """How things stand when the stint begins. That depends on timing, so the text is noted."""
        if text := team.noted(key):
            return str(text)
        ledger, stint = self._ledger, self._stint
        place, items = ledger.place_of(f"work/{stint.team}"), ledger.evidence_store.changes
        own = (item for item in reversed(items) if item.is_within(place) and not item.is_entry)
        evidence = [*islice(own, prompts.LATEST)][::-1]
        opening = prompts.opening(self._state, self._state.charters[stint.charter], evidence)
        return team.note(key, f"{opening}\n\n{self._deliver(team, key)}")

    def warn(self, ctx: AssignmentContext, turn: int) -> str:
        """A hint for the last twentieth of the budget, while the team can still act on it."""
        state, facts, policy = self._state, self._ledger.facts, self._state.head.policy
        at_work = sum(not state.is_idle(team) for team in state.live)
        calls = facts.left(state, self._stint.team) + facts.spare(state) // max(1, at_work)
        is_late = calls <= max(_FEWEST_WARNED, policy.budget // 20)
        return prompts.warning(max(1, calls), policy) if is_late else ""

    def announce(self, ctx: AssignmentContext, turn: int) -> str:
        """A hint, once for each piece of news. The team chooses when to be delivered it."""
        waiting = {letter.id for letter in self._state.deliverable(self._stint.team)}
        is_new, self._announced = bool(waiting - self._announced), waiting
        return prompts.NEWS if is_new else ""

    async def remind(self, ctx: AssignmentContext, turn: int, answer: Any) -> str | None:
        """A veto that objects once. It lets a reply stand that format 1 took without asking."""
        self.notes.append(render(answer))
        ended, step = ctx.get(MemberEnded), f"answer/{turn}"
        if ended and ended.status == "completed" and not is_decided(ctx, step):
            return None
        if once(ctx, step, self.needs_reminder):
            self.was_reminded = True
            return prompts.REMINDER
        return None

    def needs_reminder(self) -> bool:
        """Whether the team has shared nothing, or would end the run with no answer on offer."""
        state, facts, team = self._state, self._ledger.facts, self._stint.team
        if self.was_reminded or state.head.answer or is_waiting(state, team):
            return False
        if any(state.deliverable(team)):
            # Its next stint begins with the news, which may be that its answer was refused.
            return False
        if not state.is_current(state.stints[self._stint.id]) or not facts.has_calls(state, team):
            return False
        return not self._has_shared or not any(
            is_waiting(state, other)
            or (not state.is_idle(other) and facts.is_available(state, other))
            for other in state.live
            if other != team
        )

    async def _act(self, ctx: AssignmentContext, step: str, request: r.Value) -> str:
        outcome = self._ledger.do(f"{ctx.key}#{step}", self._stint.id, request)
        self._has_shared |= outcome.status == "recorded"
        # A function reads the status. A model that is refused again and again must be stopped.
        if outcome.status not in _CARRIED_OUT and kind_of(ctx.member) != "function":
            raise Refusal(outcome.model_dump_json())
        return outcome.model_dump_json()

    async def _read(self, ctx: AssignmentContext, step: str, request: r.Value) -> str:
        team, key = ctx.team, f"{ctx.key}#{step}"
        text = str(team.noted(key) or team.note(key, self._deliver(team, key)))
        return text if kind_of(ctx.member) == "function" else ctx.run.excerpts.cut(text)

    def _deliver(self, team: TeamRuntime, key: str) -> str:
        state, facts = self._state, self._ledger.facts
        self._ledger.do(key, self._stint.id, r.ReadPortfolio())
        records = state.entries[key].records
        letters = [record for record in records if isinstance(record, Letter) and record.delivered]
        return prompts.standing(state, facts, self._stint.team, letters, team.run.excerpts.cut)


def kind_of(member: object) -> str:
    """`model`, `function`, `team` or the like."""
    if not isinstance(member, Member):
        return ""
    return "team" if member.team else member.adapter.kind
