"""A portfolio as the run's events tell it: its state, and what its model calls went on."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, Self
from weakref import WeakKeyDictionary

from victor.journal.journal import Journal
from victor.portfolio.records import EVENT, Entry, assignment_of
from victor.portfolio.state import State
from victor.streaming.actions import RenderAction
from victor.streaming.projector import EventProjector

USES = ("independent", "replication", "repeats", "communication", "failed")


@dataclass(slots=True)
class _Turn:
    stint: str
    intent: str
    use: str = ""
    """Set where the turn itself settles it. Otherwise the fate of its intent or stint does."""
    has_worked: bool = False
    is_refused: bool = False
    tokens: int = 0
    cost: float | None = 0.0


@dataclass
class Reading:
    """`key` is the place of the portfolio's team in the run."""

    key: str
    state: State = field(default_factory=State)
    unended: dict[tuple[str, str], RenderAction] = field(default_factory=dict)
    """The starts of the tool calls that have no result."""
    _turns: list[_Turn] = field(default_factory=list)
    _last: dict[str, _Turn] = field(default_factory=dict)
    _repeating: set[str] = field(default_factory=set)
    """The stints whose last declaration was refused as a repeat."""

    def take(self, action: RenderAction) -> None:
        """`action` is of this portfolio, or of an assignment inside it."""
        turn = self._last.get(action.key)
        if action.kind == EVENT and action.key == self.key:
            self._take_entry(Entry.of(action.data))
        elif action.kind == "turn_start":
            self._turns.append(self._begin(action.key.removeprefix(self.key).lstrip("/")))
            self._last[action.key] = self._turns[-1]
        elif turn and action.kind == "turn_end":
            turn.tokens += action.data["input_tokens"] + action.data["output_tokens"]
            turn.cost = action.data["cost"]
        elif action.kind == "usage":
            self._take_private(action)
        elif turn and action.kind == "turn_error":
            turn.use, turn.is_refused = "failed", action.data["refused"]
        elif action.kind == "tool_start" and not action.data["free"]:
            self.unended[action.key, action.data["call"]] = action
            if turn:
                turn.has_worked = True
        elif action.kind == "tool_end":
            self.unended.pop((action.key, action.data["call"]), None)

    def usage(self) -> dict[str, dict[str, Any]]:
        """Each model call counts under exactly one use."""
        totals: dict[str, dict[str, Any]] = {
            use: {"model_calls": 0, "tokens": 0, "cost": 0.0} for use in USES
        }
        for turn in self._turns:
            total = totals[self._use_of(turn)]
            total["model_calls"] += not turn.is_refused
            total["tokens"] += turn.tokens
            total["cost"] = _sum(total["cost"], turn.cost)
        return totals

    def _take_private(self, action: RenderAction) -> None:
        """A call that middleware makes counts as a turn of the assignment that it serves."""
        data, key = action.data, f"{action.key}/private"
        if data.get("model_calls") == -1:
            self._last[key].is_refused = True
        elif "model_calls" in data:
            self._turns.append(self._begin(action.key.removeprefix(self.key).lstrip("/")))
            self._last[key] = self._turns[-1]
        elif turn := self._last.get(key) or self._last.get(action.key):
            turn.tokens += data["input_tokens"] + data["output_tokens"]
            turn.cost = _sum(turn.cost, data["cost"])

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
        turn = self._last.get(assignment_of(entry.key))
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


class Readings(dict[str, Reading]):
    """Every portfolio of a run, by its key."""

    def read(self, actions: Iterable[RenderAction]) -> Self:
        for action in actions:
            if action.kind == EVENT and action.key not in self:
                self[action.key] = Reading(action.key)
            for key in {"", *accumulate(action.key.split("/"), "{}/{}".format)}:
                if key in self:
                    self[key].take(action)
        return self


@dataclass
class _Follower:
    projector: EventProjector
    readings: Readings = field(default_factory=Readings)
    position: int = 0


_FOLLOWERS: WeakKeyDictionary[Journal, _Follower] = WeakKeyDictionary()
"""A run may hold a portfolio for each of many items, and is read once for them all."""


def reading_of(journal: Journal, key: str) -> Reading:
    """The portfolio at `key`, as far as the journal is stored."""
    follower = _FOLLOWERS.setdefault(journal, _Follower(EventProjector(journal.run)))
    for commit in journal.commits[follower.position :]:
        follower.readings.read(follower.projector.project(commit))
    follower.position = len(journal.commits)
    return follower.readings[key]


def _sum(cost: float | None, more: float | None) -> float | None:
    """A total is unknown if any part of it is."""
    return None if cost is None or more is None else cost + more
