"""One chat through an outage, an ignored approval and a kill. The server's replies are scripted."""

import asyncio
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conversations.bank import CONFIG, open_bank
from tests.support.loopback import HttpError, Loopback
from victor import AnswerError, TeamError, answer, approve, requests
from victor.runs import Runs
from victor.testing import call


def teller(messages):
    """Knows only what it is sent, and so does again whatever it cannot see to be done."""
    said = [str(message["content"]) for message in messages if message["role"] == "user"]
    results = [str(message["content"]) for message in messages if message["role"] == "tool"]
    if messages[-1]["role"] == "tool":
        return results[-1]
    if "Refund order 7" in said[-1] or "Did that work?" in said[-1]:
        return "It worked." if "Did refund 7." in results else call("refund", order=7)
    if "Pay account" in said[-1]:
        return "Shall I?"
    if said[-1].endswith("yes"):
        return call("pay", account=int(re.findall(r"Pay account (\d)", " ".join(said))[-1]))
    return "Very well."


def test_a_chat_has_each_effect_once(tmp_path, monkeypatch):
    after_a_tool = None

    def serve(request):
        if after_a_tool and request.messages[-1]["role"] == "tool":
            return after_a_tool()
        return teller(request.messages)

    def invoke(input):
        with open_bank(tmp_path) as app:
            return app.invoke(input, CONFIG)

    def say(text):
        return invoke({"messages": [("user", text)]})

    def effects():
        return (tmp_path / "effects.txt").read_text().splitlines()

    def outage():
        return HttpError(500, retry_after=0)

    def kill():
        child.kill()
        child.wait()
        return "Nobody reads this."

    with Loopback(always=serve) as server, open_bank(tmp_path) as watcher:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        runs = Runs.on(watcher.checkpointer)

        after_a_tool = outage
        for _ in range(2):
            with pytest.raises(TeamError, match="500"):
                say("Refund order 7")
        after_a_tool = None
        assert say("Did that work?")["result"] == "It worked."
        assert effects() == ["refund 7"]

        say("Pay account 1")
        ignored = say("yes")
        (old,) = asyncio.run(runs.requests())
        assert say("Cancel that")["result"] == "Very well."
        with pytest.raises(AnswerError, match="superseded"):
            asyncio.run(runs.answer(old.run, old.request.id, {"type": "approve"}))
        say("Pay account 2")
        assert [request["args"] for request in requests(say("yes"))] == [{"account": 2}]
        still = invoke(answer(ignored, approve(*requests(ignored))))
        assert [request["args"] for request in requests(still)] == [{"account": 2}]
        assert effects() == ["refund 7"]

        after_a_tool = kill
        program = [sys.executable, "-m", "tests.conversations.bank", tmp_path]
        with subprocess.Popen(program, cwd=Path(__file__).parents[2]) as child:
            assert child.wait() == -signal.SIGKILL
        after_a_tool = None
        assert say("yes")["result"] == "Did pay 2."

        thanked = say("Thanks!")
        assert thanked["messages"][-1].text == thanked["result"] == "Very well."
        assert effects() == ["refund 7", "pay 2"]
        states = [run.state for run in asyncio.run(runs.list())]
        assert sorted(states) == ["finished"] * 6 + ["superseded"] * 2
        server.assert_done()
