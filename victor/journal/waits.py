"""Waits for a time or an event. Each is a request that the clock or a signal answers."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TypeAlias

from msgspec import Struct

from victor.errors import ConfigurationError
from victor.journal.records import AnyRecord, Decided, Question, Requested, Signalled

When: TypeAlias = float | timedelta | datetime
"""Seconds from now, a duration from now, or a moment with a time zone."""

LONGEST_EVENT = 200
_LATEST = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


class Wait(Struct, frozen=True):
    """A member that sleeps, or waits for an event.

    Attributes:
        id: Names the wait.
        member: The member's path.
        event: The event's name, or None for a sleep.
        deadline: When it ends at the latest, in Unix time, or None.
    """

    id: str
    member: str
    event: str | None
    deadline: float | None

    @staticmethod
    def of(request: Requested) -> "Wait":
        return Wait(request.id, request.member, request.question.name or None, request.deadline)

    @property
    def text(self) -> str:
        """What follows the word "waits"."""
        event = f"for {self.event!r}" if self.event else ""
        return f"{event} {until(self.deadline) if self.deadline else ''}".strip()

    @property
    def brief(self) -> str:
        """`text` without the time-out of an event."""
        return f"for {self.event!r}" if self.event else self.text

    def ending(self, outcome: str) -> str:
        """In words, how it ended: `signalled`, `due` or `withdrawn`."""
        if outcome == "withdrawn":
            return "The wait was given up."
        came = "came" if outcome == "signalled" else "did not come in time"
        return f"The event {self.event!r} {came}." if self.event else "The sleep is over."


@dataclass(frozen=True)
class Condition:
    """What ends a wait: `event`, if there is one, or else the `deadline`."""

    event: str
    deadline: float | None

    @staticmethod
    def of_time(when: When) -> "Condition":
        return Condition("", _deadline(when))

    @staticmethod
    def of_event(event: str, timeout: When | None) -> "Condition":
        return Condition(event_name(event), None if timeout is None else _deadline(timeout))

    @property
    def question(self) -> Question:
        """It allows no decision, so no person can answer it."""
        return Question(self.event, kind="wait", allowed=())


class Signals:
    """The signals on record that no wait has taken, as a fold over a run's records."""

    def __init__(self) -> None:
        self._kept: defaultdict[str, dict[str, Signalled]] = defaultdict(dict)
        self._events: dict[str, str] = {}

    def apply(self, record: AnyRecord) -> None:
        if isinstance(record, Signalled):
            self._kept[record.event][record.id] = record
            self._events[record.id] = record.event
        elif isinstance(record, Decided) and record.signal:
            del self._kept[self._events.pop(record.signal)][record.signal]

    def outcome(self, wait: Requested, now: float) -> Decided | None:
        """How `wait` ends, if it does. A signal counts by when it was sent, not when it is read."""
        at, signal = self._end_of(wait)
        if signal:
            return Decided(step=wait.id, type="respond", message=signal.payload, signal=signal.id)
        return Decided(step=wait.id, type="reject", expired=True) if at <= now else None

    def in_order(self, waits: Iterable[Requested]) -> list[Requested]:
        """The wait whose signal or deadline comes first is first, and of equals the oldest."""
        return sorted(waits, key=lambda wait: self._end_of(wait)[0])

    def _end_of(self, wait: Requested) -> tuple[float, Signalled | None]:
        deadline = math.inf if wait.deadline is None else wait.deadline
        signal = next(
            (s for s in self._kept[wait.question.name].values() if s.at <= deadline), None
        )
        return (signal.at if signal else deadline), signal


def earliest(requests: Iterable[Requested]) -> float | None:
    """The first of the deadlines of these requests and waits."""
    return min((r.deadline for r in requests if r.deadline is not None), default=None)


def until(deadline: float) -> str:
    return f"until {datetime.fromtimestamp(deadline, UTC):%Y-%m-%d %H:%M:%S} UTC"


def event_name(event: object) -> str:
    if not (isinstance(event, str) and 0 < len(event) <= LONGEST_EVENT and event.isprintable()):
        raise ConfigurationError(
            f"An event's name is 1 to {LONGEST_EVENT} printable characters, not {event!r:.80}."
        )
    return event


def _deadline(when: object) -> float:
    """A time that has passed is now, so that a signal that came earlier still counts."""
    now = time.time()
    match when:
        case datetime() if when.utcoffset() is None:
            raise ConfigurationError(f"The time {when} has no time zone. Give it one, such as UTC.")
        case datetime():
            seconds = when.timestamp() - now
        case timedelta():
            seconds = when.total_seconds()
        case int() | float() if not isinstance(when, bool):
            seconds = when
        case _:
            seconds = math.nan
    if not seconds < _LATEST - now:
        raise ConfigurationError(
            "A wait takes a number of seconds, a timedelta or a datetime, and must end before the "
            f"year 9999. It cannot take {when!r:.80}."
        )
    return now + max(seconds, 0)
