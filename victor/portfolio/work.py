"""The rules for claiming work: duplicates, exclusive scopes, overlaps and leases."""

from typing import Any, NoReturn

from victor.portfolio.likeness import contested, fingerprint, likeness, words
from victor.portfolio.records import Conflict, Intent, Outcome
from victor.portfolio.requests import DeclareWork, RuleOverlap
from victor.portfolio.transaction import Refused, Transaction

MOST_OPEN = 16


def declare_work(tx: Transaction, work: DeclareWork) -> Outcome:
    state, stint = tx.state, tx.stint
    if not state.is_current(stint):
        raise Refused("denied", "Your team is being stopped, and takes no new work.", stint.charter)
    tx.expect(work.expected_version)
    _check_purpose(tx, work)
    awaited = [tx.find(state.intents, "intent", id) for id in work.after]
    if lost := next((intent for intent in awaited if not state.stands(intent)), None):
        raise Refused("invalid", f"{lost.id} is {lost.state}, and will never complete.", lost.id)
    if not tx.facts.left(state, stint.team):
        raise Refused("no_capacity", "Your team has used its share of the budget.", stint.charter)
    if len(state.work_of(stint.team)) >= MOST_OPEN:
        raise Refused("no_capacity", f"Complete one of your {MOST_OPEN} open intents first.")

    twin = state.by_fingerprint.get(fingerprint(work))
    if twin and work.purpose != "replicate":
        _give_way(tx, "duplicate", work, twin)
    holders = [held for held in state.open.values() if contested(work.scope, held.scope)]
    taken = {name for held in holders for name in contested(work.scope, held.scope)}
    free = work.but(scope=tuple(name for name in work.scope if name not in taken))
    if holders and not (work.if_taken == "rescope" and free.scope):
        _give_way(tx, "claim", work, holders[0])
    if work.purpose == "explore":
        _check_overlap(tx, free)

    for held in holders:
        _record(tx, "claim", held.id, "rescoped", work=work)
    if work.purpose in ("compete", "replicate"):
        _record(tx, work.purpose, work.of, "allowed", work=work)
    return _reserve(tx, free, [intent for intent in awaited if intent.id in state.open])


def _check_purpose(tx: Transaction, work: DeclareWork) -> None:
    state, team = tx.state, tx.stint.team
    if work.purpose in ("compete", "replicate"):
        tx.find(state.intents, f"intent to {work.purpose} (`of`)", work.of)
    if work.purpose == "reuse" and not work.uses:
        raise Refused("invalid", "Reuse must cite its findings in `uses`.")
    if work.purpose != "replicate":
        return tx.require_known(team, work.uses)
    for id in work.uses:
        tx.find(state.findings, "finding", id)
    for id in state.produced[work.of]:
        if state.knows(team, id) and id not in work.uses:
            raise Refused("denied", f"You have seen {id}, so list it in `uses`.", id)
    return None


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
    if held.id in tx.state.open and held.owner != team and held.lease < tx.facts.now():
        resolution, advice = "reconciling", "Its lease has expired. Declare again when it is free."
        held = tx.put(held.but(waiting=_with(held.waiting, team)))
        if writer := tx.state.running(held.owner):
            tx.put(writer.but(fenced=True))
        else:
            close(tx, held, "relinquished")
    elif work.if_taken == "hand_off" and held.owner != team:
        resolution, advice = "handed_off", "You will get its findings."
        _follow(tx, team, held)
    else:
        resolution, advice = "declined", "Choose other work, or declare a replication."
        if kind == "claim" and held.owner != team:
            advice = "You will be told when the scope is free."
            tx.put(held.but(waiting=_with(held.waiting, team)))
    conflict = _record(tx, kind, held.id, resolution, work=work)
    what = "holds that scope" if kind == "claim" else "is the same work"
    raise Refused("conflict", f"{held.id} of {held.owner} {what}. {advice}", held.id, conflict.id)


def _follow(tx: Transaction, team: str, held: Intent) -> None:
    tx.put(held.but(followers=_with(held.followers, team), waiting=_with(held.waiting, team)))
    for finding in tx.state.produced[held.id].values():
        tx.send(team, finding.id, sealed=finding.sealed)


def _check_overlap(tx: Transaction, work: DeclareWork) -> None:
    """Work that only resembles another team's is put to the decider, once."""
    state, team = tx.state, tx.stint.team
    conflict = state.overlaps.get((team, fingerprint(work)))
    if conflict is None:
        near = {id for word in words(work) for id in state.by_word.get(word, ())}
        others = (state.intents[id] for id in near)
        scores = [(likeness(work, o), o.id) for o in others if o.owner != team and state.stands(o)]
        score, closest = max(scores, default=(0, ""))
        if not score:
            return
        conflict = _record(tx, "overlap", closest, "open", work=work)
    if conflict.resolution == "open":
        reason = f"This may repeat {conflict.other}. You will be told the ruling."
    elif conflict.resolution != "allowed" and state.stands(state.intents[conflict.other]):
        reason = f"This was ruled a repeat of {conflict.other}. {conflict.reason}"
    else:
        return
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
