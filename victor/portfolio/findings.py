"""The rules for results: who gets them, what they support, and how they are judged."""

from collections.abc import Iterator

from victor.portfolio.likeness import denies
from victor.portfolio.records import Conflict, Finding, Intent, Outcome, assignment_of
from victor.portfolio.requests import JudgeFinding, ShareFinding
from victor.portfolio.state import State
from victor.portfolio.transaction import Refused, Transaction
from victor.portfolio.work import close
from victor.text import nearest, shorten


def share_finding(tx: Transaction, share: ShareFinding) -> Outcome:
    state, stint = tx.state, tx.stint
    intent = tx.find(state.intents, "work", share.intent) if share.intent else _current_work(tx)
    if stint.team not in (intent.owner, state.charters[intent.charter].team):
        raise Refused("denied", f"{intent.id} is the work of {intent.owner}.", intent.id)
    _check_references(tx, share)

    is_held = intent.id in state.open and intent.owner == stint.team
    charter = stint.charter if is_held else intent.charter
    late = charter != stint.charter or not (state.stands(intent) and state.is_current(stint))
    share = share.but(
        intent=intent.id,
        depends_on=_dependencies(tx, intent, share),
        rules_out=tuple(tx.find(state.teams, "team", team).id for team in share.rules_out),
        to=tuple(team for team in dict.fromkeys(share.to + intent.followers) if team != stint.team),
        sealed=share.sealed or state.head.policy.sealed,
    )
    earlier = state.findings.get(state.by_claim.get((stint.team, share.claim), ""))
    if earlier and all(getattr(earlier, name) == value for name, value in share):
        reason = (
            f"You have shared this as {earlier.id}, which is {earlier.state}. {earlier.verdict}"
        )
        raise Refused("denied", reason.strip(), earlier.id)
    finding = Finding(
        **dict(share),
        id=f"f{len(state.findings) + 1}",
        team=stint.team,
        charter=charter,
        seat=assignment_of(tx.key),
        state="observed" if share.evidence and not late else "proposed",
        late=late,
        review=int(any((share.answers, share.verify, share.contradicts, share.rules_out, late))),
    )
    tx.put(finding)
    if not late and _is_independent(state, finding):
        finding = tx.put(finding.but(independent=True))
    tx.adopt(stint.team, finding.depends_on)
    for team in finding.to:
        tx.send(team, finding.id, sealed=finding.sealed)
    if finding.contradicts:
        _dispute(tx, finding, other := state.findings[finding.contradicts])
        # A validation under way has not seen this finding, so it starts again.
        tx.put(other.but(review=other.review + 1))
    if share.completes and is_held:
        close(tx, intent, "completed")
    review = "Without answers=true nobody judges it."
    if state.awaits_verdict(finding.id):
        review = "It will be checked, and you are told if it fails."
    return tx.outcome("recorded", finding.id, f"{finding.id} is on record. {review}")


def _current_work(tx: Transaction) -> Intent:
    """The team's newest open work, or else its last. A result of no declared work counts too."""
    state, stint = tx.state, tx.stint
    if work := state.work_of(stint.team):
        return max(reversed(work), key=lambda intent: intent.state == "running")
    last = state.intents.get(state.latest_work.get(stint.team, ""))
    if last and (last.charter, last.state) == (stint.charter, "completed"):
        return last
    team, charter = stint.team, stint.charter
    return Intent(
        id="", owner=team, charter=charter, question="-", method="-", lease=0, state="completed"
    )


def _check_references(tx: Transaction, share: ShareFinding) -> None:
    state, team = tx.state, tx.stint.team
    tx.require_known(team, share.depends_on)
    for id in filter(None, (share.supports, share.contradicts)):
        tx.find(state.findings, "finding", id)
    for id in share.evidence:
        if not tx.facts.has_evidence(team, id):
            advice = "Call record_evidence, and give the id that it returns."
            raise Refused("invalid", f"You have no evidence {shorten(id, 80)!r}. {advice}")
    for recipient in share.to:
        if recipient not in state.teams:
            hint = nearest(recipient, state.live)
            raise Refused("invalid", f"There is no team {recipient!r}. {hint}")
        if recipient != team and not tx.facts.is_available(state, recipient):
            reason = f"{recipient} has stopped working. Nothing was recorded: leave it out."
            raise Refused("recipient_unavailable", reason, state.teams[recipient].id)


def _dependencies(tx: Transaction, intent: Intent, share: ShareFinding) -> tuple[str, ...]:
    """Those declared, and those that gave it evidence or, unless it replicates, its start."""
    state = tx.state
    origins = (state.origin.get(id, "") for id in share.evidence)
    started_from = (*intent.uses, *state.charters[tx.stint.charter].evidence)
    ids = (*share.depends_on, *(() if intent.purpose == "replicate" else started_from), *origins)
    return tuple(id for id in dict.fromkeys(ids) if state.knows(tx.stint.team, id))


def _is_independent(state: State, finding: Finding) -> bool:
    """Whether another team bears a finding out with evidence that owes nothing to it."""
    target = state.findings.get(finding.supports)
    if target is None or target.team == finding.team or not finding.evidence:
        return False
    if not set(target.evidence).isdisjoint(finding.evidence):
        return False
    seen, ahead = set(), list(state.sources_of(finding))
    while ahead:
        # A finding that is older than the target cannot depend on it.
        if (id := ahead.pop()) not in seen and int(id[1:]) >= int(target.id[1:]):
            seen.add(id)
            ahead += state.sources_of(state.findings[id])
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


def judge_finding(tx: Transaction, verdict: JudgeFinding) -> Outcome:
    state = tx.state
    finding = tx.find(state.findings, "finding", verdict.finding)
    if not finding.judged < verdict.review == finding.review:
        raise Refused("stale", f"Review {verdict.review} of {finding.id} is not due.", finding.id)
    if verdict.holds is None:
        tx.put(finding.but(judged=verdict.review, error=verdict.reason))
        notice = f"{finding.id} could not be checked: {verdict.reason}"
    else:
        result = "verified" if verdict.holds else "contradicted"
        tx.put(finding.but(state=result, judged=verdict.review, verdict=verdict.reason, error=""))
        notice = f"{finding.id} is {result}. {verdict.reason}".strip()
        if not verdict.holds or (not finding.answers and (finding.verify or finding.rules_out)):
            for team in [team for team in state.live if state.knows(team, finding.id)]:
                tx.tell(team, notice)
    if verdict.holds:
        _report_clashes(tx, finding, verdict.contradicts)
    answers = (
        id for id, answer in state.answers.items() if _is_upheld(state, id) and not answer.error
    )
    if not state.head.answer and (answer := next(answers, "")) and not any(disputes(state)):
        tx.put(state.head.but(answer=answer))
    return tx.outcome("applied", finding.id, notice)


def disputes(state: State) -> Iterator[tuple[str, str]]:
    """The contradictions that keep any answer back: both sides are verified, or may yet be."""
    for one, others in state.opponents.items():
        for other in others:
            if one < other and _may_hold(state, one) and _may_hold(state, other):
                yield one, other


def _may_hold(state: State, id: str) -> bool:
    return id in state.verified or state.awaits_verdict(id)


def _is_upheld(state: State, id: str) -> bool:
    return id in state.verified and not state.awaits_verdict(id)


def _report_clashes(tx: Transaction, finding: Finding, noticed: str) -> None:
    """Where both sides are verified, their teams get each other's and are asked to settle it."""
    state = tx.state
    rivals = dict.fromkeys([*state.verified, *state.under_review])
    for id in [noticed, *(id for id in rivals if denies(finding.claim, state.findings[id].claim))]:
        if _may_hold(state, id) and id not in (finding.id, *state.opponents[finding.id]):
            _dispute(tx, finding, state.findings[id])
    for other in [
        state.findings[id] for id in state.opponents[finding.id] if _is_upheld(state, id)
    ]:
        notice = (
            f"{other.id} and {finding.id} were both verified, and contradict each other. No answer "
            "is accepted until one falls. Test them, and share a finding with new evidence that "
            "`contradicts` the wrong one."
        )
        teams = [team for team in dict.fromkeys((other.team, finding.team)) if team in state.live]
        for team in teams or state.live:
            for id in [id for id in (other.id, finding.id) if not state.knows(team, id)]:
                tx.send(team, id)
            tx.tell(team, notice)
