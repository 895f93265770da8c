import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack

import pytest
from click.testing import CliRunner

from tests.runs.projects import enter_project
from victor.cli import main
from victor.runs.approver import login

_PATIENT = "from victor.cli import driving, main; driving.GRACE = {}; main.main()"
_UNSTABLE = {
    r"a tool's own print\n": "",
    r"\b[0-9a-f]{16}\b": "<run>",
    r"\b[0-9a-f]{12}\b": "<request>",
    r"\b[0-9a-f]{8}\b": "<run id>",
    r"\d+ s ago +": "<ago>  ",
    r"\d+ s ago": "<ago>",
    r"UPDATED +": "UPDATED  ",
    r"\d\d:\d\d:\d\d": "<time>",
    rf"\({re.escape(login())}\)": "(<login>)",
}


class Victor:
    """The command, in this process and without a terminal."""

    def __call__(self, *arguments, code=0, input=None):
        result = CliRunner().invoke(main.victor, arguments, input=input, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    def json(self, *arguments, code=0):
        return json.loads(self(*arguments, "--json", code=code).stdout)

    def events(self, *arguments, code=0):
        return [*map(json.loads, self(*arguments, "--json", code=code).stdout.splitlines())]

    def seen(self, *arguments, code=0):
        """Both streams, without what changes from one run to the next."""
        result = self(*arguments, code=code)
        text = f"{result.stderr}--- stdout\n{result.stdout}"
        for pattern, mask in _UNSTABLE.items():
            text = re.sub(pattern, mask, text)
        return text

    @property
    def run(self):
        """The latest run, or an empty dict."""
        return next(iter(self.json("runs")), {})

    @property
    def request(self):
        """The id of the first open request, if there is one."""
        return next((request["id"] for request in self.json("approvals")), None)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    # The command reads `.env` into the environment, and rich reads these.
    monkeypatch.setattr(os, "environ", os.environ.copy())
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE", "COLUMNS"):
        monkeypatch.delenv(name, raising=False)
    return enter_project(tmp_path, monkeypatch)


@pytest.fixture
def victor():
    return Victor()


@pytest.fixture
def spawn():
    """Start the command in a process of its own."""
    with ExitStack() as stack:

        def spawn(*arguments, env=(), grace=600, **options):
            pipes = {"stdin": subprocess.DEVNULL, "stdout": -1, "stderr": -1, "text": True}
            command = [sys.executable, "-c", _PATIENT.format(grace), *arguments]
            child = subprocess.Popen(command, env=os.environ | dict(env), **pipes | options)
            stack.enter_context(child)
            stack.callback(child.kill)
            return child

        yield spawn
