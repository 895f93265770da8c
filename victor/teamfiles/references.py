"""Python objects named as `file.py:object`."""

import os
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from victor.errors import ConfigurationError
from victor.teamfiles.problems import Problem, TeamFileError
from victor.text import describe, digest, nearest


def split(reference: str) -> tuple[str, str] | None:
    """The file and the object's name, if `reference` is to Python. The name may be missing."""
    file, _, name = reference.rpartition(":")
    if file.endswith(".py"):
        return file, name
    return (reference, "") if reference.endswith(".py") else None


def located(path: str, folder: Path) -> Path:
    """Where a path leads that is written in a file in `folder`."""
    return folder / os.path.expanduser(path)  # noqa: PTH111 (Path's raises for an unknown user)


def existing(file: Path) -> Path:
    try:
        if file.is_file():
            return file
        others = [other.name for other in file.parent.glob(f"*{file.suffix or '.yaml'}")]
    except (OSError, ValueError, NotImplementedError):
        others = []
    hint = f" {nearest(file.name, sorted(others))}" if others else ""
    raise ConfigurationError(f"There is no file {str(file)!r}.{hint}")


class Modules:
    """Runs each Python file once, so that the objects which it defines share their state."""

    def __init__(self) -> None:
        self._loaded: dict[Path, ModuleType | TeamFileError] = {}

    def find(self, reference: str, folder: Path) -> Any:
        if not (parts := split(reference)):
            raise ConfigurationError(f"{reference!r} must have the form file.py:object.")
        file, name = existing(located(parts[0], folder)), parts[1]
        if (real := file.resolve()) not in self._loaded:
            self._loaded[real] = _run(file, real)
        if isinstance(module := self._loaded[real], TeamFileError):
            raise module
        if not name or not hasattr(module, name):
            public = [
                known
                for known, value in vars(module).items()
                if not known.startswith("_") and not isinstance(value, ModuleType)
            ]
            fault = f"has no {name!r}" if name else f"needs a name, as in {parts[0]}:object"
            raise ConfigurationError(f"{parts[0]} {fault}. {nearest(name, public)}")
        return getattr(module, name)


def _run(file: Path, real: Path) -> ModuleType | TeamFileError:
    # The name is unique, since a file such as tools.py or json.py must not displace a module.
    module = ModuleType(f"_victor_{digest(real)}")
    module.__file__ = str(real)
    sys.modules[module.__name__] = module
    if str(real.parent) not in sys.path:
        sys.path.append(str(real.parent))
    try:
        exec(compile(real.read_bytes(), real, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(real)]
        line = lines[-1] if lines else getattr(error, "lineno", None)
        return TeamFileError([Problem(str(file), line, describe(error))])
    return module
