"""Brings snapshots together. A conflict stays in the files, marked, for a later member to mend."""

import functools
import json
from collections.abc import Iterable, Iterator

from victor.journal.records import Data
from victor.workspaces.git import WorkspaceError, slug, terminated
from victor.workspaces.snapshots import Snapshots


class Conflict(Data, frozen=True):
    """A file that members changed in ways that do not fit together.

    Attributes:
        path: The file.
        members: The paths of those members.
    """

    path: str
    members: tuple[str, ...]


def merge(snapshots: Snapshots, commits: Iterable[str]) -> str:
    """One commit that holds the work of all."""
    tips = list(dict.fromkeys(commits))
    if len(tips) > 1:
        history = snapshots.git.text(
            "rev-list", "--parents", "--stdin", feed=terminated(tips, "\n")
        )
        ancestors = {parent for line in history.splitlines() for parent in line.split()[1:]}
        tips = [tip for tip in tips if tip not in ancestors]
    return functools.reduce(functools.partial(_merge_two, snapshots), tips)


def merge_trees(snapshots: Snapshots, ours: str, theirs: str) -> tuple[str, list[str]]:
    """The merged tree, and the paths that conflict."""
    options = "--write-tree", "--name-only", "--no-messages", "-z"
    output = snapshots.git.names("merge-tree", *options, ours, theirs, may_fail=True)
    if not output:
        snapshots.git.check_version()
        raise WorkspaceError(f"git could not merge {ours} and {theirs} in {snapshots.path}.")
    return output[0], output[1:]


def conflicts(snapshots: Snapshots, commit: str) -> list[Conflict]:
    """The conflicts that no later member has mended."""
    members: dict[str, set[str]] = {}
    for path, names in _unmended(snapshots, commit):
        members.setdefault(path, set()).update(names)
    return [Conflict(path, tuple(sorted(names))) for path, names in sorted(members.items())]


def commit_conflicts(
    snapshots: Snapshots, tree: str, label: str, members: dict[str, list[str]], *parents: str
) -> str:
    """Commit a merge that has conflicts between `members`, by path, whose markers have `label`."""
    body = json.dumps([label, members]) if members else ""
    return snapshots.commit(tree, f"merged\n\n{body}".strip(), *parents)


def _merge_two(snapshots: Snapshots, ours: str, theirs: str) -> str:
    tree, paths = merge_trees(snapshots, ours, theirs)
    if not paths:
        return snapshots.commit(tree, "merged", ours, theirs)
    # Git labels its markers with the names that it is given, so merge again under better ones.
    labels = _label(snapshots, ours), _label(snapshots, theirs)
    tree, paths = merge_trees(snapshots, *labels)
    members = {path: _authors(snapshots, f"{ours}...{theirs}", path) for path in paths}
    return commit_conflicts(snapshots, tree, labels[1], members, ours, theirs)


def _label(snapshots: Snapshots, commit: str) -> str:
    label = f"{slug(snapshots.git.text('log', '-1', '--format=%s', commit))}@{commit[:8]}"
    # Two merges may set one label at once, and then the loser's is there already.
    snapshots.git.run("update-ref", f"refs/heads/{label}", commit, may_fail=True)
    return label


def _authors(snapshots: Snapshots, commits: str, path: str) -> list[str]:
    """Who changed `path`. Git also reports paths of its own making, and for those it is anyone."""
    log = "log", "-z", "--no-merges", "--full-history", "--format=%s", commits
    return sorted(set(snapshots.git.names(*log, "--", path) or snapshots.git.names(*log)))


def _unmended(snapshots: Snapshots, commit: str) -> Iterator[tuple[str, list[str]]]:
    """A conflict stands while its file is as the merge left it, or still has the marker."""
    for entry in snapshots.git.names("log", "-z", "--format=%H %b", commit):
        merged, _, body = entry.partition(" ")
        if body:
            label, members = json.loads(body)
            search = "grep", "-z", "-l", "-F", f">>>>>>> {label}", commit
            marked = {hit.partition(":")[2] for hit in snapshots.git.names(*search, may_fail=True)}
            mended = set(snapshots.changed(merged, commit)) - marked
            yield from ((path, names) for path, names in members.items() if path not in mended)
