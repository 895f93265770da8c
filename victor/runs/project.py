"""Victor's own folder in a project."""

from pathlib import Path

from victor.errors import ConfigurationError

STORE = Path(".victor/project.db")


def own_folder(project: Path) -> Path:
    """Made if need be, private, and ignored by git without a change to the user's files."""
    folder = project / STORE.parent
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        if not (ignore := folder / ".gitignore").exists():
            ignore.write_text("*\n")
    except OSError as error:
        raise ConfigurationError(
            f"Victor cannot write to {folder.absolute()}: {error.strerror}. Use another folder."
        ) from error
    return folder
