"""What members did to the files, for a member that is to judge their work."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import unified_diff
from itertools import accumulate
from typing import Any
from weakref import WeakKeyDictionary

from pydantic import BaseModel, Field

from victor.journal.journal import Journal
from victor.journal.records import CallEnded, Noted, Replied
from victor.runtime.assignment import Result, TeamTool
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.bridge import in_thread
from victor.runtime.context import RunContext, runtime_of
from victor.runtime.run import Run
from victor.text import digest, shorten
from victor.workspaces.layout import WorkspaceLayout
from victor.workspaces.manager import file_work
from victor.workspaces.merging import merge
from victor.workspaces.notes import FILES, layout_of

WRITING_TOOLS = ("write_file", "edit_file")

_LISTED = 50
_LONGEST = 200_000


class _Wanted(BaseModel):
    path: str = Field("", description="One file or folder. By default, all.")


async def changed_files(team: RunContext, results: Sequence[Result], *, alone: bool = False) -> str:
    """List the files that some work changed, to show to a judge. Every resume gets the same.

    Without isolation it is what their own calls of `write_file` and `edit_file` did.

    Args:
        team: The formation's context.
        results: The work.
        alone: Leave out the earlier work of this run which they built on.

    Returns:
        Up to 50 files, one a line, or "".
    """
    runtime = runtime_of(team)
    run, keys = runtime.run, [result.key for result in results]
    step = f"changed/{digest(keys, alone)}"
    if (layout := layout_of(run.journal)) is None:
        return _listed([*dict.fromkeys(path for path, _ in _edits(run.journal, keys))])
    if (noted := runtime.noted(step)) is not None:
        return str(noted)
    if not (span := await _span(run, layout, keys, alone)):
        return ""
    with file_work(run):
        changes = await in_thread(layout.snapshots.file_changes, *span)
    return runtime.note(step, _listed([*map(str, changes)]))


def diff_tool(
    team: RunContext, results: Sequence[Result] | Callable[[], Sequence[Result]]
) -> TeamTool:
    """Make the tool `read_diff`, with which a member reads the diff behind `changed_files`.

    Args:
        team: The formation's context.
        results: The work, or a function that gives it at each call.

    Returns:
        A tool to lend, in the `tools` of `team.ask`.
    """
    run = runtime_of(team).run

    async def read(ctx: AssignmentContext, step: str, wanted: _Wanted) -> str:
        if noted := ctx.get(Noted, f"diff/{step}"):
            return run.excerpts.cut(noted.value)
        keys = [result.key for result in (results() if callable(results) else results)]
        diff = await _diff(run, keys, wanted.path.removeprefix("./"))
        if len(diff) > _LONGEST:
            diff = f"{diff[:_LONGEST]}\n[The diff is too long. Ask for one path at a time.]"
        return run.excerpts.cut(ctx.note(f"diff/{step}", diff or "No changes."))

    return TeamTool("read_diff", "Read the diff made for this task.", _Wanted, read, True)


async def _diff(run: Run, keys: Sequence[str], path: str) -> str:
    if (layout := layout_of(run.journal)) is None:
        edits = _edits(run.journal, keys)
        return "\n".join(_as_diff(*edit) for edit in edits if _is_at(edit[0], path))
    if not (span := await _span(run, layout, keys, alone=False)):
        return ""
    with file_work(run):
        # Git would refuse a path that leads outside, which is no reason to pause the run.
        changed = await in_thread(layout.snapshots.changed, *span)
        if path and not any(_is_at(name, path) for name in changed):
            return f"Nothing changed at {path}."
        options = "diff-tree", "-p", "-M", *span, "--", path or "."
        return (await in_thread(layout.snapshots.git.run, *options)).decode(errors="replace")


async def _span(
    run: Run, layout: WorkspaceLayout, keys: Sequence[str], alone: bool
) -> tuple[str, str] | None:
    """The snapshots before and after these assignments, unless they are plainly the same."""
    files = [noted.value for key in keys if (noted := run.journal.get(Noted, key, FILES))]
    before = {one["start"] if alone else layout.first: None for one in files}
    after = {one["now"]: None for one in files}
    if before == after:
        return None
    with file_work(run):
        snapshots = layout.snapshots
        return await in_thread(lambda: (merge(snapshots, before), merge(snapshots, after)))


@dataclass
class _Replies:
    """The replies of each assignment and of those inside it, so that a journal is read once."""

    read: int = 0
    by_key: defaultdict[str, list[Replied]] = field(default_factory=lambda: defaultdict(list))


_replies: WeakKeyDictionary[Journal, _Replies] = WeakKeyDictionary()


def _edits(journal: Journal, keys: Sequence[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """The path and the arguments of each call of a built-in file tool that succeeded."""
    replies = _replies.setdefault(journal, _Replies())
    for record in journal.records[replies.read :]:
        if isinstance(record, Replied):
            for key in accumulate(record.key.split("/"), "{}/{}".format):
                replies.by_key[key].append(record)
    replies.read = len(journal.records)
    for reply in (reply for key in dict.fromkeys(keys) for reply in replies.by_key[key]):
        for index, call in enumerate(reply.calls):
            ended = journal.get(CallEnded, reply.key, f"{reply.step}/{index}")
            if call.name in WRITING_TOOLS and ended and ended.status == "ok":
                args = ended.edited or call.args
                yield str(args.get("path", "")).removeprefix("./"), args


def _as_diff(path: str, args: dict[str, Any]) -> str:
    """A call holds neither its place in the file nor what it overwrote, so no line is named."""
    old, new = str(args.get("old", "")), str(args.get("new", args.get("content", "")))
    lines = unified_diff(old.splitlines(), new.splitlines(), path, path, lineterm="")
    place = "somewhere in the file" if "old" in args else "the whole file, as written"
    return "\n".join(f"@@ {place} @@" if line.startswith("@@") else line for line in lines)


def _is_at(file: str, path: str) -> bool:
    return path in ("", ".") or f"{file}/".startswith(f"{path.rstrip('/')}/")


def _listed(lines: Sequence[str]) -> str:
    more = [f"And {len(lines) - _LISTED} more."] if len(lines) > _LISTED else []
    return "\n".join([*(shorten(line, 300) for line in lines[:_LISTED]), *more])
