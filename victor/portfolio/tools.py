"""The tools that a portfolio lends its teams. The place of a call is its idempotency key."""

from typing import Any

from victor.portfolio import prompts
from victor.portfolio import requests as r
from victor.portfolio.ledger import Ledger
from victor.portfolio.operations import name_of
from victor.portfolio.records import Finding, Letter, Stint
from victor.runtime.assignment import TeamTool
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.evidence import tools_for
from victor.runtime.team import TeamRuntime


def lend(ledger: Ledger, stint: Stint) -> list[TeamTool]:
    async def act(ctx: AssignmentContext, step: str, request: r.Value) -> str:
        return ledger.do(f"{ctx.key}#{step}", stint.id, request).model_dump_json()

    async def read(ctx: AssignmentContext, step: str, request: r.Value) -> str:
        return brief(ledger, ctx.team, stint, f"{ctx.key}#{step}")

    runs: dict[type[r.Value], Any] = {
        r.DeclareWork: act,
        r.ShareFinding: act,
        r.ReadPortfolio: read,
    }
    if ledger.state.head.policy.adaptive:
        runs[r.ProposeChange] = act
    own = [TeamTool(name_of(kind), kind.__doc__ or "", kind, run) for kind, run in runs.items()]
    lent = tools_for(ledger.evidence_store, lambda _, item: ledger.may_read(stint.team, item.id))
    return [*own, *(tool for tool in lent if tool.name.endswith("_evidence"))]


def author_of(ledger: Ledger, finding: str) -> str:
    """The key of the assignment that shared a finding."""
    return next(
        place.rpartition("#")[0]
        for place, entry in ledger.state.entries.items()
        if any(isinstance(record, Finding) and record.id == finding for record in entry.records)
    )


def brief(ledger: Ledger, team: TeamRuntime, stint: Stint, key: str) -> str:
    """Deliver a team's mail. What it then sees depends on timing, so the text is noted."""
    if text := team.noted(key):
        return str(text)
    state = ledger.state
    ledger.do(key, stint.id, r.ReadPortfolio())
    letters = [record for record in state.entries[key].records if isinstance(record, Letter)]
    delivered = [letter for letter in letters if letter.delivered]
    return team.note(
        key, prompts.briefing(state, ledger.facts, state.charters[stint.charter], delivered)
    )
