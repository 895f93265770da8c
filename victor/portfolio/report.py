"""Where a portfolio stands: what is known, what is open, and what was never looked at."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from victor.portfolio.changes import summary
from victor.portfolio.likeness import fingerprint
from victor.portfolio.records import Conflict
from victor.portfolio.state import State
from victor.portfolio.stints import is_out_of_stints
from victor.portfolio.transaction import Facts
from victor.streaming.actions import RenderAction

_INTERNAL = {"expected_version", "into", "held", "shown"}
_REPORTED = {"id", "charter", "claim", "reasoning", "sources", "evidence", "state", "verdict"}


def report(state: State, facts: Facts, unended: Iterable[RenderAction] = ()) -> dict[str, Any]:
    """`unended` holds the starts of the tool calls that have no result."""
    head, backers = state.head, support(state)
    unknown = [
        f"{call.member}'s call of {call.data['name']} was cut short, and may have had an effect"
        for call in unended
    ]
    return {
        "version": head.version,
        "answer": head.answer,
        "teams": {
            team: {"charter": charter.id, "state": charter.state, "spent": facts.spent(team)}
            for team, charter in state.teams.items()
        },
        "unallocated": facts.free(state),
        "findings": [
            finding.model_dump(mode="json", include=_REPORTED)
            | {
                "method": state.method_of(finding),
                "depends_on": [*state.sources_of(finding)],
                "support": backers[finding.id],
            }
            for finding in state.findings.values()
        ],
        "decisions": [
            {"change": summary(decision)} | decision.model_dump(mode="json", exclude=_INTERNAL)
            for decision in state.decisions.values()
        ],
        "open_questions": [*unknown, *open_questions(state)],
        "uncovered": uncovered(state, facts),
    }


def support(state: State) -> defaultdict[str, list[str]]:
    """By finding, those that bear it out independently and have not been refuted."""
    backers = defaultdict(list)
    for finding in state.findings.values():
        if finding.independent and finding.state != "contradicted":
            backers[finding.supports].append(finding.id)
    return backers


def is_open(state: State, conflict: Conflict) -> bool:
    """A contradiction stands until validation has refuted one side."""
    if conflict.kind != "contradiction":
        return conflict.resolution == "open"
    sides = (state.findings[conflict.finding], state.findings[conflict.other])
    return all(side.state != "contradicted" for side in sides)


def failures(state: State) -> list[str]:
    stints = filter(None, map(state.last_stint.get, state.live))
    return [
        *(f"In team {stint.team}, {stint.error}" for stint in stints if stint.state == "failed"),
        *(f"On {f.id}, {f.error}" for f in state.findings.values() if f.error),
    ]


def open_questions(state: State) -> list[str]:
    answered = {f.charter for f in state.findings.values() if f.state == "verified"}
    return [
        *failures(state),
        *(
            f"{charter.id} has no verified finding on: {charter.question or charter.approach}"
            for charter in state.live.values()
            if charter.id not in answered
        ),
        *(
            f"{intent.id} is {intent.state}: {intent.question}"
            for intent in state.intents.values()
            if intent.state != "completed"
            and state.by_fingerprint.get(fingerprint(intent), intent).id == intent.id
        ),
        *(
            f"{finding.id} was not validated: {finding.claim}"
            for finding in state.findings.values()
            if finding.review > finding.judged
        ),
        *(
            f"{conflict.id} is an open {conflict.kind} of {conflict.team} with {conflict.other}"
            for conflict in state.conflicts.values()
            if is_open(state, conflict)
        ),
        *(f"{d.id} is {d.state}: {summary(d)}" for d in state.unsettled.values()),
    ]


def uncovered(state: State, facts: Facts) -> list[str]:
    """What would have been done with more budget."""
    gaps = [
        f"{decision.id} found no capacity: {summary(decision)}"
        for decision in state.decisions.values()
        if decision.state == "no_capacity"
    ]
    for team, charter in state.live.items():
        last = state.last_stint.get(team)
        is_done = last and last.charter == charter.id and last.state == "ended"
        is_out = not facts.has_calls(state, team) or is_out_of_stints(state)
        if is_out and (not is_done or state.mail[team]):
            gaps.append(f"{team} ran out of budget on: {charter.question or charter.approach}")
    return gaps
