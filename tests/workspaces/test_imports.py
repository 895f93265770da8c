"""A member's commands run the member's code, also where the user's own is installed."""

import os
import subprocess
import sys

import pytest

from tests.workspaces.projects import run, write
from victor import Member
from victor.tools import command_agent

FINDER = """
import sys
from importlib.machinery import PathFinder
MAPPING = {{"calc": "{0}/lib/calc"}}
class Finder:
    def find_spec(name, path=None, target=None):
        return PathFinder.find_spec(name, ["{0}/lib"]) if name in MAPPING else None
sys.meta_path.append(Finder)
"""


def command(text):
    return Member("w", agent=command_agent(text, ask=False))


@pytest.mark.parametrize("is_active", [True, False])
@pytest.mark.parametrize("way", ["path file", "finder", "variable"])
def test_python_imports_the_members_copy(repo, monkeypatch, way, is_active):
    write(repo, {"lib/calc/__init__.py": "print('mine')"})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", repo / ".venv"], check=True)
    venv = (repo / ".venv").rename(repo.parent / "active") if is_active else repo / ".venv"
    if is_active:
        monkeypatch.setenv("PATH", str(venv / "bin"), prepend=os.pathsep)
    packages = next(venv.glob("lib/*/site-packages"))
    if way == "path file":
        write(packages, {"calc.pth": f"{repo}/lib"})
    elif way == "finder":
        name = "__editable___calc_finder"
        write(packages, {"calc.pth": f"import {name}", f"{name}.py": FINDER.format(repo)})
    else:
        monkeypatch.setenv("PYTHONPATH", str(repo / "lib"))

    edit = "echo 'print(6 * 7)' > lib/calc/__init__.py"
    result, _ = run(repo, "pipeline", command(f"{edit}; '{venv}/bin/python' -c 'import calc'"))

    assert result.endswith("\n42\n[Exit code 0.]")


def test_no_code_that_came_with_a_clone_runs_unasked(repo, monkeypatch):
    ran = repo.parent / "ran"
    write(repo, {".venv/bin/python": f"#!/bin/sh\ntouch {ran}", ".env": f"PYTHONPATH={repo}/lib"})
    write(repo, {"lib/sitecustomize.py": f"open('{ran}', 'w')"})
    (repo / ".venv/bin/python").chmod(0o755)
    monkeypatch.chdir(repo)
    monkeypatch.setenv("PYTHONPATH", f"{repo}/lib")

    result, _ = run(repo, "pipeline", command("echo [$PYTHONPATH]"))

    assert result.endswith("\n[]\n[Exit code 0.]")
    assert not ran.exists()


def test_the_packages_of_a_node_monorepo_are_the_members_copies(repo):
    write(repo, {"packages/ui/index.js": "mine", "node_modules/left-pad/index.js": ""})
    (repo / "node_modules/@app").mkdir()
    (repo / "node_modules/@app/ui").symlink_to("../../packages/ui")

    edit = "echo $((6 * 7)) > packages/ui/index.js"
    result, changes = run(repo, "pipeline", command(f"{edit}; cat node_modules/@app/ui/index.js"))

    assert result.endswith("\n42\n[Exit code 0.]")
    assert (changes.files, changes.ignored) == (["packages/ui/index.js"], [])
