"""Rules with conditions in a team file, answered by the command."""

import asyncio
import json
import os
import pty
from pathlib import Path

import pytest

from tests.cli.test_processes import Terminal
from victor import SqliteCheckpointer
from victor.cli import running
from victor.runs import Runs
from victor.runs.approver import login

TEAM = """
formation: pipeline
members:
  - id: coder
    model: script.py:model
    tools: [shell]
    policy:
      shell: {"touch *": {ask: %s}}
"""
SCRIPT = """
from victor.testing import ScriptedModel, call
calls = [call("shell", command=command) for command in ("ls", "touch made")]
model = ScriptedModel.by_turn(*calls, "Done.")
"""


def write(conditions):
    Path("team.yaml").write_text(TEAM % conditions)
    Path("script.py").write_text(SCRIPT)


def approve_as(name):
    async def approve(runs):
        [waiting] = await runs.requests()
        await runs.answer(waiting.run, waiting.request.id, {"type": "approve", "by": name})

    with SqliteCheckpointer(".victor/project.db") as saver:
        asyncio.run(approve(Runs.on(saver)))


def test_two_people_approve_a_command_and_the_export_says_who(victor):
    write("{approvals: 2, expires: 600}")
    victor("run", "team.yaml", "Go.", "--label", "tenant=acme", code=3)
    victor("approve", victor.request, "--resume", code=3)
    id, me = victor.request, login()

    assert "--always" in victor("approve", id, "--always", code=2).stderr
    assert "not a choice" in victor("approve", id, "--set", "command=ls", code=2).stderr
    assert "needs 1 more approval" in victor("approve", id, "--comment", "Seen.").stdout
    assert "needs someone else" in victor("approve", id, code=2).stderr
    assert f"Approved so far by {me}. Expires at" in victor("approvals").stdout
    assert not Path("made").exists()
    approve_as("ops-2")
    assert "and by ops-2 at" in victor("reject", id, code=2).stderr
    victor("resume")

    _, entry = map(json.loads, victor("audit", "--label", "tenant=acme").stdout.splitlines())
    signed = [(s["by"], s["via"], s["comment"]) for s in entry["decision"]["signatures"]]
    assert signed == [(me, "command", "Seen."), ("ops-2", "api", None)]
    assert (entry["outcome"]["status"], Path("made").exists()) == ("ok", True)
    assert victor("audit", victor.run["id"], "--label", "tenant=other").stdout == ""


def test_yes_leaves_a_request_that_names_people_waiting(victor, monkeypatch):
    """Only the demo has `--yes`, so it is given here to a team with a rule."""
    drive = running.drive
    monkeypatch.setattr(running, "drive", lambda *a, **k: drive(*a, **k | {"yes": True}))
    write(f"{{by: [{login()}]}}")
    assert "is left for those" in victor("run", "team.yaml", "Go.", code=3).stderr
    free, named = (json.loads(line)["decision"] for line in victor("audit").stdout.splitlines())
    assert (free["signatures"][0]["via"], named["type"]) == ("--yes", "pending")


@pytest.mark.exhaustive
def test_the_prompt_signs_and_leaves_the_rest_to_someone_else(victor, spawn):
    write("{approvals: 2}")
    ours, theirs = pty.openpty()
    streams, terminal = dict.fromkeys(("stdin", "stdout", "stderr"), theirs), Terminal(ours)
    child = spawn("run", "team.yaml", "Go.", "--plain", env={"TERM": "xterm"}, **streams)
    for menu in ("[a]lways, or Ctrl-C for later?", "[n]o, or Ctrl-C for later?"):
        terminal.expect(menu)
        terminal.type("y\n")
    terminal.expect("is left for those")
    assert child.wait() == 3
    os.close(ours)
    os.close(theirs)
    decision = json.loads(victor("audit").stdout.splitlines()[1])["decision"]
    [signature] = decision["signatures"]
    assert (decision["type"], signature["by"], signature["via"]) == ("pending", login(), "prompt")


@pytest.mark.parametrize(
    ("conditions", "problem"),
    [
        ("{by: }", "'by' is blank"),
        ("{by: lead}", "'by' must be a list"),
        ("{aprovals: 2}", "Did you mean 'approvals'"),
        ("{by: [lead], approvals: 2}", "by must name at least 2"),
        ("{expires: 5, escalate: allow}", "must be a mapping"),
    ],
)
def test_a_mistake_in_the_conditions_is_reported(conditions, problem, victor):
    write(conditions)
    assert problem in victor("validate", "team.yaml", code=2).output
