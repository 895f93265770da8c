import os
import pty
from contextlib import suppress
from pathlib import Path

import pytest

TEAMS = """
from victor.testing import ScriptedModel, call

model = ScriptedModel.by_turn(
    call("wait_for_event", event="[b]paid", timeout_seconds=86400), lambda m: m[-1].text
)
"""
FILE = """
formation: pipeline
members:
  - id: clerk
    model: waiting.py:model
    tools: [sleep, wait_for_event]
"""


def write_team():
    Path("waiting.py").write_text(TEAMS)
    Path("waiting.yaml").write_text(FILE)


def test_a_wait_shows_as_one_and_a_signal_ends_it(victor):
    write_team()
    told = victor("run", "waiting.yaml", "Collect.", code=3).stderr
    assert "clerk waits for '[b]paid' until" in told
    assert "victor signal" in told
    assert "waiting for '[b]paid'" in victor("runs").stdout
    assert "waiting for '[b]paid' until" in victor("show").stdout
    assert [wait["event"] for wait in victor.json("show")["waits"]] == ["[b]paid"]
    assert victor.json("approvals") == []
    victor("replay")

    assert "'[b]paid'" in victor("signal", "[b]payd").stderr
    victor("signal", "[b]paid", "text", "--data", "{}", code=2)
    answer = victor("signal", "[b]paid", "--data", '{"sum": 5}', "--resume").stdout
    assert answer.replace(" ", "") == '{"sum":5}\n'
    assert "is over" in victor("signal", "[b]paid", code=1).stderr


def test_a_signal_without_a_run_goes_to_the_one_that_waits_for_it(victor):
    write_team()
    for _ in range(2):
        victor("run", "waiting.yaml", "Collect.", code=3)
    later, earlier = (run["id"] for run in victor.json("runs"))
    assert "Several runs wait" in victor("signal", "[b]paid", code=2).stderr
    victor("signal", "[b]paid", "One.", "--run", later, "--resume")
    assert victor.json("signal", "[b]paid", "Two.")["run"] == earlier


def test_one_command_goes_on_with_what_is_due_and_a_failure_stops_no_other(victor):
    write_team()
    Path("gone.yaml").write_text(FILE)
    for team in ("gone.yaml", "waiting.yaml", "waiting.yaml"):
        victor("run", team, "Collect.", code=3)
    assert victor("resume", "--due").stdout == ""
    for run in victor.json("runs")[1:]:
        victor("signal", "[b]paid", "Five.", "--run", run["id"])
    Path("gone.yaml").unlink()
    told = victor("resume", "--due", code=1)
    assert (told.stdout, "gone.yaml" in told.stderr) == ("Five.\n", True)
    assert [run["state"] for run in victor.json("runs")] == ["finished", "waiting", "waiting"]


@pytest.mark.exhaustive
def test_an_attended_run_goes_on_by_itself(victor, spawn):
    write_team()
    ours, theirs = pty.openpty()
    child = spawn(
        "run", "waiting.yaml", "Collect.", stdin=theirs, stderr=theirs, env={"TERM": "xterm"}
    )
    os.close(theirs)
    seen = b""
    while b"waiting for" not in seen:
        seen += os.read(ours, 65536)
    victor("signal", "[b]paid", "Five.")
    with os.fdopen(ours, "rb") as terminal, suppress(OSError):
        terminal.read()
    assert child.communicate()[0] == "Five.\n"
    assert "team_resume" not in [event["kind"] for event in victor.events("logs")]
