"""A run's portfolios as plain tables, from its recorded events alone."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from victor.portfolio.changes import summary
from victor.portfolio.reading import Reading, Readings
from victor.portfolio.records import Conflict, Decision
from victor.portfolio.report import is_open, support
from victor.portfolio.state import State
from victor.streaming.actions import RenderAction

_Rows = Iterator[Mapping[str, object]]


@dataclass(frozen=True)
class Table:
    """Its cells hold what models wrote, so escape them."""

    title: str
    columns: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]


def tables(actions: Iterable[RenderAction]) -> list[Table]:
    """The tables that have rows, for each portfolio in a run."""
    found = []
    for key, reading in Readings().read(actions).items():
        state = reading.state
        for title, rows in {
            "Goal": _goal(state),
            "Teams": _teams(state),
            "Charters": _charters(state),
            "Intents": _intents(state),
            "Findings": _findings(state),
            "Conflicts": _conflicts(state),
            "Decisions": _decisions(state),
            "Usage": _usage(reading),
        }.items():
            if listed := list(rows):
                cells = tuple(tuple(map(str, row.values())) for row in listed)
                found.append(Table(f"{title} of {key}" if key else title, (*listed[0],), cells))
    return found


def _goal(state: State) -> _Rows:
    head = state.head
    yield {
        "Goal": head.goal.text,
        "Acceptance": head.goal.acceptance,
        "Version": head.goal_version,
        "Answer": head.answer or "none yet",
    }


def _teams(state: State) -> _Rows:
    for team, charter in state.teams.items():
        last = state.last_stint.get(team)
        # A record cannot tell whether its process still lives.
        ending = last and f"{last.number}: {'begun' if last.state == 'running' else last.state}"
        yield {
            "Team": team,
            "Charter": charter.id,
            "State": charter.state,
            "Members": ", ".join(charter.members),
            "Last stint": ending or "",
        }


def _charters(state: State) -> _Rows:
    for charter in state.charters.values():
        yield {
            "Charter": charter.id,
            "State": charter.state,
            "Approach": charter.approach,
            "Question": charter.question,
            "Share": charter.share,
        }


def _intents(state: State) -> _Rows:
    for intent in state.intents.values():
        yield {
            "Intent": intent.id,
            "Owner": intent.owner,
            "State": intent.state,
            "Purpose": f"{intent.purpose} {intent.of}".strip(),
            "Question": intent.question,
        }


def _findings(state: State) -> _Rows:
    backers, receipts = support(state), defaultdict(list)
    for letter in state.letters.values():
        receipt = "adopted" if letter.adopted else "delivered" if letter.delivered else "waiting"
        receipts[letter.finding].append(f"{letter.to}: {receipt}")
    for finding in state.findings.values():
        refuted = f" (rules out {', '.join(finding.rules_out)})" if finding.rules_out else ""
        yield {
            "Finding": finding.id,
            "From": f"{finding.charter} {finding.intent}{' (late)' * finding.late}",
            "State": finding.state,
            "Claim": finding.claim + refuted,
            "Support": ", ".join([*finding.evidence, *backers[finding.id]]),
            "Sent to": ", ".join(receipts[finding.id]),
        }


def _conflicts(state: State) -> _Rows:
    for conflict in state.conflicts.values():
        is_settled = conflict.resolution == "open" and not is_open(state, conflict)
        yield {
            "Conflict": conflict.id,
            "Kind": conflict.kind,
            "Between": f"{conflict.finding or conflict.team} and {conflict.other}",
            "Resolution": "validated" if is_settled else conflict.resolution,
            "Decided by": _ruling(conflict),
        }


def _decisions(state: State) -> _Rows:
    for decision in state.decisions.values():
        cites = f" ({', '.join(decision.cites)})" if decision.cites else ""
        yield {
            "Decision": decision.id,
            "Change": summary(decision),
            "State": decision.state,
            "Why": decision.why + cites,
            "Decided by": _ruling(decision),
        }


def _ruling(matter: Conflict | Decision) -> str:
    return ": ".join(filter(None, (matter.decider, matter.reason)))


def _usage(reading: Reading) -> _Rows:
    for use, total in reading.usage().items():
        yield {
            "Use": use,
            "Model calls": total["model_calls"],
            "Tokens": total["tokens"],
            "Cost": "unknown" if total["cost"] is None else f"{total['cost']:.4f}",
        }
