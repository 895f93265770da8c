"""The folder in which a tool works, and the places that file tools keep out of."""

import difflib
import fnmatch
import itertools
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, Self, TypeAlias

from langchain_core.runnables import RunnableConfig
from pathspec import GitIgnoreSpec

from victor.runtime.assignment import Refusal
from victor.workspaces.git import WorkspaceError
from victor.workspaces.layout import repository_of

Root: TypeAlias = str | os.PathLike[str] | None
_Rules: TypeAlias = tuple[tuple[str, GitIgnoreSpec], ...]
"""The .gitignore files in force, innermost first, each with the prefix of its folder."""

CREDENTIAL_FILES = (
    *(".netrc", ".npmrc", ".pypirc", ".pgpass", ".git-credentials"),
    *("id_rsa", "id_ecdsa", "id_ed25519"),
)
_CREDENTIAL_FOLDERS = (".ssh", ".gnupg", ".aws", ".kube")
GUARDED = (".git", ".victor", ".env*", "*.env", *CREDENTIAL_FILES, *_CREDENTIAL_FOLDERS)
_GUARDED = re.compile("|".join(map(fnmatch.translate, GUARDED)))
_STORE_SUFFIXES = ("", "-wal", "-shm", "-journal", "-locks")
_MOST_ALTERNATIVES = 200


class Copy(Protocol):
    """The copy of the project that an isolated member works in."""

    @property
    def project(self) -> Path:
        """The user's folder that it stands for."""

    @property
    def head(self) -> str:
        """What git calls the user's last commit there, if they have one."""

    def describe(self) -> str: ...

    def keep(self, file: Path) -> None: ...

    def environment(self) -> dict[str, str]: ...


@dataclass(frozen=True)
class Folder:
    root: Path
    store: frozenset[str]
    """The store's files. Like all guarded names they ignore letter case, as many disks do."""
    copy: Copy | None

    @classmethod
    def of(cls, config: RunnableConfig, root: Root) -> Self:
        settings = config.get("configurable", {})
        folder = Path(settings.get("workspace") or root or ".").resolve()
        if not folder.is_dir():
            raise Refusal(f"The workspace {folder} is not a folder.")
        store = settings.get("victor_store")
        files = [f"{Path(store).resolve()}{end}" for end in _STORE_SUFFIXES] if store else []
        return cls(
            folder, frozenset(file.casefold() for file in files), settings.get("victor_copy")
        )

    @property
    def original(self) -> Self:
        """The user's own folder, which also has what git ignores."""
        return replace(self, root=self.copy.project, copy=None) if self.copy else self

    @cached_property
    def top(self) -> Path | None:
        """The top of its git repository, unless that ignores it or is the whole home folder."""
        top = next(
            (x for x in (self.root, *self.root.parents) if os.path.lexists(x / ".git")), None
        )
        if top in (None, self.root):
            return top
        with suppress(WorkspaceError):
            return top if repository_of(self.root) == top else None
        return None

    def upwards(self) -> list[Path]:
        """The folder, and those above it in its repository."""
        top = self.top or self.root
        return [x for x in (self.root, *self.root.parents) if x.is_relative_to(top)]

    def locate(self, path: str) -> Path:
        """Where `path` really leads. Both the name and its target must be open to tools."""
        if "\0" in path:
            raise Refusal(f"{path!r} is not a path.")
        named = self.root / path
        real = Path(os.path.realpath(named))
        if not real.is_relative_to(self.root):
            raise Refusal(f"{path} leads outside the workspace. Use a path inside it.")
        # `realpath` gives up at a loop, and leaves the links after it unresolved.
        if any(part.is_symlink() for part in (real, *real.parents)):
            raise Refusal(f"{path} leads through a loop of links.")
        for place in (named, real):
            # Only what lies below the root counts: an isolated workspace is itself in `.victor`.
            for part in (place, *place.parents):
                if self.root in part.parents and self._guards(str(part)):
                    raise Refusal(
                        f"{path} is off limits: file tools keep out of .git, .env files, "
                        "credentials and Victor's store."
                    )
        return real

    def name(self, file: Path) -> str:
        return file.relative_to(self.root).as_posix()

    def files(self, path: str, glob: str | None) -> Iterator[str]:
        """The files at or under `path`, in order, without those guarded or ignored by git."""
        start = self.locate(path)
        if not start.is_dir():
            require_file(start, path)
            return iter([self.name(start)])
        above = [folder for folder in start.parents if folder.is_relative_to(self.root)]
        rules = tuple(rule for folder in above for rule in self._rules(folder))
        prefix = self._prefix(start)
        # Whoever names an ignored folder wants to see what is in it.
        names = self._walk(start, () if _ignored(prefix, rules) else rules)
        if not glob:
            return names
        try:
            wanted = GitIgnoreSpec.from_lines(_alternatives(glob.removeprefix("./")))
        except ValueError:
            raise Refusal(f"{glob!r} is not a glob. Use one like *.py or src/**/*.ts.") from None
        return (n for n in names if wanted.match_file(n) or wanted.match_file(n[len(prefix) :]))

    def _walk(self, folder: Path, rules: _Rules) -> Iterator[str]:
        rules, prefix = (*self._rules(folder), *rules), self._prefix(folder)
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError:
            return
        for entry in entries:
            name = prefix + entry.name
            if self._guards(entry.path):
                continue
            if entry.is_dir(follow_symlinks=False):
                if not _ignored(f"{name}/", rules):
                    yield from self._walk(Path(entry.path), rules)
            elif not _ignored(name, rules) and (
                entry.is_file(follow_symlinks=False) or self._is_open_file(name)
            ):
                yield name

    def _rules(self, folder: Path) -> _Rules:
        prefix = self._prefix(folder)
        patterns: list[Any] = []
        if not self._is_open_file(f"{prefix}.gitignore"):
            return ()
        with suppress(OSError):
            for line in (folder / ".gitignore").read_text("utf-8-sig", "replace").splitlines():
                with suppress(ValueError):  # Git skips a malformed line too.
                    patterns += GitIgnoreSpec.from_lines([line]).patterns
        return ((prefix, GitIgnoreSpec(patterns)),)

    def _prefix(self, folder: Path) -> str:
        return "" if folder == self.root else f"{self.name(folder)}/"

    def _is_open_file(self, path: str) -> bool:
        try:
            return self.locate(path).is_file()
        except (Refusal, OSError):
            return False

    def _guards(self, path: str) -> bool:
        path = path.casefold()
        name = path.rpartition(os.sep)[2]
        return bool(_GUARDED.match(name)) or path in self.store


def require_file(file: Path, path: str) -> None:
    """Opening anything else, such as a pipe, could block for ever."""
    if not file.exists():
        raise Refusal(f"{path} does not exist.{_similar_to(file)}")
    if not file.is_file():
        raise Refusal(f"{path} is {'a folder' if file.is_dir() else 'not a regular file'}.")


def _similar_to(file: Path) -> str:
    with suppress(OSError):
        names = [f.name for f in file.parent.iterdir() if not _GUARDED.match(f.name.casefold())]
        for name in difflib.get_close_matches(file.name, names, n=1, cutoff=0.75):
            return f" Its folder has {name}."
    return ""


@contextmanager
def explained(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Refusal(f"{path}: {error.strerror}.") from error


def _alternatives(glob: str) -> list[str]:
    """Models write `*.{ts,tsx}`, which as a line of .gitignore would match nothing."""
    pieces = re.split(r"\{([^{},]*,[^{}]*)\}", glob)
    choices = [piece.split(",") if n % 2 else [piece] for n, piece in enumerate(pieces)]
    if math.prod(map(len, choices)) > _MOST_ALTERNATIVES:
        raise ValueError(glob)
    return ["".join(choice) for choice in itertools.product(*choices)]


def _ignored(name: str, rules: _Rules) -> bool:
    for prefix, spec in rules:
        if (verdict := spec.check_file(name[len(prefix) :]).include) is not None:
            return verdict
    return False
