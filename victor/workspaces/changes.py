"""What a run did to its files: to read, to apply to the user's folder, or to discard."""

import itertools
import shutil
import socket
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from victor.journal.journal import Journal
from victor.journal.records import Noted
from victor.text import nearest, shorten
from victor.workspaces.applying import plan
from victor.workspaces.delivery import mark_delivered, pending, take_over
from victor.workspaces.folders import Folder, leftovers
from victor.workspaces.git import UnsafeApplyError, WorkspaceError, file_errors
from victor.workspaces.layout import WorkspaceLayout
from victor.workspaces.merging import Conflict, conflicts, merge
from victor.workspaces.notes import ANSWER, Files, files_of, layout_of
from victor.workspaces.snapshots import FileChange

_LISTED = 100
_WARNED = 10


class Changes(Struct, frozen=True, kw_only=True):
    """What a run did to its isolated workspaces, to read, apply or discard.

    It offers the work that the answer rests on or, until there is one, all finished work. The rest
    stays on disk as well, until `discard`.

    Attributes:
        files: The first hundred changed paths.
        file_count: How many there are in all.
        conflicts: The files that members changed in ways that do not fit together.
        members: Each member that changed something, with the snapshot of the files as it left them.
        unfinished: Members with changes that are left out, because their assignment did not
            complete.
        unused: Members with finished work that is left out, such as those who were outvoted.
        ignored: The first hundred files that commands made and git ignores, as paths into the
            members' folders. They are in no diff, so copy what you want. Caches, such as
            `node_modules` and virtual environments, are not listed.
        accepted: False until the team has given its answer, and so also after a failure.
        replaced: Files in which a command, such as `git reset`, undid what you had not committed.
        replaced_aside: The same, in the work that is left out.
    """

    files: list[str]
    file_count: int
    conflicts: list[Conflict]
    members: dict[str, str]
    unfinished: list[str]
    unused: list[str]
    ignored: list[str]
    snapshot: str
    layout: WorkspaceLayout
    accepted: bool = True
    replaced: list[str] = []
    replaced_aside: list[str] = []

    @classmethod
    def of(cls, team_output: Mapping[str, Any]) -> "Changes":
        """Read the changes that a team reports.

        Args:
            team_output: That key of the graph's output, or the `outcome` of a `TeamError`.

        Raises:
            WorkspaceError: The team had no `WorkspaceIsolation`.
        """
        if "workspace" not in team_output:
            raise WorkspaceError(
                "This output has no workspace. Give the team a WorkspaceIsolation."
            )
        return msgspec.convert(team_output["workspace"], cls)

    def with_unfinished(self) -> "Changes":
        """These changes, together with those of the members who have not finished."""
        if not self.unfinished:
            return self
        work = merge(self.layout.snapshots, [self.snapshot, *map(self._work, self.unfinished)])
        replaced = sorted({*self.replaced, *self.replaced_aside})
        return replace(self, unfinished=[], replaced=replaced, **_summary(self.layout, work))

    def file_changes(self, member: str | None = None) -> list[FileChange]:
        """List every changed file, with how it changed and whether it has been applied.

        Args:
            member: As in `diff`.

        Raises:
            WorkspaceError: The member has no changes, or the run's files are not here.
        """
        work = self._work(member)
        left = set(pending(self.layout, work))
        changes = self.layout.snapshots.file_changes(self.layout.base, work)
        return [replace(change, applied=change.path not in left) for change in changes]

    def diff(self, member: str | None = None, paths: Sequence[str] = ()) -> bytes:
        """Return the changes as a patch for `git apply`.

        Args:
            member: A member's path, for the files as that member left them, with the work that it
                built on and any that the team left out. By default, the team's changes.
            paths: Only these files or folders, named as in `files`.

        Raises:
            WorkspaceError: The member or a path has no changes, or the run's files are not here.
        """
        work, options = self._work(member), ("-p", "-M", "--binary")
        self._chosen(work, paths)
        return self.layout.snapshots.git.run(
            "diff-tree", *options, self.layout.base, work, "--", *paths
        )

    def apply(
        self,
        member: str | None = None,
        *,
        paths: Sequence[str] = (),
        markers: bool = False,
        force: bool = False,
    ) -> list[str]:
        """Merge `diff(member, paths)` into your folder, all or nothing. It never stages or commits.

        Args:
            member: As in `diff`.
            paths: As in `diff`. By default, the files that are not applied yet, or else all.
            markers: Write the conflicts between members as they stand, with conflict markers.
            force: Apply work that is not `accepted`, or has `replaced` files.

        Returns:
            The paths written.

        Raises:
            UnsafeApplyError: `force` is needed.
            WorkspaceError: A conflict remains, or your own changes are in the way.
        """
        layout, work = self.layout, self._work(member)
        chosen = self._chosen(work, paths) or pending(layout, work)
        chosen = chosen or layout.snapshots.changed(layout.base, work)
        if not force:
            self._check_safe(chosen, member)
        clashes = [c for c in conflicts(layout.snapshots, work) if not paths or c.path in chosen]
        if clashes and not markers:
            named = _listed(f"{c.path} ({', '.join(c.members)})" for c in clashes)
            raise WorkspaceError(
                f"Nothing was applied, because changes conflict in {named}. "
                "Apply one member's work or other files, or apply with conflict markers."
            )
        with plan(layout, work, chosen) as planned:
            if planned.overlaps:
                raise WorkspaceError(
                    "Nothing was applied, because your own changes are in the way: "
                    f"{_listed(planned.overlaps)}. Set them aside, or merge the diff by hand."
                )
            planned.carry_out()
            # A conflict over a binary file writes only one side, so `work` itself never arrives.
            tree = f"{planned.work}^{{tree}}"
            part = layout.snapshots.commit(tree, "part", layout.base) if clashes else planned.work
            layout.snapshots.mark_applied(part)
            if not pending(layout, self._left()):
                mark_delivered(layout, part if self.conflicts else self._left())
        return planned.writes

    def hand_on(self, layout: WorkspaceLayout) -> WorkspaceLayout:
        """The `layout` of a follow-up, starting from what this run left that is not applied."""
        left = self if self.accepted else self.with_unfinished()
        layout = take_over(layout, self.layout, left._left())
        taken = layout.snapshots.changed(layout.base, layout.first)
        return replace(layout, replaced=tuple(sorted({*taken} & {*left.replaced})))

    def warnings(self) -> list[str]:
        """What a person should know before applying, in sentences."""
        return [
            *(f"Conflict in {c.path}: {', '.join(c.members)}." for c in self.conflicts),
            *(f"A command undid your uncommitted work in {x}." for x in self.replaced[:_WARNED]),
            *(
                f"{member} has not finished, so its changes are left out."
                for member in self.unfinished
            ),
            *(f"The answer leaves out {member}'s changes." for member in self.unused),
            *(f"Ignored by git, so not in the diff: {file}" for file in self.ignored[:_WARNED]),
        ]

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

    def _left(self) -> str:
        """The offered snapshot, unless the user has applied a rival's work in its place."""
        applied = self.layout.snapshots.applied()
        rivals = (self.members[member] for member in self.unused)
        return next((work for work in rivals if work in applied), self.snapshot)

    def _chosen(self, work: str, paths: Sequence[str]) -> list[str]:
        """The changed files at or below `paths`."""
        if isinstance(paths, str):
            raise WorkspaceError(f"paths takes a list: [{paths!r}].")
        below: dict[PurePosixPath, list[str]] = {}
        for name in self.layout.snapshots.changed(self.layout.base, work) if paths else ():
            for place in (PurePosixPath(name), *PurePosixPath(name).parents):
                below.setdefault(place, []).append(name)
        for path in paths:
            if not path or PurePosixPath(path) not in below:
                known = shorten(nearest(path, (str(x) for x in below if x.name)), 500)
                raise WorkspaceError(f"The run changed nothing at {path!r}. {known}")
        return sorted({name for path in paths for name in below[PurePosixPath(path)]})

    def _check_safe(self, paths: Sequence[str], member: str | None) -> None:
        if not self.accepted:
            raise UnsafeApplyError("Nothing was applied, because the team has not succeeded.")
        if lost := sorted({*paths} & {*self.replaced, *(self.replaced_aside if member else ())}):
            raise UnsafeApplyError(
                "Nothing was applied, because a member's command undid what you "
                f"had not committed in {_listed(lost)}. You can apply the other files."
            )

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
    merged = answer.value if answer else merge(snapshots, [layout.first, *_finished(everyone)])
    offered = set(snapshots.git.text("rev-list", merged).split())
    by_member: dict[str, list[str]] = {}
    unfinished: set[str] = set()
    unused: set[str] = set()
    replaced, aside = set(layout.replaced), set[str]()
    for key, files in everyone.items():
        if (work := _on_disk(layout, key, files)) != files.start:
            by_member.setdefault(files.member, []).append(work)
            (replaced if work in offered else aside).update(files.replaced)
            if work not in offered:
                (unused if files.done else unfinished).add(files.member)
    return Changes(
        members={member: merge(snapshots, works) for member, works in by_member.items()},
        unfinished=sorted(unfinished),
        unused=sorted(unused),
        ignored=_ignored(layout),
        layout=layout,
        accepted=answer is not None,
        replaced=sorted(replaced),
        replaced_aside=sorted(aside),
        **_summary(layout, merged),
    )


def _summary(layout: WorkspaceLayout, work: str) -> dict[str, Any]:
    paths = layout.snapshots.changed(layout.base, work)
    clashes = conflicts(layout.snapshots, work)
    return {
        "files": paths[:_LISTED],
        "file_count": len(paths),
        "conflicts": clashes,
        "snapshot": work,
    }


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
