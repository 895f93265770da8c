"""The `victor` command in a real terminal."""

import os
import signal

import pytest

from tests.support.terminal import opened_terminal
from tests.tui.office import sent


@pytest.fixture
def terminal():
    with opened_terminal() as terminal:
        yield terminal


def test_approve_get_killed_and_resume(runs, terminal):
    terminal.victor("run", "office.py:mail", "Announce it.")
    terminal.until("to  ops")
    terminal.until("to  sales", pressing="y")
    os.kill(int(terminal.tmux("display-message", "-p", "#{pane_pid}")), signal.SIGKILL)
    assert sent() == ["ops"]

    terminal.victor("resume", shell='"$@"; echo exit $?')
    assert "sender wants to call send" in terminal.until("to  sales")
    terminal.until("✓ completed", pressing="y")
    # A capture can fall between the widgets of one frame. The answer's panel comes last.
    screen = terminal.until("m follow up")
    assert sent() == ["ops", "sales"]
    assert "● send" not in screen
    terminal.tmux("send-keys", "q")
    assert "Mail is out." in terminal.until("exit 0")
