"""The rules for when a team works, and for what it is told."""

import math
from itertools import islice

from victor.portfolio.records import Outcome, Stint
from victor.portfolio.requests import BeginStint, EndStint, Notify, ReadPortfolio, TopUp
from victor.portfolio.state import State
from victor.portfolio.transaction import Facts, Refused, Transaction
from victor.portfolio.transitions import settle
from victor.portfolio.work import close, new_lease

_LETTERS_PER_READ = 20


def is_due(state: State, facts: Facts, team: str) -> bool:
    """A team works when its charter is new, when it was cut short, and when it has news."""
    if state.head.answer or state.running(team) or is_out_of_stints(state):
        return False
    return not state.is_idle(team) and facts.is_available(state, team)


def is_waiting(state: State, team: str) -> bool:
    """Whether the team has asked for something that is still to come."""
    return (
        any(decision.proposer == team for decision in state.unsettled.values())
        or any(team in intent.waiting for intent in state.open.values())
        or any(f.team == team and state.awaits_verdict(id) for id, f in state.under_review.items())
        or any(c.team == team and c.resolution == "open" for c in state.overlaps.values())
    )


def is_out_of_stints(state: State) -> bool:
    """Teams of functions spend no model calls, and could otherwise write to each other for ever."""
    return len(state.stints) >= state.head.policy.budget


def begin_stint(tx: Transaction, request: BeginStint) -> Outcome:
    state, team = tx.state, request.team
    if not is_due(state, tx.facts, team):
        raise Refused("denied", f"{team} has nothing to do.")
    charter, last = state.live[team], state.last_stint.get(team)
    number = last.number + 1 if last else 1
    inherited = () if last and last.charter == charter.id else charter.succeeds
    stint = Stint(
        id=f"{team}/{number}",
        team=team,
        charter=charter.id,
        number=number,
        attempt=state.head.policy.attempt,
        follows=(last.id, *inherited) if last else inherited,
    )
    tx.put(stint)
    return tx.outcome("applied", stint.id, f"{team} starts work under {charter.id}.")


def read_portfolio(tx: Transaction, _: ReadPortfolio) -> Outcome:
    state, stint = tx.state, tx.stint
    if stint.state != "running" or stint.fenced:
        raise Refused("denied", "Your team is being stopped.", stint.charter)
    letters = list(islice(state.deliverable(stint.team), _LETTERS_PER_READ))
    for letter in letters:
        tx.put(letter.but(delivered=True))
    for intent in state.work_of(stint.team):
        awaited = [state.intents[id] for id in intent.after]
        if all(map(state.stands, awaited)):
            is_ready = all(other.state == "completed" for other in awaited)
            tx.put(intent.but(state="running" if is_ready else "reserved", lease=new_lease(tx)))
        else:
            close(tx, intent, "relinquished")
    return tx.outcome("recorded", stint.id, f"{len(letters)} delivered.")


def end_stint(tx: Transaction, request: EndStint) -> Outcome:
    """The host reports this only when none of the stint's calls is under way any more."""
    state = tx.state
    stint = tx.find(state.stints, "stint", request.stint)
    if stint.state != "running":
        raise Refused("invalid", f"{stint.id} has {stint.state} already.", stint.id)
    tx.put(stint.but(state=request.how, error=request.error))
    for intent in state.work_of(stint.team):
        if state.will_pass_on(intent) or (request.how == "ended" and not stint.fenced):
            tx.put(intent.but(state="reserved"))
        else:
            close(tx, intent, "failed" if request.how == "failed" else "relinquished")
    for change in state.displacing(stint.team):
        if change.state == "draining":
            settle(tx, change)
    return tx.outcome("applied", stint.id, f"{stint.id} has {request.how}.")


def release_abandoned(tx: Transaction) -> None:
    """A team that is not at work keeps its claims, unless they would hold others up for ever."""
    state = tx.state
    for intent in [intent for intent in state.open.values() if intent.waiting]:
        team = intent.owner
        is_queued = any(id in state.open for id in intent.after)
        is_kept = is_queued or state.running(team) or state.displacing(team)
        if not is_kept and not state.head.answer and not is_due(state, tx.facts, team):
            close(tx, intent, "relinquished")


def top_up(tx: Transaction, request: TopUp) -> Outcome:
    """A team that has used its share gets a part of the spare calls, the free ones first."""
    state, facts = tx.state, tx.facts
    charter = tx.find(state.live, "team", request.team)
    if not (calls := math.ceil(facts.spare(state) / (len(state.live) + 1))):
        raise Refused("no_capacity", "No model calls are left to give.", charter.id)
    lacking = calls - facts.free(state)
    for team in [team for team in state.live if state.is_idle(team)]:
        if (taken := min(lacking, facts.left(state, team))) > 0:
            tx.put(state.live[team].but(limit=state.live[team].limit - taken))
            lacking -= taken
    charter = state.live[request.team]
    tx.put(charter.but(limit=charter.limit + calls))
    return tx.outcome("applied", charter.id, f"{charter.team} gets {calls} more model calls.")


def notify(tx: Transaction, request: Notify) -> Outcome:
    for team in request.teams:
        tx.tell(team, request.notice)
    return tx.outcome("applied", "notice", request.notice, "goal")
