"""The numbered steps of a run, and the part of its journal that a fork keeps."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from victor.errors import ConfigurationError
from victor.journal import records as r
from victor.journal.journal import Journal
from victor.journal.plain import as_text
from victor.streaming.actions import RenderAction
from victor.streaming.projector import EventProjector
from victor.text import shorten

Kind: TypeAlias = Literal["reply", "call", "result"]

_SUMMARY = 200
CHANGING = ("write_file", "edit_file", "shell")
"""The built-in tools that change files. What any other tool changes, Victor cannot tell."""


class Step(Struct, frozen=True):
    """A recorded step of a run, at which it can be forked.

    Attributes:
        number: From 1, in the order of the record.
        member: The member's path.
        key: The place of its assignment in the formation.
        kind: A model's "reply", a finished "call", or a function's "result".
        text: What happened, in words.
        at: When, in Unix time.
    """

    number: int
    member: str
    key: str
    kind: Kind
    text: str
    at: float
    records: int
    """How many of the journal's records a fork at this step looks at."""


def steps_of(journal: Journal) -> list[Step]:
    steps: list[Step] = []
    for seen, record, action in _story(journal):
        kind: Kind
        if isinstance(record, r.Replied) and action.kind == "turn_end":
            calls = ", ".join(call.name for call in record.calls)
            kind, text = "reply", action.text or f"calls {calls}"
        elif action.kind == "tool_end":
            kind, text = "call", f"{action.data['name']} {as_text(action.data['args'])}"
        elif action.kind == "member_completed" and journal.get(r.CallEnded, record.key, "body"):
            kind, text = "result", action.text
        else:
            continue
        place = len(steps) + 1, action.member, action.key
        steps.append(Step(*place, kind, shorten(text, _SUMMARY), action.at, seen))
    return steps


def _story(journal: Journal) -> Iterator[tuple[int, r.AnyRecord, RenderAction]]:
    """Each event, with its record and the number of records up to that one."""
    projector = EventProjector(journal.run)
    singles = (replace(c, records=[record]) for c in journal.commits for record in c.records)
    for seen, commit in enumerate(singles, 1):
        for action in projector.project(commit):
            yield seen, commit.records[0], action


def records_for_fork(source: Journal, at: int, run: str, current_files: bool) -> list[r.AnyRecord]:
    """The journal of `run`, a fork of `source` at step `at`. Gives it its workspace, if any."""
    from victor.workspaces import fork_points, fork_workspace
    from victor.workspaces.notes import layout_of

    records = [record for commit in source.commits for record in commit.records]
    steps = steps_of(source)
    if not 0 <= at <= len(steps):
        raise ConfigurationError(f"Run {source.run} has no step {at}. Choose 0 to {len(steps)}.")
    first = next((n for n, x in enumerate(records) if isinstance(x, r.MemberStarted)), 1)
    cuts = [first, *(_with_ending(records, step.records) for step in steps)]
    if layout_of(source):
        has_files, advice = fork_points(source), ""
    else:
        since = 0 if current_files else last_change(source)
        has_files = [cut >= since for cut in range(len(records) + 1)]
        advice = " Or use the files as they are now, with --current-files."
    inside = [*_inside_graphs(records)]
    possible = _ranges([n for n, cut in enumerate(cuts) if has_files[cut] and not inside[cut]])
    offer = f"Fork at one of these steps: {possible}." if possible else "No step can be forked."
    if not has_files[cuts[at]]:
        raise ConfigurationError(
            f"The files of run {source.run} cannot be had as they were at step {at}. "
            f"{offer}{advice}"
        )
    if member := inside[cuts[at]]:
        raise ConfigurationError(
            f"At step {at} the graph member {member!r} is halfway through its assignment, and a "
            f"fork cannot have its checkpoints. {offer}"
        )
    paused = r.RunEnded(status="paused", text=f"forked from {source.run} at step {at}")
    return [*_settled(records[: cuts[at]]), *fork_workspace(source, run), paused]


def _with_ending(records: Sequence[r.AnyRecord], cut: int) -> int:
    """`cut`, moved past the end of its step's assignment where only notes lie between.

    A graph member's last reply is not enough to replay it without its checkpoints.
    """
    for index in range(cut, len(records)):
        record = records[index]
        if record.key != records[cut - 1].key:
            break
        if isinstance(record, r.MemberEnded) and record.status == "completed":
            return index + 1
        if not isinstance(record, r.Noted):
            break
    return cut


def _inside_graphs(records: Sequence[r.AnyRecord]) -> Iterator[str]:
    """For each number of records from 0, a graph member that has replied but not ended, or ""."""
    members: dict[str, str] = {}
    graphs: set[str] = set()
    halfway: dict[str, str] = {}
    yield ""
    for record in records:
        match record:
            case r.MemberStarted():
                members[record.key] = record.member
            case r.Noted(step="run"):  # Where a graph member says which run has its checkpoints.
                graphs.add(record.key)
            case r.Replied() if record.key in graphs:
                halfway[record.key] = members[record.key]
            case r.MemberEnded():
                halfway.pop(record.key, None)
        yield next(iter(halfway.values()), "")


def last_change(journal: Journal) -> int:
    """How many records it takes to reach the last trace of a built-in tool that changes files."""
    return max((seen for seen, name in _effects(journal) if name in CHANGING), default=0)


def effects_after(journal: Journal, at: int) -> list[str]:
    """The other tools that may have changed something after step `at`. No fork undoes that."""
    cut = steps_of(journal)[at - 1].records if at else 0
    later = (name for seen, name in _effects(journal) if seen > cut and name not in CHANGING)
    return [*dict.fromkeys(later)]


def _effects(journal: Journal) -> Iterator[tuple[int, str]]:
    """The start and the end of each call that ran and is not read-only, with its tool's name."""
    started = set()
    for seen, record, action in _story(journal):
        if isinstance(record, r.CallStarted) and not (record.free or record.read_only):
            started.add((record.key, record.step))
        if action.kind in ("tool_start", "tool_end") and (record.key, record.step) in started:
            yield seen, action.data["name"]


def _ranges(numbers: Sequence[int]) -> str:
    """Such as `0-3, 7`."""
    groups = groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    spans = [[number for _, number in group] for _, group in groups]
    return ", ".join(f"{span[0]}-{span[-1]}" if span[1:] else f"{span[0]}" for span in spans)


def _settled(records: Sequence[r.AnyRecord]) -> Iterator[r.AnyRecord]:
    """`records` without a trace of the calls that have not ended.

    So each of those meets its gate afresh: neither an approval nor a grant carries over.
    """
    ended = {(x.key, x.step) for x in records if isinstance(x, r.CallEnded | r.Replied)}
    decided = {x.step for x in records if isinstance(x, r.Decided)}
    spent = decided & {
        x.step
        for x in records
        if isinstance(x, r.Requested) and (x.is_wait or (x.key, x.call) in ended)
    }
    for record in records:
        match record:
            case r.ModelStarted() | r.ModelFailed() | r.ModelWaiting() | r.CallStarted():
                keep = (record.key, record.step) in ended
            case r.CallSuspended():
                keep = (record.key, str(record.step).rpartition("@")[0]) in ended
            case r.Requested() | r.Decided() | r.Withdrawn():
                keep = record.step in spent
            case r.Noted():
                keep = record.event != "grant"
            case r.RunEnded():
                keep, record = True, replace(record, waiting=(), waits=(), due=None)
            case _:
                keep = True
        if keep:
            yield record
