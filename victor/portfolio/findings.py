"""The rules for results: who gets them, what they support, and how they are judged."""

from victor.portfolio.records import Conflict, Finding, Intent, Outcome, assignment_of
from victor.portfolio.requests import JudgeFinding, ShareFinding
from victor.portfolio.state import State
from victor.portfolio.transaction import Refused, Transaction
from victor.portfolio.work import close
from victor.text import nearest


def share_finding(tx: Transaction, share: ShareFinding) -> Outcome:
    state, stint = tx.state, tx.stint
    intent = tx.find(state.intents, "intent", share.intent)
    if stint.team not in (intent.owner, state.charters[intent.charter].team):
        raise Refused("denied", f"{intent.id} is the work of {intent.owner}.", intent.id)
    _check_references(tx, share)

    is_held = intent.id in state.open and intent.owner == stint.team
    charter = stint.charter if is_held else intent.charter
    late = charter != stint.charter or not (state.stands(intent) and state.is_current(stint))
    share = share.but(
        depends_on=_dependencies(tx, intent, share),
        rules_out=tuple(tx.find(state.teams, "team", team).id for team in share.rules_out),
        to=tuple(team for team in dict.fromkeys(share.to + intent.followers) if team != stint.team),
        sealed=share.sealed or state.head.policy.sealed,
    )
    finding = Finding(
        **dict(share),
        id=f"f{len(state.findings) + 1}",
        team=stint.team,
        charter=charter,
        seat=assignment_of(tx.key),
        state="observed" if share.evidence and not late else "proposed",
        late=late,
        independent=not late and _is_independent(state, stint.team, share),
        review=int(any((share.answers, share.verify, share.contradicts, share.rules_out, late))),
    )
    tx.put(finding)
    tx.adopt(stint.team, finding.depends_on)
    for team in finding.to:
        tx.send(team, finding.id, sealed=finding.sealed)
    if finding.contradicts:
        _dispute(tx, finding, state.findings[finding.contradicts])
    if share.completes and is_held:
        close(tx, intent, "completed")
    review = " It goes to validation." if finding.review else ""
    return tx.outcome("recorded", finding.id, f"{finding.id} is {finding.state}.{review}")


def _check_references(tx: Transaction, share: ShareFinding) -> None:
    state, team = tx.state, tx.stint.team
    tx.require_known(team, share.depends_on)
    for id in filter(None, (share.supports, share.contradicts)):
        tx.find(state.findings, "finding", id)
    for id in share.evidence:
        if not tx.facts.has_evidence(team, id):
            raise Refused("invalid", f"You have no evidence {id!r}. Record it first.")
    for recipient in share.to:
        if recipient not in state.teams:
            hint = nearest(recipient, state.live)
            raise Refused("invalid", f"There is no team {recipient!r}. {hint}")
        if recipient != team and not tx.facts.is_available(state, recipient):
            reason = f"{recipient} has stopped working. Nothing was recorded: leave it out."
            raise Refused("recipient_unavailable", reason, state.teams[recipient].id)


def _dependencies(tx: Transaction, intent: Intent, share: ShareFinding) -> tuple[str, ...]:
    """Those declared, and those that the team started from or took its evidence from."""
    state = tx.state
    origins = (state.origin.get(id, "") for id in share.evidence)
    ids = (*share.depends_on, *intent.uses, *state.charters[tx.stint.charter].evidence, *origins)
    return tuple(id for id in dict.fromkeys(ids) if state.knows(tx.stint.team, id))


def _is_independent(state: State, team: str, share: ShareFinding) -> bool:
    """Whether another team bears a finding out with evidence that owes nothing to it."""
    target = state.findings.get(share.supports)
    if target is None or target.team == team or not share.evidence:
        return False
    if not set(target.evidence).isdisjoint(share.evidence):
        return False
    seen, ahead = set(), list(share.depends_on)
    while ahead:
        if (id := ahead.pop()) not in seen:
            seen.add(id)
            ahead += state.findings[id].depends_on
    return target.id not in seen


def _dispute(tx: Transaction, finding: Finding, other: Finding) -> None:
    """Both stay as they are until each is judged. Numbers on either side count for nothing."""
    conflict = Conflict(
        id=f"c{len(tx.state.conflicts) + 1}",
        kind="contradiction",
        team=finding.team,
        finding=finding.id,
        other=other.id,
        resolution="open",
    )
    tx.put(conflict)
    # A validation under way has not seen this finding, so it starts again.
    tx.put(other.but(review=other.review + 1))


def judge_finding(tx: Transaction, verdict: JudgeFinding) -> Outcome:
    state = tx.state
    finding = tx.find(state.findings, "finding", verdict.finding)
    if not finding.judged < verdict.review == finding.review:
        raise Refused("stale", f"Review {verdict.review} of {finding.id} is not due.", finding.id)
    result = "verified" if verdict.holds else "contradicted"
    tx.put(finding.but(state=result, judged=verdict.review, verdict=verdict.reason))
    notice = f"{finding.id} is {result}. {verdict.reason}".strip()
    if verdict.holds and finding.answers:
        tx.put(state.head.but(answer=state.head.answer or finding.id))
    elif not verdict.holds or finding.verify or finding.rules_out:
        for team in [team for team in state.live if state.knows(team, finding.id)]:
            tx.tell(team, notice)
    return tx.outcome("applied", finding.id, notice)
