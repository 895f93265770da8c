import json
import os
import pty
import select
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.runs.projects import logged, until
from tests.support.loopback import Loopback
from victor.testing import call

TASK = "Announce the outage."

LOOK = """
import sys
from victor.cli.main import victor
for command in ("--help", "runs", "approvals", "show", "logs", f"approve {sys.argv[1]}"):
    victor(command.split(), standalone_mode=False)
heavy = ("langgraph", "langchain", "pydantic", "textual", "dbos", "psycopg")
assert not (found := [name for name in sys.modules if name.startswith(heavy)]), found
"""

FIXER = f"""
formation: {{type: reflection, generator: coder, critic: tests}}
model: openai:loopback
workspace: isolated
members:
  - {{id: coder, tools: [read_file, edit_file]}}
  - {{id: tests, command: "{sys.executable} -B -m unittest", ask: false}}
"""
TEST = """
import unittest, sums
class Sums(unittest.TestCase):
    def test_add(self):
        self.assertEqual(sums.add(2, 3), 5)
"""


def test_looking_and_answering_import_nothing_heavy_and_run_no_stored_code(victor):
    victor("run", "teams.py:notice", TASK, code=3)
    Path("teams.py").write_text("open('ran', 'w')")

    subprocess.run([sys.executable, "-c", LOOK, victor.request], check=True)

    assert victor.request is None
    assert not Path("ran").exists()


def test_an_answer_from_a_second_terminal_reaches_a_member_while_its_sibling_works(victor, spawn):
    child = spawn("run", "teams.py:pair", TASK)
    request = until(lambda: victor.request)
    follower = spawn("logs", "--follow")
    assert TASK in follower.stdout.readline()
    assert "is busy" in victor("resume", code=1).stderr

    assert "takes it from here" in victor("approve", request, "--resume").stderr

    next(line for line in follower.stdout if "Sent to all." in line)
    assert victor.run["state"] == "running"
    Path("go").touch()
    assert "Worked." in child.communicate()[0]
    assert follower.stdout.read().endswith("completed\n")
    assert (child.returncode, follower.wait()) == (0, 0)


def test_sigterm_lets_a_call_under_way_finish(victor, spawn):
    child = spawn("run", "teams.py:blocking", TASK)
    until(lambda: logged("blocked.txt"))
    child.terminate()
    next(line for line in child.stderr if "Pausing" in line)
    Path("go").touch()

    assert (child.wait(), logged("calls.txt")) == (130, ["writer", "blocker"])
    assert victor("resume").stdout == "Done.\n"
    assert logged("blocked.txt") == ["once"]


def test_a_second_ctrl_c_stops_at_once_and_the_cut_call_is_asked_about(victor, spawn):
    child = spawn("run", "teams.py:blocking", TASK)
    until(lambda: logged("blocked.txt"))
    child.send_signal(signal.SIGINT)
    next(line for line in child.stderr if "Pausing" in line)
    child.send_signal(signal.SIGINT)

    assert child.wait() == 130
    assert f"victor resume {victor.run['id']}" in child.stderr.read()
    assert "was interrupted in block" in victor("resume", code=3).stderr
    assert "unknown outcome" in victor("approve", victor.request, "--always", code=2).stderr
    assert victor("respond", victor.request, "It ran.", "--resume").stdout == "Done.\n"
    assert (logged("blocked.txt"), logged("calls.txt").count("writer")) == (["once"], 1)


def test_a_thread_that_never_returns_keeps_no_command_alive(spawn):
    child = spawn("run", "teams.py:overdue", TASK)

    assert child.wait(60) == 3


def test_sigterm_ends_a_run_whose_tool_holds_the_event_loop(victor, spawn):
    child = spawn("run", "teams.py:frozen", TASK, grace=0)
    until(lambda: logged("blocked.txt"))
    child.terminate()

    assert child.wait(60) == 130
    assert "was interrupted in block_loop" in victor("resume", code=3).stderr


def test_ctrl_c_while_the_task_is_being_read_starts_nothing(spawn):
    def listen():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    child = spawn("run", "teams.py:chat", stdin=-1, preexec_fn=listen)
    # More than a pipe holds, so the command is reading once this returns.
    child.stdin.write("x" * 2_000_000)
    child.stdin.flush()
    child.send_signal(signal.SIGINT)
    # Python notices a signal that falls between two reads only when the next one ends.
    child.stdin.close()

    assert (child.wait(60), Path(".victor").exists()) == (130, False)


def test_a_run_outlives_a_hang_up_under_nohup_and_pauses_when_its_reader_leaves(victor, spawn):
    def nohup():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    child = spawn("run", "teams.py:pair", TASK, "--json", preexec_fn=nohup)
    request = until(lambda: victor.request)
    follower = spawn("logs", "--follow")
    follower.stdout.readline()
    child.send_signal(signal.SIGHUP)
    child.stdout.close()
    follower.stdout.close()
    victor("approve", request)

    assert any("Pausing" in line for line in child.stderr)
    assert (follower.wait(60), follower.stderr.read()) == (0, "")
    Path("go").touch()
    assert child.wait(60) == 130
    assert victor("resume").stdout.count("Worked.") == len(logged("sent.txt")) == 1


def test_what_a_tools_child_process_prints_stays_out_of_the_data(spawn):
    events, said = spawn("run", "teams.py:noisy", TASK, "--json").communicate()

    assert [*map(json.loads, events.splitlines())][-1]["text"] == "Done."
    assert "a child's own print" in said


def test_a_closed_input_and_a_full_disk_are_told_plainly(spawn):
    with Path("/dev/full").open("w") as full:
        child = spawn("runs", "--json", stdout=full)
    deaf = spawn("run", "teams.py:chat", preexec_fn=lambda: os.close(0))

    assert (child.wait(), child.stderr.read()) == (1, "Error: [Errno 28] No space left on device\n")
    assert (deaf.wait(), "The task is empty" in deaf.stderr.read()) == (2, True)


class Terminal:
    def __init__(self, descriptor):
        self._descriptor, self._unread = descriptor, b""

    def expect(self, text):
        while text.encode() not in self._unread:
            assert select.select([self._descriptor], [], [], 90)[0], self._unread
            self._unread += os.read(self._descriptor, 65536)
        self._unread = self._unread.partition(text.encode())[2]

    def type(self, text):
        os.write(self._descriptor, text.encode())


@pytest.fixture
def in_terminal(spawn):
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    yield lambda *words: (spawn(*words, env={"TERM": "xterm"}, **streams), Terminal(ours))
    os.close(ours)
    os.close(theirs)


def test_a_terminal_prompts_for_each_request_while_siblings_go_on(victor, in_terminal):
    child, terminal = in_terminal("run", "teams.py:mailing", TASK, "--plain")
    terminal.expect("for later?")
    Path("go").touch()
    until(lambda: victor.json("show")["members"]["busy"]["state"] == "done")
    # The doubled key was typed before the second request was shown.
    terminal.type("y\ny\n")
    terminal.expect('"second"')
    terminal.expect("for later?")
    terminal.type("e\n")
    for prompt, typed in [("run it:", "to=ops\n"), ("run it:", "\n"), ("for later?", "")]:
        terminal.expect(prompt)
        terminal.type(typed)
    victor("reject", victor.request)
    terminal.expect('"fourth"')
    terminal.expect("for later?")
    terminal.type("\x04")

    assert child.wait() == 130
    assert logged("sent.txt") == ["'first' x1", "'ops' x1"]
    assert [request["args"] for request in victor.json("approvals")] == [{"to": "fourth"}]


def test_a_team_file_fixes_a_failing_test_across_a_kill(victor, spawn, monkeypatch):
    Path("team.yaml").write_text(FIXER)
    Path("test_sums.py").write_text(TEST)
    Path("sums.py").write_text("def add(a, b):\n    return a - b\n")
    commit = "git -c user.name=Test -c user.email=test@example.com commit -qm Start"
    subprocess.run(f"git init -q . && git add . && {commit}", shell=True, check=True)
    is_asked, is_killed = threading.Event(), threading.Event()
    edit = call("edit_file", path="sums.py", old="a - b", new="a + b")

    def stall(request):
        is_asked.set()
        is_killed.wait(90)
        return "Nobody hears this."

    with Loopback(call("read_file", path="sums.py"), stall, edit, "It subtracted.") as server:
        child = spawn("run", "team.yaml", "Make the test pass.", env=server.env)
        assert is_asked.wait(90)
        child.kill()
        child.wait()
        is_killed.set()
        assert victor.run["state"] == "crashed"
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)

        assert "│ +    return a + b" in victor("resume", code=3).stderr
        result = victor("approve", victor.request, "--resume")
        server.assert_done()

    assert [request.turn for request in server.requests] == [0, 1, 1, 2]
    assert result.stdout == "It subtracted.\n"
    assert f"victor apply {victor.run['id']}" in result.stderr
    assert "a - b" in Path("sums.py").read_text()
    subprocess.run(["git", "apply", "--check"], input=victor("diff").stdout_bytes, check=True)
    victor("apply")
    subprocess.run([sys.executable, "-B", "-m", "unittest"], check=True)
