"""Victor's own folder in a project."""

import os
from pathlib import Path

from victor.errors import ConfigurationError

STORE = Path(".victor/project.db")
_PLACES = STORE.with_name("places")
"""Everywhere that the project has been, since a job names its folder by an absolute path."""


def project_of(folder: Path) -> Path:
    """The nearest folder with a store, up to the top of the git repository, or else that top.

    Resuming runs the code that a store names, so another user's repository does not count.
    """
    above = [folder, *folder.parents]
    top = next((x for x in above if x.name != STORE.parent.name and (x / ".git").exists()), folder)
    if top.stat().st_uid != os.geteuid():
        return folder
    return next(x for x in above if x == top or (x / STORE).exists())


def own_folder(project: Path) -> Path:
    """Made if need be, private, ignored by git, and safe from `git clean`."""
    from victor.workspaces.shelter import shelter

    folder = project / STORE.parent
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        if not (ignore := folder / ".gitignore").exists():
            ignore.write_text("*\n")
        _note_place(project.resolve())
    except OSError as error:
        raise ConfigurationError(
            f"Victor cannot write to {folder.absolute()}: {error.strerror}. Use another folder."
        ) from error
    shelter(folder)
    return folder


def relocated(folder: str, store: str) -> str:
    """A job's `folder`, in the project that holds `store` if that is a copy or has moved."""
    project, old = Path(store).parent.parent, Path(folder)
    if Path(store) != project / STORE:
        return folder
    own_folder(project)  # It may be new to this place, or not yet be safe from `git clean`.
    known = {*_places(project)}
    former = next((x for x in (old, *old.parents) if x in known), None)
    return str(project / old.relative_to(former)) if former else folder


def _places(project: Path) -> list[Path]:
    file = project / _PLACES
    names = file.read_bytes().split(b"\0")[:-1] if file.exists() else []
    return [Path(os.fsdecode(name)) for name in names]


def _note_place(project: Path) -> None:
    if project not in _places(project):
        with (project / _PLACES).open("ab") as file:
            file.write(os.fsencode(project) + b"\0")
