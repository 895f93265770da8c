"""Carrying out an approved change: the old teams drain, and only then do the new ones start."""

from collections.abc import Sequence

from victor.portfolio.records import Charter, Decision
from victor.portfolio.requests import Approach
from victor.portfolio.transaction import Transaction
from victor.portfolio.work import await_others, close, new_lease


def issue_charter(tx: Transaction, approach: Approach, displaced: Sequence[str] = ()) -> Charter:
    state, team = tx.state, approach.team
    version = state.teams[team].version + 1 if team in state.teams else 1
    charter = Charter(
        **dict(approach),
        id=f"{team}@{version}",
        version=version,
        limit=tx.facts.spent(team) + approach.share,
        succeeds=tuple(state.last_stint[old].id for old in displaced if old in state.last_stint),
    )
    tx.put(charter)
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
    into = [new.but(share=new.share * given // wanted) for new in decision.into]
    after = [issue_charter(tx, approach, decision.teams) for approach in into]
    resources |= {charter.id: charter.share for charter in after}

    fates = {}
    for id in decision.fates:
        if id in state.open and decision.hands_over(id):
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
