"""Victor's own folder in a project."""

import os
from pathlib import Path

from victor.errors import ConfigurationError

STORE = Path(".victor/project.db")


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
    except OSError as error:
        raise ConfigurationError(
            f"Victor cannot write to {folder.absolute()}: {error.strerror}. Use another folder."
        ) from error
    shelter(folder)
    return folder
