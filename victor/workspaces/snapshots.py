"""States of folders, as commits in a private repository that borrows nothing from the user's."""

import functools
import os
import stat
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from victor.workspaces.git import Git, terminated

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
    "GIT_LITERAL_PATHSPECS": "1",
    **{f"GIT_{who}_{k}": v for who in ("AUTHOR", "COMMITTER") for k, v in _IDENTITY.items()},
    "GIT_CONFIG_COUNT": str(len(_SETTINGS)),
    **{f"GIT_CONFIG_KEY_{n}": key for n, key in enumerate(_SETTINGS)},
    **{f"GIT_CONFIG_VALUE_{n}": value for n, value in enumerate(_SETTINGS.values())},
}
# Outranks any .gitattributes, so that bytes come out as they went in.
_ATTRIBUTES = "* -text -ident !eol !filter !working-tree-encoding !diff !merge\n"


class Snapshots:
    """Never collected, so a commit needs no ref. Its subject is the member who made it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.ignore_file = path / "info" / "exclude"
        self._overrides = path / "info" / "overrides"
        self.git = self.git_in(path.parent)

    def git_in(self, folder: Path, **variables: str) -> Git:
        return Git(folder, {**_VARIABLES, "GIT_DIR": str(self.path), **variables})

    def create(self, ignore: bytes, overrides: Iterable[str]) -> None:
        """The project's .gitignore files outrank `ignore`, and `overrides` outrank them."""
        self.git.run("init", "--bare", "--template=")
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

    def changed(self, old: str, new: str) -> list[str]:
        return self.git.names("diff-tree", "-r", "-z", "--name-only", old, new)

    @contextmanager
    def scratch_index(self, folder: Path, commit: str = "--empty") -> Iterator["Index"]:
        """An index for one look at a folder, which a live run may be using."""
        with tempfile.TemporaryDirectory() as scratch:
            index = Index(self, folder, Path(scratch, "index"))
            index.git.run("read-tree", commit)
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
        tree = self.git.text("write-tree")
        if tree == self.git.text("rev-parse", f"{parent}^{{tree}}"):
            return parent
        return self._snapshots.commit(tree, member, parent)


def listing(git: Git, known: str, ignoring: Sequence[str]) -> Iterator[str]:
    """The `known` files and the new ones. A repository inside counts as a folder of files."""
    for name in git.names("ls-files", "-z", known, "--others", *ignoring):
        path = git.folder / name
        yield name.rstrip("/")
        if os.path.lexists(path / ".git") and not path.is_symlink():
            inside = listing(Git(path, {"GIT_DIR": ".git"}), "--cached", ignoring)
            yield from (f"{name.rstrip('/')}/{inner}" for inner in inside)


def sizes(folder: Path, paths: Iterable[str]) -> dict[str, int]:
    """Those paths that are a file or a link, and are not reached through a link."""

    @functools.cache
    def is_folder(path: str) -> bool:
        return not path or ((found := look(path)) is not None and stat.S_ISDIR(found.st_mode))

    def look(path: str) -> os.stat_result | None:
        try:
            return (folder / path).lstat() if is_folder(path.rpartition("/")[0]) else None
        except FileNotFoundError:
            return None

    return {
        path: found.st_size
        for path in paths
        if (found := look(path)) and stat.S_IFMT(found.st_mode) in (stat.S_IFREG, stat.S_IFLNK)
    }
