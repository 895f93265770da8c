"""The one way to change a portfolio: who may ask for what, and each request only once."""

from collections.abc import Callable
from typing import Any

from victor.portfolio import changes, findings, stints, work
from victor.portfolio import requests as r
from victor.portfolio.records import Entry, Outcome
from victor.portfolio.state import State
from victor.portfolio.transaction import Facts, Refused, Transaction
from victor.text import digest


def change_goal(tx: Transaction, goal: r.Goal) -> Outcome:
    """Older proposals become stale, and earlier answers are judged again."""
    state = tx.state
    tx.advance("goal", goal=goal, goal_version=state.head.goal_version + 1, answer="")
    for finding in [finding for finding in state.findings.values() if finding.answers]:
        tx.put(finding.but(state="proposed", review=finding.review + 1))
    for team in state.live:
        tx.tell(team, f"The acceptance criterion is now: {goal.acceptance}")
    return tx.outcome("applied", "goal", f"The goal is at version {state.head.goal_version}.")


def set_policy(tx: Transaction, policy: r.Policy) -> Outcome:
    """What has been promised stays so: the budget can only grow, and the teams share the gain."""
    state = tx.state
    if policy.attempt > state.head.policy.attempt:
        for finding in [finding for finding in state.findings.values() if finding.error]:
            tx.put(finding.but(review=finding.review + 1, error=""))
    gain = max(0, policy.budget - state.head.policy.budget)
    tx.put(state.head.but(policy=policy.but(budget=state.head.policy.budget + gain)))
    active = [charter for charter in state.live.values() if gain and charter.state == "active"]
    for charter in active:
        tx.put(charter.but(limit=charter.limit + gain // len(active)))
    reason = f"The budget is {state.head.policy.budget} model calls."
    return tx.outcome("applied", "policy", reason, "goal")


_RULES: dict[type[r.Value], tuple[str, Callable[[Transaction, Any], Outcome]]] = {
    r.RegisterTeam: ("host", changes.register_team),
    r.DeclareWork: ("team", work.declare_work),
    r.ShareFinding: ("team", findings.share_finding),
    r.ProposeChange: ("team", changes.propose_change),
    r.ApplyChange: ("decider", changes.apply_change),
    r.ReadPortfolio: ("team", stints.read_portfolio),
    r.RuleOverlap: ("decider", work.rule_overlap),
    r.JudgeFinding: ("verifier", findings.judge_finding),
    r.BeginStint: ("host", stints.begin_stint),
    r.EndStint: ("host", stints.end_stint),
    r.TopUp: ("host", stints.top_up),
    r.Notify: ("host", stints.notify),
    r.Goal: ("person", change_goal),
    r.Policy: ("person", set_policy),
}


def name_of(kind: type[r.Value]) -> str:
    return _RULES[kind][1].__name__


def operate(
    state: State,
    facts: Facts,
    key: str,
    by: str,
    request: r.Value,
    store: Callable[[Entry], object],
) -> Outcome:
    """Carry `request` out and `store` its entry, or return the outcome that `key` already has.

    Nothing here awaits, so operations take effect one at a time, in the order of the journal.
    """
    role, rule = _RULES[type(request)]
    tx = Transaction(state, facts, key, by)
    mark = digest(by, rule.__name__, request.model_dump(exclude_defaults=True))
    if earlier := state.entries.get(key):
        if earlier.digest == mark:
            return earlier.outcome
        return tx.outcome("invalid", earlier.outcome.id, "This key was used for another request.")
    try:
        if not (by in state.stints if role == "team" else by == role):
            raise Refused("denied", f"Only a {role} may {rule.__name__}.")
        outcome = rule(tx, request)
    except Refused as refusal:
        id = refusal.id or f"op{len(state.entries) + 1}"
        outcome = tx.outcome(refusal.status, id, str(refusal), refusal.related)
    stints.release_abandoned(tx)
    records = tuple(tx.records)
    state.entries[key] = entry = Entry(
        key=key, digest=mark, by=by, operation=rule.__name__, outcome=outcome, records=records
    )
    store(entry)
    return outcome
