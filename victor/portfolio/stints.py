"""The rules for when a team works, and for what it is told."""

from itertools import islice

from victor.portfolio.records import Outcome, Stint
from victor.portfolio.requests import BeginStint, EndStint, ReadPortfolio
from victor.portfolio.state import State
from victor.portfolio.transaction import Facts, Refused, Transaction
from victor.portfolio.transitions import settle
from victor.portfolio.work import close, new_lease

_LETTERS_PER_READ = 20


def is_due(state: State, facts: Facts, team: str) -> bool:
    """A team works when its charter is new, when it was cut short, and when it has news."""
    if state.head.answer or state.running(team) or not facts.is_available(state, team):
        return False
    if is_out_of_stints(state):
        return False
    last = state.last_stint.get(team)
    if last is None or last.charter != state.live[team].id or last.state != "ended":
        return True
    return any(state.deliverable(team))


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
    draining = (d for d in state.unsettled.values() if d.state == "draining")
    change = next((decision for decision in draining if stint.team in decision.teams), None)
    if not (change and change.open_work == "hand_over"):
        for intent in state.work_of(stint.team):
            if intent.state == "running" or request.how != "ended" or stint.fenced:
                close(tx, intent, "failed" if request.how == "failed" else "relinquished")
    if change:
        settle(tx, change)
    return tx.outcome("applied", stint.id, f"{stint.id} has {request.how}.")
