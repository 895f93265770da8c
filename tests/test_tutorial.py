"""Follows the tutorial in two real terminals, and expects to see what it shows."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from tests.support.terminal import opened_terminal

TUTORIAL = (Path(__file__).parents[1] / "docs/tutorial.md").read_text()
QUESTION = "or Ctrl-C for later?"


def type_block(terminal, block):
    for line in block.splitlines():
        if line.startswith("$ "):
            terminal.tmux("send-keys", line.removeprefix("$ "), "Enter")
        elif QUESTION in line:
            terminal.until(QUESTION)
            terminal.tmux("send-keys", line.split()[-1], "Enter")
        elif line.startswith("RUN "):
            terminal.until("RUN ")
        elif listed := re.fullmatch(r"[0-9a-f]{8}(  \w+  ).* ago.*(  team  .*)", line):
            terminal.until(listed[1])
            terminal.until(listed[2])
        elif line != "...":
            terminal.until(line)


@pytest.mark.exhaustive
def test_the_tutorial_sends_each_mail_once_across_a_kill(tmp_path):
    for name, source in re.findall(r'```python title="(.+?)"\n(.*?)```', TUTORIAL, re.DOTALL):
        (tmp_path / name).write_text(source)
    blocks = re.findall(r"```console[^\n]*\n(.*?)```", TUTORIAL, re.DOTALL)
    hello, run, kill, resume, bring_back, count, app = blocks
    outbox, pid = tmp_path / "outbox.txt", tmp_path / "team.pid"

    with opened_terminal() as first, opened_terminal() as second:
        for terminal in first, second:
            path = shlex.quote(str(Path(sys.executable).parent))
            terminal.tmux(
                "respawn-pane", "-k", "-c", tmp_path, f'PATH={path}:"$PATH" exec bash --norc'
            )
        type_block(first, hello + run)
        second.tmux("send-keys", f"until [ -s {pid.name} ]; do sleep 0.1; done", "Enter")
        type_block(second, kill)
        first.until("Killed")
        assert outbox.read_text() == "The shop is down.\n"

        type_block(first, resume)
        type_block(second, bring_back)
        first.until("✓ completed", pressing="y")
        first.tmux("send-keys", "q")
        first.until("5 model calls")
        assert outbox.read_text() == count.partition("\n")[2]
        type_block(first, count + app)
        first.until("Approving: The shop is back.\nBoth notices are out.")
