"""Compares what a killed run did with what its store holds, and with an unbroken run."""

import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, TypeAlias

from langchain_core.messages import AIMessage
from langgraph.checkpoint.sqlite import SqliteSaver

from tests.faults.teams import OPTIONAL
from victor.journal.codec import decode_commit
from victor.journal.records import Replied

Log: TypeAlias = Sequence[tuple[str, Any]]

REPEATED_CALL = "recorded calls repeated"
REPEATED_EFFECT = "effects repeated unasked"
UNAPPROVED = "effects unapproved"
LOST = "runs lost"
DAMAGED = "stores damaged"
VIOLATIONS = (REPEATED_CALL, REPEATED_EFFECT, UNAPPROVED, LOST, DAMAGED)


def audit(log: Log, unbroken: Log, store: Path) -> Counter[str]:
    try:
        recorded = set(_recorded_replies(store))
    except sqlite3.DatabaseError:
        return Counter([DAMAGED])
    found = Counter(_events(log, recorded))
    is_complete = _values(log, "result")[-1:] == _values(unbroken, "result")
    found[LOST] += not is_complete or _needed_effects(log) != _needed_effects(unbroken)
    return found


def _events(log: Log, recorded: set[int]) -> Iterator[str]:
    answered, approved, done = set(), set(), set()
    for kind, what in log:
        match kind:
            case "model":
                request, serial = what
                yield "model calls"
                if request in answered:
                    yield REPEATED_CALL
                if serial in recorded:
                    answered.add(request)
            case "effect":
                yield "effects"
                if what in done:
                    yield REPEATED_EFFECT
                if what.startswith("gated") and what not in approved:
                    yield UNAPPROVED
                done.add(what)
            case "approval":
                approved.add(what)
            case "outcome_unknown":
                yield "questions about an unknown outcome"


def _recorded_replies(store: Path) -> Iterator[int]:
    """The serial numbers of the replies in any journal or any graph's writes."""
    with closing(sqlite3.connect(store)) as connection:
        if connection.execute("PRAGMA integrity_check").fetchall() != [("ok",)]:
            raise sqlite3.DatabaseError
        serde = SqliteSaver(connection).serde
        query = "SELECT checkpoint_ns, channel, type, value FROM writes"
        for namespace, channel, *stored in connection.execute(query):
            if namespace.startswith("victor.run."):
                records = decode_commit(serde.loads_typed(tuple(stored))).records
                yield from (r.tokens[0] for r in records if isinstance(r, Replied))
            elif channel == "messages":
                for message in serde.loads_typed(tuple(stored)):
                    if isinstance(message, AIMessage) and message.usage_metadata:
                        yield message.usage_metadata["input_tokens"]


def _values(log: Log, kind: str) -> list[Any]:
    return [what for logged, what in log if logged == kind]


def _needed_effects(log: Log) -> set[str]:
    return {what for what in _values(log, "effect") if OPTIONAL not in what}
