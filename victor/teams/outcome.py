"""How a run ended, as the plain data of `team_output`."""

from dataclasses import dataclass
from typing import Any

from msgspec.structs import asdict

from victor.journal.records import Ending
from victor.journal.view import Usage
from victor.runtime.assignment import Result, as_data, render
from victor.runtime.context import RunContext


@dataclass(frozen=True)
class Outcome:
    status: Ending
    value: Any = ""
    error: str | None = None
    cause: BaseException | None = None

    @property
    def text(self) -> str:
        return render(self.value)

    def as_output(self, name: str, team: RunContext) -> dict[str, Any]:
        journal = team.run.journal
        output = {
            **as_data(team.details),
            "team": name,
            "run": journal.run,
            "status": self.status,
            "error": self.error,
            "members": {member.id: _member(team, member.id) for member in team.members},
            "usage": _usage(journal.view.usage[""]),
        }
        return output if isinstance(self.value, str) else output | {"value": as_data(self.value)}


def _member(team: RunContext, id: str) -> dict[str, Any]:
    usage = team.run.journal.view.usage.get(id)
    outcome = team.outcomes.get(id)
    entry = {"status": "unfinished" if usage else "not_started", "result": None}
    if isinstance(outcome, Result):
        entry = {"status": "completed", "result": as_data(outcome.value)}
    elif outcome:
        entry = {"status": "failed", "result": None, "error": outcome.reason}
    return {**entry, "usage": _usage(usage or Usage())}


def _usage(usage: Usage) -> dict[str, Any]:
    return asdict(usage) | {"cost": round(usage.cost, 10)}
