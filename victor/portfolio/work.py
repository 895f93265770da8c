"""The rules for claiming work: duplicates, exclusive scopes, overlaps and leases."""

from typing import Any, NoReturn

from victor.portfolio.likeness import contested, fingerprint, likeness, methods_differ, words
from victor.portfolio.records import Conflict, Intent, Outcome
from victor.portfolio.requests import DeclareWork, RuleOverlap
from victor.portfolio.transaction import Refused, Transaction

MOST_OPEN = 16
_OTHER_WAYS = (
    'Choose other work, or declare it with if_taken="hand_off" to get its findings, '
    'or with purpose="replicate" to check them.'
)


def declare_work(tx: Transaction, work: DeclareWork) -> Outcome:
    state, stint = tx.state, tx.stint
    if not state.is_current(stint):
        raise Refused("denied", "Your team is being stopped, and takes no new work.", stint.charter)
    tx.expect(work.expected_version)
    work = _with_purpose_checked(tx, work)
    awaited = [tx.find(state.intents, "intent", id) for id in work.after]
    if lost := next((intent for intent in awaited if not state.stands(intent)), None):
        raise Refused("invalid", f"{lost.id} is {lost.state}, and will never complete.", lost.id)
    twin = state.by_fingerprint.get(fingerprint(work))
    if twin and twin.id in state.open and (twin.owner, twin.purpose) == (stint.team, work.purpose):
        return tx.outcome("reserved", twin.id, f"{twin.id} is yours already.")
    if not tx.facts.has_calls(state, stint.team):
        raise Refused("no_capacity", "Your team has no model calls left.", stint.charter)
    if len(state.work_of(stint.team)) >= MOST_OPEN:
        raise Refused("no_capacity", f"You have {MOST_OPEN} pieces of work open. End one first.")

    if twin and work.purpose != "replicate":
        _give_way(tx, "duplicate", work, twin)
    holders = [held for held in state.open.values() if contested(work.scope, held.scope)]
    taken = {name for held in holders for name in contested(work.scope, held.scope)}
    free = work.but(scope=tuple(name for name in work.scope if name not in taken))
    if holders and not (work.if_taken == "rescope" and free.scope):
        _give_way(tx, "claim", work, holders[0])
    rival = _check_overlap(tx, free) if work.purpose == "explore" else ""

    for held in holders:
        _record(tx, "claim", held.id, "rescoped", work=work)
    if work.purpose in ("compete", "replicate") and work.of:
        _record(tx, work.purpose, work.of, "allowed", work=work)
    elif rival:
        _record(tx, "compete", rival, "allowed", work=work)
    return _reserve(tx, free, [intent for intent in awaited if intent.id in state.open])


def _with_purpose_checked(tx: Transaction, work: DeclareWork) -> DeclareWork:
    """A replication `uses` whatever its team has seen of the work that it repeats."""
    state, team = tx.state, tx.stint.team
    is_named = work.of in state.intents or work.of in state.findings
    if not is_named and (work.purpose == "replicate" or (work.purpose == "compete" and work.of)):
        raise Refused("invalid", "Give in `of` the id of some work or finding, such as w1 or f1.")
    if work.purpose == "reuse" and not work.uses:
        raise Refused("invalid", "To reuse findings, list their ids in an argument `uses`.")
    if work.purpose != "replicate":
        tx.require_known(team, work.uses)
        return work
    for id in work.uses:
        tx.find(state.findings, "finding", id)
    seen = (id for id in (work.of, *state.produced[work.of]) if state.knows(team, id))
    return work.but(uses=tuple(dict.fromkeys([*work.uses, *seen])))


def _reserve(tx: Transaction, work: DeclareWork, awaited: list[Intent]) -> Outcome:
    stint = tx.stint
    intent = Intent(
        **dict(work),
        id=f"w{len(tx.state.intents) + 1}",
        owner=stint.team,
        charter=stint.charter,
        lease=new_lease(tx),
        state="reserved" if awaited else "running",
    )
    await_others(tx, tx.put(intent))
    tx.adopt(stint.team, work.uses)
    scope = f", with {', '.join(work.scope)}" if work.scope else ""
    wait = f" Wait for {', '.join(other.id for other in awaited)}." if awaited else ""
    return tx.outcome("reserved", intent.id, f"{intent.id} is yours{scope}.{wait}")


def _give_way(tx: Transaction, kind: str, work: DeclareWork, held: Intent) -> NoReturn:
    team = tx.stint.team
    has_expired = held.id in tx.state.open and held.lease < tx.facts.now()
    if has_expired and held.owner != team and not tx.state.will_pass_on(held):
        resolution, advice = "reconciling", "Its time is up. Declare again when it is free."
        held = tx.put(held.but(waiting=_with(held.waiting, team)))
        if writer := tx.state.running(held.owner):
            tx.put(writer.but(fenced=True))
        else:
            close(tx, held, "relinquished")
    elif work.if_taken == "hand_off" and held.owner != team:
        resolution, advice = "handed_off", "You will get its findings."
        _follow(tx, team, held)
    else:
        resolution, advice = "declined", _OTHER_WAYS
        if kind == "claim" and held.owner != team:
            advice = "You will be told when the scope is free."
            tx.put(held.but(waiting=_with(held.waiting, team)))
        elif held.owner == team:
            advice = "Share its result first." if kind == "claim" else "Choose other work."
    conflict = _record(tx, kind, held.id, resolution, work=work)
    what = "holds that scope" if kind == "claim" else "is the same work"
    raise Refused("conflict", f"{held.id} of {held.owner} {what}. {advice}", held.id, conflict.id)


def _follow(tx: Transaction, team: str, held: Intent) -> None:
    tx.put(held.but(followers=_with(held.followers, team), waiting=_with(held.waiting, team)))
    for finding in tx.state.produced[held.id].values():
        tx.send(team, finding.id, sealed=finding.sealed)


def _check_overlap(tx: Transaction, work: DeclareWork) -> str:
    """Work that resembles another team's in question and method is put to the decider, once.

    Returns the intent, if any, that takes up the same question by another method.
    """
    state, team = tx.state, tx.stint.team
    conflict = state.overlaps.get((team, fingerprint(work)))
    if conflict is None:
        near = {id for word in words(work.question) for id in state.by_word.get(word, ())}
        others = (o for o in map(state.intents.__getitem__, near) if o.owner != team)
        scores = [(likeness(work, other), other) for other in others if state.stands(other)]
        ranks = [(not methods_differ(work, o), score, o.id) for score, o in scores if score]
        is_same_method, _, closest = max(ranks, default=(False, 0, ""))
        if not is_same_method:
            return closest
        conflict = _record(tx, "overlap", closest, "open", work=work)
    if conflict.resolution == "open":
        reason = (
            f"This may repeat {conflict.other}. Do other work, or reply to wait for the ruling."
        )
    elif conflict.resolution != "allowed" and state.stands(state.intents[conflict.other]):
        reason = f"This was ruled a repeat of {conflict.other}. {conflict.reason}"
    else:
        return ""
    raise Refused("conflict", reason, conflict.other, conflict.id)


def rule_overlap(tx: Transaction, ruling: RuleOverlap) -> Outcome:
    conflict = tx.find(tx.state.conflicts, "conflict", ruling.conflict)
    if conflict.work is None or conflict.resolution != "open":
        raise Refused("invalid", f"{conflict.id} needs no ruling.", conflict.id)
    resolution, told = "declined", f"repeats {conflict.other}"
    if ruling.distinct:
        resolution, told = "allowed", "is distinct, so declare it again"
    elif conflict.work.if_taken == "hand_off":
        resolution = "handed_off"
        _follow(tx, conflict.team, tx.state.intents[conflict.other])
    tx.put(conflict.but(resolution=resolution, decider=ruling.decider, reason=ruling.reason))
    notice = f"The work on {conflict.work.question!r} {told}. {ruling.reason}".strip()
    tx.tell(conflict.team, notice)
    return tx.outcome("applied", conflict.id, notice)


def await_others(tx: Transaction, intent: Intent) -> None:
    for other in filter(None, map(tx.state.open.get, intent.after)):
        tx.put(other.but(waiting=_with(other.waiting, intent.owner)))


def close(tx: Transaction, intent: Intent, state: str) -> None:
    tx.put(intent.but(state=state))
    for team in intent.waiting:
        tx.tell(team, f"{intent.id} is {state}, and its scope is free.")


def new_lease(tx: Transaction) -> float:
    return round(tx.facts.now() + tx.state.head.policy.lease, 3)


def _record(tx: Transaction, kind: Any, other: str, resolution: Any, work: DeclareWork) -> Conflict:
    id, team = f"c{len(tx.state.conflicts) + 1}", tx.stint.team
    return tx.put(
        Conflict(id=id, kind=kind, team=team, other=other, resolution=resolution, work=work)
    )


def _with(teams: tuple[str, ...], team: str) -> tuple[str, ...]:
    return teams if team in teams else (*teams, team)
