"""Carrying out an approved change: the old teams drain, and only then do the new ones start."""

from victor.portfolio.records import Charter, Decision
from victor.portfolio.requests import Approach
from victor.portfolio.transaction import Transaction
from victor.portfolio.work import await_others, close, new_lease


def issue_charter(tx: Transaction, approach: Approach) -> Charter:
    team = approach.team
    version = tx.state.teams[team].version + 1 if team in tx.state.teams else 1
    limit = tx.facts.spent(team) + approach.share
    charter = tx.put(
        Charter(**dict(approach), id=f"{team}@{version}", version=version, limit=limit)
    )
    for finding in approach.evidence:
        tx.send(team, finding)
    return charter


def begin_transition(tx: Transaction, decision: Decision) -> Decision:
    state = tx.state
    left = sum(tx.facts.left(state, team) for team in decision.teams)
    held = max(0, sum(approach.share for approach in decision.into) - left)
    fates = {i.id: decision.open_work for team in decision.teams for i in state.work_of(team)}
    for team in decision.teams:
        tx.put(state.live[team].but(state="draining"))
        if (stint := state.running(team)) and decision.open_work != "finish":
            tx.put(stint.but(fenced=True))
    tx.advance(decision.id)
    return settle(tx, tx.put(decision.but(state="draining", held=held, fates=fates)))


def settle(tx: Transaction, decision: Decision) -> Decision:
    """Finish a draining change if its old teams have all stopped."""
    state = tx.state
    if any(map(state.running, decision.teams)):
        return decision
    resources = {state.live[team].id: -tx.facts.left(state, team) for team in decision.teams}
    for team in decision.teams:
        tx.put(state.live[team].but(state="retired"))
    # What the old teams spent while they drained comes out of the new teams' shares.
    wanted = sum(approach.share for approach in decision.into)
    given = min(wanted, decision.held - sum(resources.values()))
    after = [issue_charter(tx, new.but(share=new.share * given // wanted)) for new in decision.into]
    resources |= {charter.id: charter.share for charter in after}

    fates = {}
    for id in decision.fates:
        if id in state.open and decision.open_work == "hand_over":
            intent = state.open[id].but(owner=after[0].team, state="reserved", lease=new_lease(tx))
            await_others(tx, tx.put(intent))
            fates[id] = f"handed to {after[0].team} with its scope"
            continue
        if id in state.open:
            close(tx, state.open[id], "relinquished")
        fates[id] = f"{state.intents[id].state}, its scope freed"
    if decision.teams:
        tx.advance(decision.id)
    ids = tuple(charter.id for charter in after)
    return tx.put(
        decision.but(state="applied", after=ids, held=0, resources=resources, fates=fates)
    )
