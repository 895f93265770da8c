"""The numbered steps of a run, and the part of its journal that a fork keeps."""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from victor.journal import records as r
from victor.journal.journal import Journal
from victor.streaming.narrator import Narrator
from victor.text import shorten

_SUMMARY = 200


class Step(Struct, frozen=True):
    """A model's reply or a finished call, numbered from 1 in the order of the journal."""

    number: int
    member: str
    key: str
    kind: Literal["reply", "call"]
    text: str
    at: float
    records: int
    """How many of the journal's records a fork at this step looks at."""


def steps_of(journal: Journal) -> list[Step]:
    narrator, steps, seen = Narrator(journal.run), list[Step](), 0
    for commit in journal.commits:
        for record in commit.records:
            seen += 1
            for action in narrator.tell(replace(commit, records=[record])):
                kind: Literal["reply", "call"]
                if isinstance(record, r.Replied):
                    calls = ", ".join(call.name for call in record.calls)
                    kind, text = "reply", action.text or f"calls {calls}"
                elif action.kind == "tool_end":
                    kind, text = "call", f"{action.data['name']} {r.as_text(action.data['args'])}"
                else:
                    continue
                place = len(steps) + 1, action.member, action.key
                steps.append(Step(*place, kind, shorten(text, _SUMMARY), commit.at, seen))
    return steps


def kept(journal: Journal, step: Step | None) -> list[r.AnyRecord]:
    """The records up to `step`, without a trace of the calls that had not ended by then.

    So each of those meets its gate afresh: neither an approval nor a grant carries over.
    """
    records = [record for commit in journal.commits for record in commit.records]
    return list(_settled(records[: step.records if step else 1]))


def _settled(records: Sequence[r.AnyRecord]) -> Iterator[r.AnyRecord]:
    ended = {(x.key, x.step) for x in records if isinstance(x, r.CallEnded | r.Replied)}
    decided = {x.step for x in records if isinstance(x, r.Decided)}
    spent = decided & {
        x.step for x in records if isinstance(x, r.Requested) and (x.key, x.call) in ended
    }
    for record in records:
        match record:
            case r.ModelStarted() | r.ModelFailed() | r.CallStarted():
                keep = (record.key, record.step) in ended
            case r.CallSuspended():
                keep = (record.key, str(record.step).rpartition("@")[0]) in ended
            case r.Requested() | r.Decided() | r.Withdrawn():
                keep = record.step in spent
            case r.Noted():
                keep = record.event != "grant"
            case r.RunEnded():
                keep, record = True, replace(record, waiting=())
            case _:
                keep = True
        if keep:
            yield record
