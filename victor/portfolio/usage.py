"""What a portfolio's model calls went on, worked out from the run's events."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from victor.portfolio.records import EVENT, Entry
from victor.portfolio.state import State
from victor.streaming.actions import RenderAction

USES = ("independent", "replication", "repeats", "communication", "failed")


@dataclass(slots=True)
class _Turn:
    stint: str
    intent: str
    use: str = ""
    """Set where the turn itself settles it. Otherwise the fate of its intent or stint does."""
    has_worked: bool = False
    tokens: int = 0
    cost: float = 0.0


@dataclass
class Reading:
    """One portfolio as its run's events tell it. `key` is the place of its team in the run."""

    key: str
    state: State = field(default_factory=State)
    _turns: list[_Turn] = field(default_factory=list)
    _last: dict[str, _Turn] = field(default_factory=dict)
    _repeating: set[str] = field(default_factory=set)
    """The stints whose last declaration was refused as a repeat."""

    def take(self, action: RenderAction) -> None:
        turn = self._last.get(action.key)
        if action.kind == EVENT and action.key == self.key:
            self._take_entry(Entry.of(action.data))
        elif action.kind == "turn_start" and f"/{action.key}".startswith(self._prefix):
            self._turns.append(self._begin(f"/{action.key}".removeprefix(self._prefix)))
            self._last[action.key] = self._turns[-1]
        elif turn and action.kind == "turn_end":
            turn.tokens = action.data["input_tokens"] + action.data["output_tokens"]
            turn.cost = action.data["cost"]
        elif turn and action.kind == "turn_error":
            turn.use = "failed"
        elif turn and action.kind == "tool_start" and not action.data["free"]:
            turn.has_worked = True

    def usage(self) -> dict[str, dict[str, float]]:
        """Each model call counts under exactly one use."""
        totals = {use: {"model_calls": 0, "tokens": 0, "cost": 0.0} for use in USES}
        for turn in self._turns:
            total = totals[self._use_of(turn)]
            total["model_calls"] += 1
            total["tokens"] += turn.tokens
            total["cost"] += turn.cost
        return totals

    @property
    def _prefix(self) -> str:
        return f"/{self.key}/" if self.key else "/"

    def _begin(self, place: str) -> _Turn:
        job, team, number = place.split("/")[:3]
        if job != "work":
            return _Turn("", "", "replication" if job == "verify" else "communication")
        running = [intent.id for intent in self.state.work_of(team) if intent.state == "running"]
        stint = f"{team}/{number}"
        is_repeat = stint in self._repeating and not running
        return _Turn(stint, running[-1] if running else "", "repeats" if is_repeat else "")

    def _take_entry(self, entry: Entry) -> None:
        self.state.apply(entry)
        turn = self._last.get(entry.key.rpartition("#")[0])
        if turn is None:
            return
        turn.use = "communication"
        if entry.operation == "declare_work":
            conflict = self.state.conflicts.get(entry.outcome.id)
            if conflict and conflict.kind != "claim" and conflict.resolution != "open":
                turn.use = "repeats"
                self._repeating.add(entry.by)
            else:
                self._repeating.discard(entry.by)

    def _use_of(self, turn: _Turn) -> str:
        if turn.use and not (turn.use == "communication" and turn.has_worked and turn.stint):
            return turn.use
        if intent := self.state.intents.get(turn.intent):
            if not self.state.stands(intent):
                return "failed"
            return "replication" if intent.purpose == "replicate" else "independent"
        return "failed" if self.state.stints[turn.stint].state == "failed" else "independent"


def read(actions: Iterable[RenderAction]) -> dict[str, Reading]:
    """Every portfolio of a run, by its key."""
    readings: dict[str, Reading] = {}
    for action in actions:
        if action.kind == EVENT and action.key not in readings:
            readings[action.key] = Reading(action.key)
        for reading in readings.values():
            reading.take(action)
    return readings
