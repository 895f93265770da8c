"""Confines a command with bubblewrap: its own files, processes and network."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from langchain_core.runnables import RunnableConfig

from victor.runtime.assignment import Refusal
from victor.tools import new_repositories
from victor.tools.folder import Folder
from victor.tools.mounts import View, search
from victor.tools.skills import skill_folders
from victor.workspaces.git import Git, WorkspaceError

_ISOLATION = (
    *("--unshare-all", "--die-with-parent", "--cap-drop", "ALL"),
    *("--proc", "/proc", "--dev", "/dev"),
)
_PATIENCE = 10
_GITCONFIG = "/gitconfig"
# The same kill ends the command, which gets a moment to be gone.
_AT_END_OF_INPUT = 'read _; sleep 0.2; exec "$@"'


class Sandbox:
    """The confinement of one command. Its methods block."""

    def __init__(self, folder: Folder, config: RunnableConfig) -> None:
        self._folder = folder
        store = config.get("configurable", {}).get("victor_store")
        self._store = Path(store).resolve() if store else None
        self._program = _bubblewrap(folder.root)
        self._repositories: dict[str, str] = {}
        self._watcher: subprocess.Popen[bytes] | None = None

    def obstacle(self) -> str | None:
        """Why a command cannot be confined here, if so."""
        if Path.home().resolve().is_relative_to(self._folder.root):
            return "the workspace holds your home folder"
        return _probe(self._program) if self._program else "bubblewrap is not installed"

    def prefix(self, command: str, environment: Mapping[str, str], scratch: Path) -> list[str]:
        """What goes before a command's arguments. It needs files that it makes in `scratch`.

        Call `disable_new_repositories` afterwards, whatever becomes of the command.
        """
        if not self._program:
            raise Refusal("The command did not run, since bubblewrap is gone.")
        view = View(self._folder.root, environment, self._store, self._skills_in(command))
        empty, identity = scratch / "empty", scratch / "gitconfig"
        empty.touch()
        identity.write_bytes(_git_identity(Path.home()))
        options, self._repositories = view.options(str(empty)), view.repositories
        # As the system's settings, these give way to any that a command makes.
        options += "--ro-bind", str(identity), _GITCONFIG
        options += "--setenv", "GIT_CONFIG_SYSTEM", _GITCONFIG
        place = ("--chdir", str(self._folder.root), "--setenv", "TMPDIR", "/tmp")
        self._watcher = self._start_watcher()
        return [self._program, *_ISOLATION, *options, "--remount-ro", "/", *place, "--"]

    def disable_new_repositories(self) -> str:
        """Rename each `.git` that the command made, and say so."""
        try:
            renamed = new_repositories.disable(search(self._folder.root), self._repositories)
        finally:
            if self._watcher:
                with self._watcher:
                    self._watcher.kill()
        notes = ""
        for paths in renamed:
            old, new = map(self._folder.name, paths)
            notes += f"[The sandbox keeps no new repository, so {old} is now {new}.]\n"
        return notes

    def _start_watcher(self) -> subprocess.Popen[bytes]:
        """Its pipe closes if Victor is killed, and it then does the renaming in Victor's place."""
        # A virtualenv in the workspace may be the work of the command.
        program = os.path.realpath(sys.executable), "-I", "-S", new_repositories.__file__
        arguments = str(self._folder.root), json.dumps(self._repositories)
        return subprocess.Popen(
            ["/bin/sh", "-c", _AT_END_OF_INPUT, "sh", *program, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def _skills_in(self, command: str) -> list[Path]:
        """The skills whose folder, as `read_skill` gives it, is named in `command`."""
        root = self._folder.root
        # A link in the workspace may be the work of an earlier command.
        apart = (x.resolve() for x in skill_folders(self._folder.original) if root not in x.parents)
        return [x for x in apart if str(x) in command and not x.is_relative_to(root)]


def _bubblewrap(workspace: Path) -> str | None:
    """A confined command could put a program of that name in the workspace."""
    folders = [Path(folder) for folder in os.get_exec_path() if Path(folder).is_absolute()]
    apart = [
        str(folder)
        for folder in folders
        if not (folder.is_relative_to(workspace) or folder.resolve().is_relative_to(workspace))
    ]
    return shutil.which("bwrap", path=os.pathsep.join(apart))


@cache
def _git_identity(home: Path) -> bytes:
    """The part of the user's git settings without which a test cannot commit in /tmp."""
    text = "[include]\npath = /etc/gitconfig\n"
    with suppress(WorkspaceError):
        wanted = "--get-regexp", r"^(user\.(name|email)|init\.defaultbranch)$"
        for entry in Git(home).names(
            "config", "--global", "--includes", "-z", *wanted, may_fail=True
        ):
            key, _, value = entry.partition("\n")
            section, name = key.split(".")
            text += f"[{section}]\n{name} = {json.dumps(value, ensure_ascii=False)}\n"
    return os.fsencode(text)


@cache
def _probe(program: str) -> str | None:
    """Some systems and most containers forbid the namespaces that bubblewrap needs."""
    trial = [program, "--ro-bind", "/", "/", *_ISOLATION, "/bin/sh", "-c", ":"]
    try:
        done = subprocess.run(trial, input=b"", env={}, capture_output=True, timeout=_PATIENCE)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"bubblewrap does not start ({error})"
    said = done.stderr.decode(errors="replace").strip()
    return f"bubblewrap does not work here ({said})" if done.returncode else None
