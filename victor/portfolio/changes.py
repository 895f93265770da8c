"""The rules for regrouping: what may be proposed, and what may be applied."""

from collections.abc import Sequence
from typing import NoReturn

from victor.portfolio.likeness import gist, signature
from victor.portfolio.records import Decision, Outcome
from victor.portfolio.requests import ApplyChange, Approach, ProposeChange, RegisterTeam
from victor.portfolio.state import State
from victor.portfolio.transaction import Facts, Refused, Transaction
from victor.portfolio.transitions import begin_transition, issue_charter

_MANY = range(2, 101)
_SHAPES: dict[str, tuple[Sequence[int], Sequence[int], str]] = {
    "create": ([0], [1], "no `teams` and one `into`"),
    "split": ([1], _MANY, "one of `teams` and several `into`"),
    "merge": (_MANY, [1], "several `teams` and one `into`"),
    "retask": ([1], [1], "one of `teams` and one `into`, of the same name"),
    "retire": ([1], [0], "one of `teams` and no `into`"),
    "rollback": ([0], [0], "only an argument `undo`, with the id of the change to undo"),
}


def register_team(tx: Transaction, request: RegisterTeam) -> Outcome:
    tx.expect(request.expected_version)
    approach = request.charter
    if holder := _names_taken(tx.state).get(approach.team):
        raise Refused("invalid", f"There is a team {approach.team!r} already.", holder)
    if approach.evidence:
        raise Refused("invalid", "Only a team that a change makes can start from findings.")
    _check_staff(tx.state, [approach], tx.state.head.policy.members)
    (approach,) = _fund(tx.state, tx.facts, (), [approach])
    charter = issue_charter(tx, approach)
    tx.advance(charter.id)
    return tx.outcome("applied", charter.id, f"{charter.team} has {charter.share} model calls.")


def propose_change(tx: Transaction, change: ProposeChange) -> Outcome:
    state, stint = tx.state, tx.stint
    if not state.is_current(stint):
        raise Refused("stale", "Your team is being stopped, and proposes nothing.", stint.charter)
    tx.expect(change.expected_version)
    displaced, made, needs = _SHAPES[change.kind]
    if change.kind in ("split", "retask", "retire") and not change.teams:
        change = change.but(teams=(stint.team,))
    names = [approach.team for approach in change.into]
    is_renamed = change.kind == "retask" and names != [*change.teams]
    if len(change.teams) not in displaced or len(names) not in made or is_renamed:
        raise Refused("invalid", f"To {change.kind}, give {needs}.")
    if len(set(names)) < len(names) or len(set(change.teams)) < len(change.teams):
        raise Refused("invalid", "Name each team once.")
    cited = [id for approach in change.into for id in approach.evidence]
    tx.require_known(stint.team, [*change.cites, *cited], "invalid")

    before = [tx.find(state.teams, "team", team) for team in change.teams]
    staff = [member for old in before or [state.teams[stint.team]] for member in old.members]
    into = [new.but(members=tuple(dict.fromkeys(new.members or staff))) for new in change.into]
    if change.kind == "rollback":
        undone = tx.find(state.decisions, "decision", change.undo)
        if undone.state != "applied":
            raise Refused("invalid", f"{undone.id} is {undone.state}, not applied.", undone.id)
        before = [state.charters[id] for id in undone.after]
        into = [_approach_of(state.charters[id]) for id in undone.before]
    if change.open_work == "hand_over" and not into:
        raise Refused("invalid", "There is no new team to hand the work over to.")
    decision = Decision(
        **dict(change.but(teams=tuple(old.team for old in before), into=tuple(into))),
        id=f"d{len(state.decisions) + 1}",
        proposer=stint.team,
        goal_version=state.head.goal_version,
        before=tuple(old.id for old in before),
        shown=tuple(intent.id for old in before for intent in state.work_of(old.team)),
    )
    _check_fresh(state, decision)
    if earlier := state.proposals.get(signature(decision, decision.before, decision.goal_version)):
        fate = f"was refused. {earlier.reason}" if earlier.decider else "still waits."
        raise Refused("denied", f"This repeats {earlier.id}, which {fate}", earlier.id)
    try:
        _check_novelty(tx, decision)
        _funded(state, tx.facts, decision)
    except Refused as refusal:
        _refuse(tx, decision, refusal)
    tx.put(decision)
    reason = f"{decision.id} waits for a decision. Go on, or reply to wait: your work stays yours."
    return tx.outcome("pending", decision.id, reason)


def needs_decider(state: State, facts: Facts, decision: Decision) -> bool:
    """Nobody is asked about a proposal that the host would refuse whatever the answer."""
    try:
        return decision.state == "pending" and _funded(state, facts, decision) is not None
    except Refused:
        return False


def apply_change(tx: Transaction, request: ApplyChange) -> Outcome:
    decision = tx.find(tx.state.decisions, "decision", request.decision)
    if decision.state != "pending":
        raise Refused("invalid", f"{decision.id} is {decision.state} already.", decision.id)
    tx.expect(request.expected_version)
    decision = decision.but(decider=request.decider, reason=request.reason)
    try:
        if request.decider and not request.approve:
            _check_fresh(tx.state, decision)
            raise Refused("denied", request.reason or "It was rejected.")
        into = _funded(tx.state, tx.facts, decision)
        if not request.approve:
            raise Refused("stale", "It could not be applied when it was due. Propose it again.")
    except Refused as refusal:
        tx.tell(decision.proposer, f"Your proposal {decision.id} was not applied. {refusal}")
        _refuse(tx, decision, refusal)
    decision = begin_transition(tx, decision.but(into=tuple(into)))
    return tx.outcome(decision.state, decision.id, f"{summary(decision)}: {decision.why}")


def summary(decision: Decision) -> str:
    made = ", ".join(approach.team for approach in decision.into)
    arrow = " into " if made and decision.teams else ""
    return f"{decision.kind} {', '.join(decision.teams)}{arrow}{made}"


def _refuse(tx: Transaction, decision: Decision, refusal: Refused) -> NoReturn:
    tx.put(decision.but(state=refusal.status, reason=str(refusal)))
    refusal.id = decision.id
    raise refusal


def _funded(state: State, facts: Facts, decision: Decision) -> list[Approach]:
    """The new teams with their shares, if every rule allows the change now."""
    _check_fresh(state, decision)
    _check_authority(state, decision)
    into = _fund(state, facts, decision.teams, decision.into)
    _check_reserve(state, facts, decision)
    return into


def _check_novelty(tx: Transaction, decision: Decision) -> None:
    """A new team may carry on the approach of one that it displaces, and no other old one."""
    state, before = tx.state, [tx.state.charters[id] for id in decision.before]
    if decision.kind == "rollback":
        return
    if _variety(decision.into) < len(decision.into):
        raise Refused("denied", "Give each new team an approach of its own.")
    for new in decision.into:
        if (id := state.approaches.get(gist(new))) and gist(new) not in map(gist, before):
            raise Refused("denied", f"The approach of {new.team} is not new: see {id}.", id)
    if decision.kind == "retask":
        (old,), (new,) = before, decision.into
        is_same = _approach_of(old) == new.but(share=0, approach=old.approach)
        if is_same and gist(new) == gist(old) and new.share <= tx.facts.left(state, old.team):
            raise Refused("denied", "That is not new. Give another approach, or a larger share.")


def _check_fresh(state: State, decision: Decision) -> None:
    """The ground must not have moved under a proposal. Changes to other teams do not count."""
    if decision.goal_version != state.head.goal_version:
        raise Refused("stale", "The goal has changed.", "goal")
    for id in decision.before:
        if state.charters[id].state != "active":
            raise Refused("stale", f"Charter {id} is {state.charters[id].state}.", id)
    taken = _names_taken(state, retired=decision.kind != "rollback")
    for name in (approach.team for approach in decision.into):
        if name in taken and name not in decision.teams:
            raise Refused("stale", f"The name {name!r} is taken.", taken[name])


def _check_authority(state: State, decision: Decision) -> None:
    """A team passes on only the members that it has, and with them only their own tools."""
    policy = state.head.policy
    if not policy.adaptive:
        raise Refused("denied", "This portfolio is fixed.")
    allowed = [member for id in decision.before for member in state.charters[id].members]
    if decision.kind == "create":
        allowed = [*state.teams[decision.proposer].members, *policy.spare]
    _check_staff(state, decision.into, policy.members if decision.kind == "rollback" else allowed)


def _check_staff(state: State, into: Sequence[Approach], allowed: Sequence[str]) -> None:
    policy = state.head.policy
    for approach in into:
        if not approach.members or not set(approach.members) <= set(allowed):
            choice = ", ".join(dict.fromkeys(allowed))
            raise Refused("denied", f"The members of {approach.team} must be among: {choice}.")
        if clash := approach.name_clash((*policy.members, *policy.officers)):
            raise Refused("denied", clash)


def _fund(
    state: State, facts: Facts, displaced: Sequence[str], into: Sequence[Approach]
) -> list[Approach]:
    """`into` with every share stated. Only what is unspent can be given again."""
    most = state.head.policy.max_teams
    growth = sum(max(0, len(other.into) - len(other.teams)) for other in _draining(state))
    if len(into) > len(displaced) and len(state.live) + growth + len(into) - len(displaced) > most:
        raise Refused("no_capacity", f"There can be at most {most} teams.")
    left = sum(facts.left(state, team) for team in displaced)
    pool = left + facts.free(state)
    stated = sum(approach.share for approach in into)
    unstated = sum(not approach.share for approach in into)
    if stated + unstated > pool:
        raise Refused("no_capacity", f"Only {pool} model calls are left to give.")
    if left - stated >= unstated:
        part = (left - stated) // max(1, unstated)
    else:
        # One part stays free for the teams that use their shares up.
        part = max(1, (pool - stated) // (unstated + 1))
    return [approach.but(share=approach.share or part) for approach in into]


def _check_reserve(state: State, facts: Facts, decision: Decision) -> None:
    reserve = state.head.policy.reserve
    cited = (state.findings[id] for id in decision.cites)
    sound = [f for f in cited if f.state == "verified" and f.judged == f.review]
    refuted = {charter for finding in sound for charter in finding.rules_out}
    now: list[Approach] = [
        charter
        for charter in state.live.values()
        if charter.id not in refuted and facts.is_available(state, charter.team)
    ]
    now += [approach for other in _draining(state) for approach in other.into]
    then = [approach for approach in now if approach.team not in decision.teams]
    if _variety([*then, *decision.into]) < min(reserve, _variety(now)):
        reason = f"{reserve} approaches stay open. Cite a verified finding that `rules_out` one."
        raise Refused("denied", reason)


def _variety(approaches: Sequence[Approach]) -> int:
    return len({*map(gist, approaches)})


def _draining(state: State) -> list[Decision]:
    return [decision for decision in state.unsettled.values() if decision.state == "draining"]


def _names_taken(state: State, *, retired: bool = True) -> dict[str, str]:
    """By name, the charter that has it or the decision that is about to give it."""
    promised = {new.team: decision.id for decision in _draining(state) for new in decision.into}
    charters = state.teams if retired else state.live
    return promised | {team: charter.id for team, charter in charters.items()}


def _approach_of(charter: Approach) -> Approach:
    fields = {name: getattr(charter, name) for name in Approach.model_fields}
    return Approach(**fields).but(share=0)
