import os
import pty
from pathlib import Path

import pytest

from tests.runs.projects import logged, until

TEAMS = """
from teams import *
from victor.tools import ask_person

listener = Member("listener", model=scripted("listener", call("block"), echo), tools=[block])
listening = team("pipeline", listener)
deaf = team("pipeline", Member("deaf", agent=lambda task: task if "metres" in task else block()))
moody = ScriptedModel.always(lambda m: echo(m) if "again" in m[-1].text else ValueError("No."))
broken = team("pipeline", Member("moody", model=moody))
asker = scripted("asker", call("ask_person", question="Which room?"), lambda m: m[-1].text)
asking = team("pipeline", Member("asker", model=asker, tools=[ask_person]))
"""


def blocked(spawn, team):
    Path("more.py").write_text(TEAMS)
    child = spawn("run", f"more.py:{team}", "Measure it.")
    until(lambda: logged("blocked.txt"))
    return child


def test_a_message_from_another_process_outlives_a_kill(victor, spawn):
    child = blocked(spawn, "listening")
    assert "Sent to the team" in victor("say", "Use metres.").stdout
    child.kill()
    child.wait()
    assert "victor resume" in victor("say", "--to", "listener", "And [b]hurry.").stderr
    victor("resume", code=3)

    answer = victor("respond", victor.request, "It ran.", "--resume").stdout
    assert (answer.count("Use metres."), answer.count("And [b]hurry.")) == (1, 1)
    assert victor("show").stdout.count("delivered to listener") == 2
    victor("replay")
    assert "victor follow-up" in victor("say", "Too late.", code=1).stderr


def test_a_member_is_stopped_and_retried_and_an_unread_message_is_followed_up(victor, spawn):
    child = blocked(spawn, "deaf")
    victor("say", "Use metres.")
    assert "still at work" in victor("retry", "deaf", code=2).stderr
    victor("stop", "deaf")
    until(lambda: "asked to stop deaf" in victor("logs").stdout)
    Path("go").touch()
    assert "a person stopped it" in child.communicate()[1]
    assert child.returncode == 1

    assert "victor resume" in victor("retry", "deaf").stderr
    assert "Nobody read this before the run ended: Use metres." in victor("resume").stderr
    assert logged("blocked.txt") == ["once"]
    assert victor("follow-up", "").stdout == "Use metres.\n"


def test_a_failed_run_is_followed_up_with_its_history_and_its_messages(victor):
    Path("more.py").write_text(TEAMS)
    victor("run", "more.py:broken", "Measure it.", code=1)
    victor("say", "Use metres.")
    answer = victor("follow-up", "Try again.").stdout

    assert answer.index("Measure it.") < answer.index("Use metres.\n\nTry again.")
    assert [run["state"] for run in victor.json("runs")] == ["finished", "superseded"]


@pytest.mark.exhaustive
def test_a_question_is_answered_at_the_prompt(spawn):
    Path("more.py").write_text(TEAMS)
    terminal, theirs = pty.openpty()
    child = spawn("run", "more.py:asking", "Go.", "--plain", stdin=theirs, stderr=theirs)
    os.close(theirs)
    shown = b""
    while b"for later:" not in shown:
        shown += os.read(terminal, 4096)
    os.write(terminal, b"The hall.\n")

    assert child.communicate()[0] == "The hall.\n"
    assert b"Which room?" in shown
    os.close(terminal)
