"""Puts a team's work into the user's folder, around whatever they have changed since."""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from victor.workspaces.git import WorkspaceError, file_errors
from victor.workspaces.layout import WorkspaceLayout
from victor.workspaces.merging import merge_trees
from victor.workspaces.snapshots import Index, sizes


@dataclass(frozen=True)
class PlannedWrites:
    index: Index
    work: str
    """The snapshot that is applied, which may be a part of the one asked for."""
    now: str
    merged: str
    writes: list[str]
    overlaps: list[str]
    """Paths at which the user's own files are in the way."""

    def carry_out(self) -> None:
        top = self.index.git.folder
        modes = _modes(top, self.writes)
        # Git checks each file once more, and writes none if one has changed since the plan.
        self.index.git.run("read-tree", "-m", "-u", self.now, self.merged)
        # Git makes files anew, which would open a private one to every reader.
        for path, mode in _modes(top, list(modes)).items():
            executable = (modes[path] & 0o444) >> 2 if mode & stat.S_IXUSR else 0
            (top / path).chmod(modes[path] & 0o666 | executable)


@contextmanager
def plan(
    layout: WorkspaceLayout, work: str, paths: Sequence[str] | None = None
) -> Iterator[PlannedWrites]:
    """Merge `work`, or its `paths`, with those files as they are now, ignored or not."""
    top, snapshots = Path(layout.top), layout.snapshots
    if not top.is_dir():
        raise WorkspaceError(f"The folder {top}, from which this run started, is gone.")
    with file_errors(), snapshots.scratch_index(top, layout.base) as index:
        touched = snapshots.changed(layout.base, work)
        earlier = {layout.first, *snapshots.applied(within=work)} - {layout.base}
        if paths is not None and set(paths) != set(touched):
            part = snapshots.copy_paths(layout.base, work, paths)
            work = snapshots.commit(part, "part", layout.base)
            touched = snapshots.changed(layout.base, work)
        parents = {str(parent) for path in touched for parent in PurePosixPath(path).parents[:-1]}
        index.record([*touched, *parents])
        own = now = index.git.text("write-tree")
        # A file that holds an earlier stage of this very work has no edit of the user's in it.
        for stage in earlier:
            own = snapshots.copy_paths(
                own, layout.base, {*touched} - {*snapshots.changed(now, stage)}
            )
        own = snapshots.commit(own, "user", layout.base)
        merged, overlaps = merge_trees(snapshots, own, work)
        writes = snapshots.changed(now, merged)
        # Where a file has to make way for a folder, git reports it under a name of its own.
        overlaps = [path.removesuffix(f"~{own}").removesuffix(f"~{work}") for path in overlaps]
        yield PlannedWrites(
            index, work, now, merged, writes, sorted({*overlaps, *_occupied(top, writes)})
        )


def _occupied(top: Path, writes: Sequence[str]) -> Iterator[str]:
    """Where a file is to replace a folder that holds more than the files to be deleted."""
    known = {top / path for path in writes}
    for path in writes:
        if not (top / path).is_symlink():
            inside = (
                Path(folder, name)
                for folder, folders, files in os.walk(top / path)
                for name in (*files, *(name for name in folders if Path(folder, name).is_symlink()))
            )
            if not known.issuperset(inside):
                yield path


def _modes(top: Path, paths: Sequence[str]) -> dict[str, int]:
    modes = {path: (top / path).lstat().st_mode for path in sizes(top, paths)}
    return {path: mode for path, mode in modes.items() if stat.S_ISREG(mode)}
