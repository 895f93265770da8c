"""State that members change in an order which replay cannot reproduce, and so must read back."""

import itertools
from collections.abc import Callable
from types import UnionType
from typing import Generic, TypeVar

import msgspec

from victor.journal.journal import Journal
from victor.journal.plain import plain
from victor.journal.records import CallStarted, Noted, Replied, ToolCall
from victor.runtime.assignment import Refusal
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.context import RunContext, runtime_of

T = TypeVar("T")


class Log(Generic[T]):
    """A team's numbered notes. It holds all that are on record, however far replay has come."""

    def __init__(
        self,
        team: RunContext,
        name: str,
        kind: type[T] | UnionType,
        complete: Callable[[T], T] = lambda entry: entry,
    ) -> None:
        """`complete` gives an entry what it leaves out because the journal holds it already."""
        self._team = team
        self._name = name
        self._read: Callable[[object], T] = lambda note: complete(msgspec.convert(note, kind))
        notes = (runtime_of(team).noted(f"{name}/{number}") for number in itertools.count())
        self.entries: list[T] = list(map(self._read, itertools.takewhile(bool, notes)))

    def append(self, entry: T, event: str = "") -> T:
        """Returns the entry as it will read back."""
        note = self._team.note(f"{self._name}/{len(self.entries)}", plain(entry), event=event)
        self.entries.append(self._read(note))
        return self.entries[-1]


def call_at(journal: Journal, key: str, step: str) -> ToolCall:
    """A call on record: a function's is in its start mark, and a model's in its reply."""
    started = journal.get(CallStarted, key, step)
    if started and started.args is not None:
        return ToolCall(step, started.name, started.args)
    turn, index = map(int, step.split("/"))
    reply = journal.get(Replied, key, turn)
    assert reply
    return reply.calls[index]


def is_decided(ctx: AssignmentContext, step: str) -> bool:
    return ctx.get(Noted, f"once/{step}") is not None


def once(ctx: AssignmentContext, step: str, decide: Callable[[], T]) -> T:
    """The plain data that `decide` first returned for this call, or its first `Refusal` again.

    Nothing is awaited, so no other member comes between, and whatever `decide` appends to the
    journal is stored in one commit with its outcome.
    """
    place = f"once/{step}"
    if noted := ctx.get(Noted, place):
        outcome = noted.value
    else:
        try:
            outcome = ctx.note(place, {"value": decide()})
        except Refusal as refusal:
            outcome = ctx.note(place, {"refusal": str(refusal)})
    if "refusal" in outcome:
        raise Refusal(outcome["refusal"])
    value: T = outcome["value"]
    return value
