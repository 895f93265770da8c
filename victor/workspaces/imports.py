"""Where the user's project is installed in place, makes a copy of it import its own code.

A member's tests would otherwise run the user's files, and pass or fail whatever the member did.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from victor.environment import command_environment

# Most editable installs are on `sys.path`. Setuptools may leave a finder with a map instead.
_PLACES = """
import os, sys
maps = [getattr(m, "MAPPING", {}) for n, m in sys.modules.items() if n.startswith("__editable__")]
print(*sys.path, *(os.path.dirname(path) for map in maps for path in map.values()), sep="\\n")
"""
_PATIENCE = 10


def python_path(top: Path, copy: Path) -> dict[str, str]:
    """A PYTHONPATH with the twin in `copy` of each folder of `top` that Python imports from."""
    environment = command_environment()
    places = (Path(name).resolve() for name in (*_asked(top, environment), *_recorded(top)) if name)
    inside = (place.relative_to(top) for place in places if place.is_relative_to(top))
    own = dict.fromkeys(place for place in inside if place.name != "site-packages")
    twins = [str(copy / place) for place in own if (copy / place).is_dir()]
    if not twins:
        return {}
    return {"PYTHONPATH": os.pathsep.join(filter(None, [*twins, environment.get("PYTHONPATH")]))}


def link_node_packages(top: Path, copy: Path) -> None:
    """Node looks upwards for node_modules, where a monorepo links to the user's own packages."""
    for link in (*top.glob("node_modules/*"), *top.glob("node_modules/@*/*")):
        package, twin = Path(os.path.realpath(link)), copy / link.relative_to(top)
        if package.is_relative_to(top) and not package.is_relative_to(top / "node_modules"):
            twin.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                twin.symlink_to(copy / package.relative_to(top))


def _asked(top: Path, environment: dict[str, str]) -> list[str]:
    """Where the Python on the user's PATH imports from."""
    python = shutil.which("python") or shutil.which("python3") or "python"
    with suppress(OSError, subprocess.SubprocessError):
        said = subprocess.check_output(
            [python, "-c", _PLACES],
            input=b"",
            stderr=subprocess.DEVNULL,
            cwd=top,
            env=environment,
            timeout=_PATIENCE,
        )
        return os.fsdecode(said).splitlines()
    return []


def _recorded(top: Path) -> Iterator[str]:
    """The same for the project's `.venv`. It is read and not run, since a clone may bring one."""
    for packages in top.glob(".venv/lib/*/site-packages"):
        for file in filter(Path.is_file, packages.glob("*.pth")):
            yield from re.findall(r"(?m)^/.*", os.fsdecode(file.read_bytes()))
        for file in filter(Path.is_file, packages.glob("__editable__*.py")):
            for mapping in re.findall(r"(?m)^MAPPING\b.*", os.fsdecode(file.read_bytes())):
                yield from map(os.path.dirname, re.findall(r"""['"](/[^'"]*)""", mapping))
