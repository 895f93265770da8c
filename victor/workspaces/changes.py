"""What a run did to its files: to read, to apply to the user's folder, or to discard."""

import itertools
import shutil
import socket
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from victor.journal.journal import Journal
from victor.journal.records import Noted
from victor.text import nearest, shorten
from victor.workspaces.applying import plan
from victor.workspaces.folders import Folder, leftovers
from victor.workspaces.git import WorkspaceError, file_errors
from victor.workspaces.layout import WorkspaceLayout
from victor.workspaces.merging import Conflict, conflicts, merge
from victor.workspaces.notes import ANSWER, Files, files_of, layout_of

_LISTED = 100


class Changes(Struct, frozen=True, kw_only=True):
    """The work that the answer rests on or, until there is one, all finished work.

    The rest stays on disk as well, until `discard`.
    """

    files: list[str]
    """The first hundred changed paths."""
    file_count: int
    conflicts: list[Conflict]
    members: dict[str, str]
    """Each member that changed something, with the snapshot of the files as it left them."""
    unfinished: list[str]
    """Members with changes that are left out, because their assignment did not complete."""
    unused: list[str]
    """Members with finished work that is left out, such as those who were outvoted."""
    ignored: list[str]
    """The first hundred files that commands made and git ignores. They are in no diff."""
    snapshot: str
    layout: WorkspaceLayout

    @classmethod
    def of(cls, team_output: Mapping[str, Any]) -> "Changes":
        """The changes that a `team_output`, or a `TeamError`'s outcome, reports."""
        if "workspace" not in team_output:
            raise WorkspaceError(
                "This output has no workspace. Give the team a WorkspaceIsolation."
            )
        return msgspec.convert(team_output["workspace"], cls)

    def diff(self, member: str | None = None) -> bytes:
        """A patch for `git apply`: the team's, or one member's with all that it built on."""
        work = self._work(member)
        return self.layout.snapshots.git.run(
            "diff-tree", "-p", "-M", "--binary", self.layout.base, work
        )

    def apply(self, member: str | None = None, *, markers: bool = False) -> list[str]:
        """Merge `diff(member)` into the user's folder, all or nothing, and name the files written.

        With `markers`, conflicts between members are written as they stand.
        """
        work = self._work(member)
        clashes = conflicts(self.layout.snapshots, work)
        if clashes and not markers:
            named = _listed(f"{c.path} ({', '.join(c.members)})" for c in clashes)
            raise WorkspaceError(
                f"Nothing was applied, because members' changes conflict in {named}. "
                "Apply one member's work, or apply with conflict markers."
            )
        with plan(self.layout, work) as planned:
            if planned.overlaps:
                raise WorkspaceError(
                    "Nothing was applied, because your own changes are in the way: "
                    f"{_listed(planned.overlaps)}. Set them aside, or merge the diff by hand."
                )
            planned.carry_out()
        if not clashes:  # A conflict over a binary file writes only one side.
            self.layout.snapshots.git.run("update-ref", f"refs/applied/{work}", work)
        return planned.writes

    def is_merged(self) -> bool:
        """Whether all work, offered or not, has reached the user's folder."""
        self.layout.check_visible()
        offered = [self.snapshot, *map(self._work, [*self.unfinished, *self.unused])]
        works = self.members.values() if self.conflicts else offered
        return all(map(self._has_arrived, works)) and not _ignored(self.layout)

    def discard(self) -> None:
        """Delete the run's folders and snapshots, merged or not. It cannot go on after this."""
        if self.layout.is_visible():
            with file_errors():
                # The snapshots go last, so that a discard that fails midway can be repeated.
                if (folders := Path(self.layout.home, "folders")).exists():
                    shutil.rmtree(folders)
                shutil.rmtree(self.layout.home)

    def _work(self, member: str | None) -> str:
        self.layout.check_visible()
        if member is not None and member not in self.members:
            raise WorkspaceError(
                f"No member {member!r} has changes. {nearest(member, self.members)}"
            )
        return self.snapshot if member is None else self.members[member]

    def _has_arrived(self, work: str) -> bool:
        snapshots = self.layout.snapshots
        if not snapshots.git.run(
            "rev-list", work, "--not", self.layout.base, "--glob=refs/applied"
        ):
            return True
        if conflicts(snapshots, work) or not Path(self.layout.top).is_dir():
            return False
        with plan(self.layout, work) as planned:
            return not (planned.writes or planned.overlaps)


def read_changes(journal: Journal) -> Changes | None:
    """A run's changes so far, or None if it has no workspace that can be seen from here."""
    layout = layout_of(journal)
    if layout is None or not layout.is_visible():
        return None
    snapshots, everyone = layout.snapshots, files_of(journal)
    answer = journal.get(Noted, "", ANSWER)
    merged = answer.value if answer else merge(snapshots, [layout.base, *_finished(everyone)])
    offered = set(snapshots.git.text("rev-list", merged).split())
    by_member: dict[str, list[str]] = {}
    unfinished: set[str] = set()
    unused: set[str] = set()
    for key, files in everyone.items():
        if (work := _on_disk(layout, key, files)) != files.start:
            by_member.setdefault(files.member, []).append(work)
            if work not in offered:
                (unused if files.done else unfinished).add(files.member)
    paths = snapshots.changed(layout.base, merged)
    return Changes(
        files=paths[:_LISTED],
        file_count=len(paths),
        conflicts=conflicts(snapshots, merged),
        members={member: merge(snapshots, works) for member, works in by_member.items()},
        unfinished=sorted(unfinished),
        unused=sorted(unused),
        ignored=_ignored(layout),
        snapshot=merged,
        layout=layout,
    )


def is_out_of_reach(journal: Journal) -> bool:
    """Whether a run's files may still exist, on another machine or in a project that has moved."""
    layout = layout_of(journal)
    if layout is None or layout.is_visible():
        return False
    return layout.host != socket.gethostname() or not Path(layout.home).parent.is_dir()


def _finished(everyone: Mapping[str, Files]) -> Iterator[str]:
    """A nested team that has finished stands for its members, and has chosen among their work."""
    settled: set[str] = set()
    for key, files in everyone.items():
        if files.done or files.team in settled:
            settled.add(key)
            if files.team not in settled and files.now != files.start:
                yield files.now


def _ignored(layout: WorkspaceLayout) -> list[str]:
    with file_errors():
        return list(map(str, itertools.islice(leftovers(layout), _LISTED)))


def _on_disk(layout: WorkspaceLayout, key: str, files: Files) -> str:
    """A call that was cut short may have written more than the last snapshot holds."""
    if files.folder and not files.done:
        folder = Folder(layout, files.folder)
        with file_errors():
            if folder.holds(files.claim(key)):
                return folder.peek(files.now, files.member)
    return files.now


def _listed(names: Iterable[str]) -> str:
    return shorten(", ".join(names), 2000)
