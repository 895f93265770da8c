"""How much of a run's work has reached the user, and handing the rest on to a follow-up."""

from pathlib import Path

from msgspec.structs import replace

from victor.workspaces.applying import plan
from victor.workspaces.git import terminated
from victor.workspaces.layout import WorkspaceLayout
from victor.workspaces.merging import commit_conflicts, conflicts
from victor.workspaces.snapshots import Snapshots

_UNAPPLIED = "unapplied"
"""A file in a run's home, for a listing that has no time to ask git."""
_FOLLOWS = "follows"
"""A file with the home and the snapshot whose work the run took over."""


def pending(layout: WorkspaceLayout, work: str) -> list[str]:
    """The paths that `work` changes and that were never applied as it has them.

    A file in conflict is settled once any member's version of it has been applied.
    """
    snapshots = layout.snapshots
    paths = set(snapshots.changed(layout.base, work))
    for applied in snapshots.applied():
        paths &= set(snapshots.changed(applied, work))
        clashes = {conflict.path for conflict in conflicts(snapshots, work)}
        paths -= clashes.intersection(snapshots.changed(layout.base, applied))
    return sorted(paths)


def mark_unapplied(layout: WorkspaceLayout, unapplied: bool) -> None:
    mark = Path(layout.home, _UNAPPLIED)
    if unapplied:
        mark.touch()
    else:
        mark.unlink(missing_ok=True)


def is_unapplied(layout: WorkspaceLayout) -> bool:
    return Path(layout.home, _UNAPPLIED).exists()


def mark_delivered(layout: WorkspaceLayout, work: str) -> None:
    """Record that `work` is applied, and with it that of the runs which it took over from."""
    home = Path(layout.home)
    while (snapshots := Snapshots(home / "snapshots")).path.is_dir():
        snapshots.mark_applied(work)
        (home / _UNAPPLIED).unlink(missing_ok=True)
        if not (home / _FOLLOWS).exists():
            break
        name, work = (home / _FOLLOWS).read_text().split()
        home = home.with_name(name)


def take_over(layout: WorkspaceLayout, earlier: WorkspaceLayout, work: str) -> WorkspaceLayout:
    """`layout`, starting from the user's files plus all of `work` that they have not applied.

    Where they have changed the same lines since, both versions stay, between conflict markers.
    """
    old, new = earlier.snapshots, layout.snapshots
    if not (paths := pending(earlier, work)):
        return layout
    with plan(earlier, work, paths) as planned:
        entries = old.entries(planned.now, planned.merged)
    blobs = terminated((blob for mode, blob in entries.values() if int(mode)), "\n")
    new.git.run("unpack-objects", feed=old.git.run("pack-objects", "--stdout", feed=blobs))
    Path(layout.home, _FOLLOWS).write_text(f"{Path(earlier.home).name} {work}")
    clashes = {c.path: list(c.members) for c in conflicts(old, work) if c.path in paths}
    clashes |= {path: ["the last run", "you"] for path in planned.overlaps}
    if not entries:
        return layout
    tree = new.graft(layout.base, entries)
    return replace(layout, start=commit_conflicts(new, tree, "", clashes, layout.base))
