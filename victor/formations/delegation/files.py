"""What a team can tell of its members' files."""

from collections.abc import Iterable
from typing import Any

from victor.formations.judging import is_isolated
from victor.journal.plain import plain
from victor.journal.records import Noted
from victor.members.member import Member
from victor.runtime.assignment import Result
from victor.runtime.context import RunContext, runtime_of
from victor.workspaces.manager import file_work
from victor.workspaces.merging import conflicts
from victor.workspaces.notes import FILES, layout_of
from victor.workspaces.review import WRITING_TOOLS


def may_change_files(team: RunContext, members: Iterable[Member]) -> bool:
    """Whether there can be a diff to read. A toolset's names are not known in advance."""

    def may_write(member: Member) -> bool:
        if (names := member.adapter.tool_names) is None:
            return bool(member.team or member.tools)
        return any(name in names for name in WRITING_TOOLS)

    return is_isolated(team) or any(map(may_write, members))


def has_changed_files(team: RunContext, result: Result) -> bool:
    files = runtime_of(team).run.journal.get(Noted, result.key, FILES)
    return files is not None and files.value["now"] != files.value["start"]


async def conflicts_after(team: RunContext, batch: str, supervisor_key: str) -> Any:
    """Those that stand in the supervisor's files, into which its members' work is merged."""
    journal = runtime_of(team).run.journal
    layout, files = layout_of(journal), journal.get(Noted, supervisor_key, FILES)
    if layout is None or files is None:
        return []
    with file_work(runtime_of(team).run):
        return await team.step(
            f"conflicts/{batch}", lambda: plain(conflicts(layout.snapshots, files.value["now"]))
        )
