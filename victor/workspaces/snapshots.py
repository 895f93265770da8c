"""States of folders, as commits in a private repository that does not depend on the user's."""

import functools
import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, TypeAlias

from msgspec import Struct

from victor.workspaces.git import Git, terminated

Entries: TypeAlias = dict[str, tuple[str, str]]
"""By path, git's mode and the id of the content. Both are zeros for a path that is absent."""
Status: TypeAlias = Literal["added", "modified", "deleted"]

_STATUSES: dict[str, Status] = {"A": "added", "D": "deleted"}
_SETTINGS = {
    "core.excludesFile": os.devnull,
    "core.attributesFile": os.devnull,
    "core.quotePath": "false",
    # The journal names a snapshot, so the snapshot has to reach the disk first.
    "core.fsync": "loose-object",
    "core.fsyncMethod": "batch",
    "merge.directoryRenames": "false",
}
# With a fixed author and date, every reader that merges the same work gets the same commit.
_IDENTITY = {"NAME": "Victor", "EMAIL": "victor@localhost", "DATE": "2000-01-01T00:00:00Z"}
_VARIABLES = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_DEFAULT_REF_FORMAT": "files",
    "GIT_LITERAL_PATHSPECS": "1",
    **{f"GIT_{who}_{k}": v for who in ("AUTHOR", "COMMITTER") for k, v in _IDENTITY.items()},
    "GIT_CONFIG_COUNT": str(len(_SETTINGS)),
    **{f"GIT_CONFIG_KEY_{n}": key for n, key in enumerate(_SETTINGS)},
    **{f"GIT_CONFIG_VALUE_{n}": value for n, value in enumerate(_SETTINGS.values())},
}
# Outranks any .gitattributes, so that bytes come out as they went in.
_ATTRIBUTES = "* -text -ident !eol !filter !working-tree-encoding !diff !merge\n"


class FileChange(Struct, frozen=True):
    """One changed file.

    Attributes:
        path: From the top of the repository.
        status: "added", "modified" or "deleted".
        added: The number of lines added, or None for a binary file.
        removed: The number of lines removed, or None for a binary file.
        applied: Whether the change has been applied to your folder.
    """

    path: str
    status: Status
    added: int | None
    removed: int | None
    applied: bool = False

    def __str__(self) -> str:
        lines = "binary" if self.added is None else f"+{self.added} -{self.removed}"
        return f"{self.path} ({self.status}, {lines})"


class Snapshots:
    """Never collected, so a commit needs no ref. Its subject is the member who made it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.ignore_file = path / "info" / "exclude"
        self._overrides = path / "info" / "overrides"
        self.git = self.git_in(path.parent)

    def git_in(self, folder: Path, **variables: str) -> Git:
        return Git(folder, {**_VARIABLES, "GIT_DIR": str(self.path), **variables})

    def create(self, ignore: bytes, overrides: Iterable[str], object_format: str) -> None:
        """The project's .gitignore files outrank `ignore`, and `overrides` outrank them."""
        self.git.run("init", "--bare", "--template=", f"--object-format={object_format}")
        self.ignore_file.parent.mkdir()
        self._overrides.write_bytes(os.fsencode(terminated(overrides)))
        self.ignore_file.write_bytes(ignore)
        self.ignore_file.with_name("attributes").write_text(_ATTRIBUTES)

    def ignoring(self) -> list[str]:
        """The options with which `ls-files` leaves out ignored files."""
        return ["--exclude-standard", f"--exclude-from={self.ignore_file}", *self.overriding()]

    def overriding(self) -> list[str]:
        patterns = os.fsdecode(self._overrides.read_bytes()).split("\0")
        return [f"--exclude={pattern}" for pattern in patterns if pattern]

    def commit(self, tree: str, message: str, *parents: str) -> str:
        options = (option for parent in parents for option in ("-p", parent))
        return self.git.text("commit-tree", tree, *options, feed=message)

    def extend(self, parent: str, tree: str, message: str) -> str:
        """`tree` as a child of `parent`, or `parent` itself if nothing differs."""
        old, new = self.git.text("rev-parse", f"{parent}^{{tree}}", tree).split()
        return parent if old == new else self.commit(new, message, parent)

    def changed(self, old: str, new: str) -> list[str]:
        return self.git.names("diff-tree", "-r", "-z", "--name-only", old, new)

    def entries(self, old: str, new: str) -> Entries:
        """What `new` has at each path where it differs from `old`."""
        raw = self.git.names("diff-tree", "-r", "-z", old, new)
        fields = zip(raw[1::2], map(str.split, raw[::2]), strict=True)
        return {path: (mode, blob) for path, (_, mode, _, blob, _) in fields}

    def file_changes(self, old: str, new: str) -> list[FileChange]:
        letters = self.git.names("diff-tree", "-r", "-z", "--name-status", old, new)[::2]
        changes = []
        counts = self.git.names("diff-tree", "-r", "-z", "--numstat", old, new)
        for letter, line in zip(letters, counts, strict=True):
            added, removed, path = line.split("\t", 2)
            lines = (None, None) if added == "-" else (int(added), int(removed))
            changes.append(FileChange(path, _STATUSES.get(letter, "modified"), *lines))
        return changes

    def graft(self, tree: str, entries: Entries) -> str:
        """`tree`, with these entries in place of its own."""
        lines = terminated(f"{mode} {blob}\t{path}" for path, (mode, blob) in entries.items())
        with self.scratch_index(self.path.parent, tree) as index:
            index.git.run("update-index", "-z", "--index-info", feed=lines)
            return index.git.text("write-tree", "--missing-ok")

    def copy_paths(self, tree: str, source: str, paths: Iterable[str]) -> str:
        """`tree`, with these paths as `source` has them."""
        entries = self.entries(tree, source)
        return self.graft(tree, {path: entries[path] for path in paths if path in entries})

    def mark_applied(self, work: str) -> None:
        self.git.run("update-ref", f"refs/applied/{work}", work)

    def applied(self, within: str = "") -> list[str]:
        """The snapshots that were applied, or only those that the snapshot `within` builds on."""
        options = [f"--merged={within}"] if within else []
        return self.git.text(
            "for-each-ref", "--format=%(objectname)", *options, "refs/applied"
        ).split()

    @contextmanager
    def scratch_index(self, folder: Path, source: str | Path = "--empty") -> Iterator["Index"]:
        """An index for one look at a folder, filled from a commit or from another index."""
        with tempfile.TemporaryDirectory() as scratch:
            index = Index(self, folder, file := Path(scratch, "index"))
            if isinstance(source, Path):
                shutil.copy2(source, file)
            else:
                index.git.run("read-tree", source)
            yield index


class Index:
    """What a folder held when it was last looked at, so that only changed files are read."""

    def __init__(self, snapshots: Snapshots, folder: Path, file: Path) -> None:
        self.git = snapshots.git_in(folder, GIT_WORK_TREE=str(folder), GIT_INDEX_FILE=str(file))
        self._snapshots = snapshots
        self._folder = folder

    def differing(self) -> list[str]:
        """Every path that is changed, gone, or new and not ignored."""
        return list(listing(self.git, "--modified", self._snapshots.ignoring()))

    def record(self, paths: Sequence[str]) -> None:
        """Take these paths as they are on disk, ignored or not."""
        present = sizes(self._folder, paths)
        if gone := [path for path in paths if path not in present]:
            self.git.run("update-index", "--force-remove", "-z", "--stdin", feed=terminated(gone))
        if present:
            options = "--add", "--remove", "--replace", "-z", "--stdin"
            self.git.run("update-index", *options, feed=terminated(present))

    def capture(self, parent: str, member: str, also: Iterable[str]) -> str:
        """The folder as a child of `parent`, or `parent` itself if nothing differs."""
        self.record([*self.differing(), *also])
        return self._snapshots.extend(parent, self.git.text("write-tree"), member)


def listing(git: Git, known: str, ignoring: Sequence[str]) -> Iterator[str]:
    """The `known` files and the new ones. A repository inside counts as a folder of files."""
    for name in git.names("ls-files", "-z", known, "--others", *ignoring):
        path = f"{git.folder}/{name}"
        yield name.rstrip("/")
        if os.path.lexists(f"{path}/.git") and not Path(path).is_symlink():
            inner_git = Git(Path(path), {"GIT_DIR": ".git", "GIT_WORK_TREE": "."})
            inside = listing(inner_git, "--cached", ignoring)
            yield from (f"{name.rstrip('/')}/{inner}" for inner in inside)


def sizes(folder: Path, paths: Iterable[str]) -> dict[str, int]:
    """Those paths that are a file or a link, and are not reached through a link."""

    @functools.cache
    def is_folder(path: str) -> bool:
        return not path or ((found := look(path)) is not None and stat.S_ISDIR(found.st_mode))

    def look(path: str) -> os.stat_result | None:
        try:
            return os.lstat(f"{folder}/{path}") if is_folder(path.rpartition("/")[0]) else None
        except FileNotFoundError:
            return None

    return {
        path: found.st_size
        for path in paths
        if (found := look(path)) and stat.S_IFMT(found.st_mode) in (stat.S_IFREG, stat.S_IFLNK)
    }
