"""Calls git: with the user's settings to read their repository, and without them in our own."""

import os
import re
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from victor.errors import VictorError
from victor.text import shorten

_OLDEST = (2, 38)  # The first with `merge-tree --write-tree`.
_NEEDED = "Isolated workspaces need git {}.{} or later".format(*_OLDEST)
_NO_PROGRAMS = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false")
# Git's messages are read in English, and a partial clone must not fetch what it lacks.
_FIXED = {"LC_ALL": "C", "GIT_ALLOW_PROTOCOL": ""}
_INHERITED = re.compile(r"(?!GIT_)|GIT_CONFIG_(GLOBAL|SYSTEM|COUNT|KEY_|VALUE_)")


class WorkspaceError(VictorError):
    """A run's files cannot be read, written or applied."""


class UnsafeApplyError(WorkspaceError):
    """Changes were not applied, and would be with `force`."""


@dataclass(frozen=True)
class Git:
    folder: Path
    variables: Mapping[str, str] = field(default_factory=dict)
    options: tuple[str, ...] = ()
    seconds: float | None = None
    """How long a command may take."""

    def run(self, *args: str | Path, feed: str | bytes = "", may_fail: bool = False) -> bytes:
        """The command's output. With `may_fail`, its exit status is not looked at."""
        # Inside a hook, variables such as GIT_INDEX_FILE point at the user's repository.
        inherited = {name: value for name, value in os.environ.items() if _INHERITED.match(name)}
        try:
            done = subprocess.run(
                ["git", "-C", self.folder, *_NO_PROGRAMS, *self.options, *args],
                input=os.fsencode(feed),
                env=inherited | _FIXED | dict(self.variables),
                capture_output=True,
                timeout=self.seconds,
                start_new_session=True,  # Ctrl-C pauses a run, and must not fail its snapshot.
            )
        except subprocess.TimeoutExpired:
            raise WorkspaceError(f"git took over {self.seconds:g} s in {self.folder}.") from None
        except FileNotFoundError:
            raise WorkspaceError(f"{_NEEDED}, and there is none on the PATH. Install it.") from None
        if done.returncode and not may_fail:
            problem = shorten(done.stderr.decode(errors="replace").strip(), 1000)
            raise WorkspaceError(f"git {args[0]} failed in {self.folder}: {problem}")
        return done.stdout

    def text(self, *args: str | Path, feed: str | bytes = "", may_fail: bool = False) -> str:
        return os.fsdecode(self.run(*args, feed=feed, may_fail=may_fail)).removesuffix("\n")

    def names(self, *args: str | Path, may_fail: bool = False) -> list[str]:
        """The output of a command that was given `-z`."""
        return self.text(*args, may_fail=may_fail).split("\0")[:-1]

    def without_filters(self) -> "Git":
        """This git, but running none of the clean and smudge programs that its settings name."""
        keys = self.names(
            "config", "-z", "--name-only", "--get-regexp", r"^filter\.", may_fail=True
        )
        options = tuple(f"--config-env={key}=VICTOR_EMPTY" for key in keys)
        return replace(self, variables={**self.variables, "VICTOR_EMPTY": ""}, options=options)

    def check_version(self) -> None:
        version = self.text("version")
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST:
            raise WorkspaceError(f"{_NEEDED}, and this is {version}. Install a newer one.")


def terminated(names: Iterable[str], end: str = "\0") -> str:
    return "".join(name + end for name in names)


def slug(name: str) -> str:
    """`name` in a form that fits any file system and any git ref."""
    return re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-")[:60] or "member"


@contextmanager
def file_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WorkspaceError(f"A workspace's files cannot be used: {error}") from error
