"""A real terminal, in a tmux server of its own."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support.programs import need

ROOT = Path(__file__).parents[2]


class Terminal:
    def __init__(self, socket):
        self._command = ["tmux", "-u", "-f", os.devnull, "-S", socket]

    def tmux(self, *args):
        env = os.environ | {"PYTHONPATH": str(ROOT)}
        return subprocess.check_output([*self._command, *args], encoding="utf-8", env=env)

    def victor(self, *args, shell='exec "$@"'):
        command = [sys.executable, "-c", "from victor.cli.main import main; main()", *args]
        self.tmux("respawn-pane", "-k", "-c", str(Path.cwd()), "sh", "-c", shell, "-", *command)

    def until(self, text, pressing=None):
        """A key is pressed once a second, since a new request ignores it at first."""
        for tick in range(600):
            if text in (screen := self.tmux("capture-pane", "-p", "-S", "-")):
                return screen
            if pressing and tick % 20 == 10:
                self.tmux("send-keys", pressing)
            time.sleep(0.1)
        raise AssertionError(f"Never came: {text}\n{screen}")


@contextmanager
def opened_terminal():
    need("tmux")
    # The path of a socket must be short.
    with tempfile.TemporaryDirectory() as folder:
        terminal = Terminal(f"{folder}/tmux")
        terminal.tmux("new-session", "-d", "-x", "80", "-y", "24", "cat")
        try:
            terminal.tmux("set-option", "-g", "remain-on-exit", "on")
            yield terminal
        finally:
            terminal.tmux("kill-server")
