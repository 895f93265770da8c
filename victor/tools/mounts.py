"""The files that a sandboxed command sees. Whatever is not named here does not exist for it.

A read-only view of the whole disk would still show secrets, and sockets such as Docker's.
"""

import os
import re
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from glob import escape
from pathlib import Path
from typing import Literal, TypeAlias

from victor.environment import ENV_FILE
from victor.tools.folder import CREDENTIAL_FILES
from victor.tools.new_repositories import PACKAGES, UNSEARCHED, git_entries
from victor.tools.repository import SECONDS
from victor.workspaces.git import Git, WorkspaceError

_Access: TypeAlias = Literal["read", "write", "hidden"]

_SYSTEM = (
    *("/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/nix/store"),
    *(f"/usr/{name}" for name in ("bin", "sbin", "lib", "lib32", "lib64", "libexec")),
    *("/usr/include", "/usr/share", "/usr/local"),
)
_SYSTEM_SECRETS = ("shadow", "shadow-", "gshadow", "gshadow-", "ssh", "ssl/private")
_INSTALLED = ("lib", "lib64", "libexec", "include", "pyvenv.cfg", "conda-meta", "ssl", "versions")
"""What the programs in a `bin` need beside it. Its other neighbours may hold credentials."""
_IN_HOME = (
    *(".local/share/uv/python", ".local/share/mise/installs", ".pyenv", ".asdf/installs"),
    *(".rustup", ".cargo/registry", "go/pkg/mod", ".m2/repository"),
)
_LARGEST_COMPARED = 100_000
_MOST_LINKS = 10
_SETTLING = 2 * 10**9
"""Nanoseconds within which a folder may change again and, on some disks, keep its time stamp."""


class View:
    """The access to each path, which holds for all below it that has none of its own."""

    def __init__(
        self, root: Path, environment: Mapping[str, str], store: Path | None, skills: Sequence[Path]
    ) -> None:
        self._root, self._home = root, Path.home().resolve()
        self._plan: dict[Path, _Access] = dict.fromkeys((Path("/tmp"), self._home), "hidden")
        self._plan |= {Path.home(): "hidden", root: "write"}
        guarded = [*search(root)]
        repositories = [Path(os.path.realpath(entry)) for entry in guarded if entry.name == ".git"]
        self.repositories = git_entries(guarded)
        """The `.git` entries in the workspace."""

        project = [*_project(root, self._home)]
        self._show(*map(Path, _SYSTEM), *project)
        self._show(*(place for place in repositories if root in place.parents))
        self._show(*_tools(root, self._home, environment))
        self._show(*_listed(environment, "VICTOR_SANDBOX_READ"), *skills)

        guarded += [entry for top in project if top in root.parents for entry in search(top)]
        guarded += [entry for skill in skills for entry in search(skill)]
        around = Path.cwd(), *root.parents
        guarded += filter(Path.is_file, (place / ".env" for place in around))
        self._hide(*(entry for entry in guarded if entry.name != ".git" and not _is_known(entry)))
        self._hide(*(place / ".victor" for place in around))
        self._hide(*(Path("/etc", name) for name in _SYSTEM_SECRETS))
        if store:
            self._hide(store, *store.parent.glob(f"{escape(store.name)}-*"))

    def options(self, empty: str) -> list[str]:
        """Bubblewrap's options. The file `empty` stands in for each hidden one."""
        # A mount point cannot be renamed, so a command cannot move a hidden file out of the next
        # one's search.
        ways = {way for path in self._plan for way in path.parents if self._access(way) == "write"}
        plan = {**dict.fromkeys(ways, "write"), **self._plan}
        return [word for path in sorted(plan) for word in _option(path, plan[path], empty)]

    def _show(self, *paths: Path) -> None:
        for path in sorted(filter(os.path.exists, set(paths))):
            real = path.resolve()
            # A link in the workspace may be the work of an earlier command.
            if self._home.is_relative_to(real) or (real != path and self._root in path.parents):
                continue
            for place in (real, path):
                if place not in self._plan and self._access(place) != "read":
                    self._plan[place] = "read"

    def _hide(self, *paths: Path) -> None:
        for path in sorted({path.resolve() for path in filter(os.path.exists, paths)}):
            if path != self._root and self._access(path) != "hidden":
                self._plan[path] = "hidden"

    def _access(self, path: Path) -> _Access:
        places = (place for place in (path, *path.parents) if place in self._plan)
        return next((self._plan[place] for place in places), "hidden")


def _is_known(file: Path) -> bool:
    """Whether git would show the file's content anyway. Tests may need such a `.env.test`."""
    with suppress(OSError, WorkspaceError):
        if file.is_file() and file.stat().st_size <= _LARGEST_COMPARED:
            return _is_committed(file.parent, file.read_bytes())
    return False


@lru_cache(maxsize=1000)
def _is_committed(folder: Path, content: bytes) -> bool:
    git = Git(folder, seconds=SECONDS)
    blobs = git.text("ls-tree", "HEAD", may_fail=True).split()
    return git.text("hash-object", "--stdin", feed=content) in blobs


def _option(path: Path, access: str, empty: str) -> tuple[str, ...]:
    if access != "hidden":
        return "--bind" if access == "write" else "--ro-bind", str(path), str(path)
    is_file = path.exists() and not path.is_dir()
    return ("--ro-bind", empty, str(path)) if is_file else ("--tmpfs", str(path))


def search(top: Path) -> Iterator[Path]:
    """Every `.git`, `.victor`, `.env` and credential file under `top`, but in installed packages.

    A folder that cannot be listed counts too, since a command could open it up again.
    """
    folders, settled = [str(top)], time.time_ns() - _SETTLING
    while folders:
        folder = folders.pop()
        try:
            changed = os.lstat(folder).st_ctime_ns
            found, more = _remembered(folder, changed) if changed < settled else _list(folder)
        except OSError:
            if folder == str(top):
                raise
            found, more = [Path(folder)], []
        folders += more
        yield from found


def _list(folder: str) -> tuple[list[Path], list[str]]:
    """The guarded entries of a folder, and the folders in it that are to be searched."""
    found, more = [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            name = entry.name
            is_secret = name in CREDENTIAL_FILES or ENV_FILE.fullmatch(name)
            if name in (".git", ".victor") or (is_secret and not entry.is_dir()):
                found.append(Path(entry))
            elif name not in UNSEARCHED and entry.is_dir(follow_symlinks=False):
                more.append(entry.path)
    return found, more


@lru_cache(maxsize=50_000)
def _remembered(folder: str, changed: int) -> tuple[list[Path], list[str]]:
    return _list(folder)


def _project(root: Path, home: Path) -> Iterator[Path]:
    """The repository that `root` lies in, its history, and the packages installed above it."""
    places = [place for place in (root, *root.parents) if not home.is_relative_to(place)]
    yield from (place / name for place in places[1:] for name in PACKAGES)
    if top := next((place for place in places if (place / ".git").exists()), None):
        yield top
        own = (_named_in(top / ".git", r"^gitdir: (.+)", top) or [top / ".git"])[0]
        common = (_named_in(own / "commondir", r"(.+)", own) or [own])[0]
        yield from (place for place in (own, common) if (place / "HEAD").is_file())
        borrowed = _named_in(common / "objects/info/alternates", r"(.+)", common / "objects")
        yield from (place for place in borrowed if (place / "pack").is_dir())
        hooks = _named_in(common / "config", r"(?i)^\s*hooksPath\s*=\s*(.+)", top)
        yield from (place for place in hooks if root in place.parents)


def _named_in(file: Path, pattern: str, base: Path) -> list[Path]:
    text = os.fsdecode(file.read_bytes()) if file.is_file() else ""
    return [(base / name).resolve() for name in re.findall(pattern, text, re.MULTILINE)]


def _tools(root: Path, home: Path, environment: Mapping[str, str]) -> Iterator[Path]:
    """The programs on the PATH, with the installations that they belong to or link to."""
    yield from (home / name for name in _IN_HOME)
    folders = dict.fromkeys([*_listed(environment, "PATH"), Path(sys.base_prefix, "bin")])
    linked = [target for folder in folders for target in _linked_folders(folder)]
    for folder in dict.fromkeys([*folders, *linked]):
        prefix = folder.parent
        if root.is_relative_to(folder):
            continue
        yield folder
        if prefix in (root, *root.parents, home, *home.parents) or folder.name != "bin":
            continue
        if (prefix / "pyvenv.cfg").is_file() or (prefix / "conda-meta").is_dir():
            yield prefix
        elif not prefix.is_relative_to(root):
            yield from (prefix / name for name in _INSTALLED)


def _linked_folders(folder: Path) -> Iterator[Path]:
    """Each other `bin` to which the programs in `folder` lead, as a virtualenv's Python does."""
    if str(folder) in _SYSTEM or not folder.is_dir():
        return
    with suppress(OSError), os.scandir(folder) as entries:
        for link in [Path(entry) for entry in entries if entry.is_symlink()]:
            for _ in range(_MOST_LINKS):
                link = Path(os.path.normpath(link.parent / link.readlink()))
                if link.parent.name == "bin":
                    yield link.parent
                if not link.is_symlink():
                    break


def _listed(environment: Mapping[str, str], name: str) -> Iterable[Path]:
    paths = environment.get(name, "").split(os.pathsep)
    return [Path(os.path.normpath(path)) for path in paths if path.startswith("/")]
