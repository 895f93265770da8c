"""How a run ended, as the plain data of `team_output`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import astuple

from victor.journal.plain import as_data
from victor.journal.records import Ending
from victor.journal.view import Usage
from victor.runtime.assignment import Result, render
from victor.runtime.context import RunContext, runtime_of


@dataclass(frozen=True)
class RunOutcome:
    status: Ending
    value: Any = ""
    error: str | None = None
    cause: BaseException | None = None

    @property
    def text(self) -> str:
        return render(self.value)

    def as_output(self, name: str, team: RunContext) -> dict[str, Any]:
        journal = runtime_of(team).run.journal
        output = {
            **as_data(team.details),
            "team": name,
            "run": journal.run,
            "status": self.status,
            "error": self.error,
            "members": {id: _member(team, id, spent) for id, spent in _spending(team).items()},
            "usage": journal.view.usage[""].as_data(),
        }
        return output if isinstance(self.value, str) else output | {"value": as_data(self.value)}


def _spending(team: RunContext) -> dict[str, list[Usage]]:
    """What each member spent at its own path, and at `GROUP/MEMBER` in a formation's groups."""
    spending: dict[str, list[Usage]] = {member.id: [] for member in team.members}
    for path, usage in runtime_of(team).run.journal.view.usage.items():
        first, _, rest = path.partition("/")
        spending.get(path if first in spending else rest, []).append(usage)
    return spending


def _member(team: RunContext, id: str, spent: Sequence[Usage]) -> dict[str, Any]:
    outcome = runtime_of(team).outcomes.get(id)
    entry = {"status": "unfinished" if spent else "not_started", "result": None}
    if isinstance(outcome, Result):
        entry = {"status": "completed", "result": as_data(outcome.value)}
    elif outcome:
        entry = {"status": "failed", "result": None, "error": outcome.reason}
    total = Usage(*map(sum, zip(*map(astuple, spent), strict=True)))
    return {**entry, "usage": total.as_data()}
