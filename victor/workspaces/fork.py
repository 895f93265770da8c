"""Gives a fork the files as they were at its step, where the journal knows them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from victor.journal.journal import Journal
from victor.journal.records import AnyRecord, CallEnded, CallStarted, Noted, Step
from victor.workspaces.notes import CHANGES, FILES, LAYOUT, layout_of, note, records_of


def fork_points(journal: Journal) -> list[bool]:
    """At index `n`, whether a fork that keeps the first `n` records can have their files."""
    layout, records = layout_of(journal), list(records_of(journal))
    if layout and not layout.is_visible():
        return [False] * (len(records) + 1)
    return _known(records)


def fork_workspace(journal: Journal, run: str) -> list[Noted]:
    """Copy the snapshots for the fork `run`, and return the records that follow those it keeps."""
    layout = layout_of(journal)
    return [note(LAYOUT, layout.copy_for(run)), note(CHANGES, None)] if layout else []


@dataclass
class _Calls:
    """How one assignment's last snapshot relates to its calls."""

    snapshot: str = ""
    laid: str = ""
    running: set[Step] = field(default_factory=set)
    unsaved: set[Step] = field(default_factory=set)
    """Calls that have started since the last snapshot."""
    partial: set[Step] = field(default_factory=set)
    """Running calls of which the last snapshot may hold a part."""

    @property
    def is_known(self) -> bool:
        return not self.laid or (not self.partial and self.unsaved <= self.running)

    def apply(self, record: AnyRecord) -> None:
        match record:
            # Of the free calls, only a function member's own body can touch files.
            case CallStarted() if not record.free or str(record.step).startswith("body"):
                self.running.add(record.step)
                self.unsaved.add(record.step)
            case CallEnded():
                self.running.discard(record.step)
                self.partial.discard(record.step)
            case Noted() if record.step == FILES:
                if record.value["now"] != self.snapshot:
                    self.partial = set(self.running)
                self.snapshot, self.laid = record.value["now"], record.value.get("laid", "")
                self.unsaved.clear()


def _known(records: Sequence[AnyRecord]) -> list[bool]:
    calls: defaultdict[str, _Calls] = defaultdict(_Calls)
    unknown: set[str] = set()
    known = [True]
    for record in records:
        calls[record.key].apply(record)
        (unknown.discard if calls[record.key].is_known else unknown.add)(record.key)
        known.append(not unknown)
    return known
