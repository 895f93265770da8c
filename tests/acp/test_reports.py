"""Agents that describe their calls in other ways than the known ones do, or do not ask."""

import asyncio

import pytest

from tests.acp.rig import announce, end, run, send, tell, until
from victor import Limits, TeamError, answer, approve, reject, requests
from victor.acp.presets import PRESETS
from victor.acp.reports import CallReport

ALLOW = {"*": "allow"}
APPEND = "echo x >> log"
DIFF = {"type": "diff", "path": "a", "newText": "x"}


@pytest.mark.parametrize("given", [{"cmd": "rm -r src"}, {}])
async def test_a_title_is_not_taken_for_the_command(script, thread, given):
    agent = script(announce({"kind": "execute", "title": "ls", "rawInput": given}))
    [request] = requests(await thread(agent.member(policy={"shell": {"ls": "allow"}}))("Look."))
    assert request["args"] == {"title": "ls"} | given


def test_the_title_of_a_gemini_call_is_its_command(tmp_path):
    report = CallReport("1", tmp_path, PRESETS["gemini"])
    remark = {"type": "content", "content": {"text": "[in src] (List)"}}
    report.take({"kind": "execute", "title": "ls", "content": [remark]})
    assert report.args == {"command": "ls", "cwd": "src"}


@pytest.mark.parametrize(
    "fields",
    [
        {"kind": "edit", "rawInput": {"file_path": "../a"}},
        {"kind": "delete", "rawInput": {"what": "../a"}},
        {"kind": "move", "rawInput": {"destination": "../a"}, "locations": [{"path": "a"}]},
        {"kind": "edit", "rawInput": {"movePath": "../a"}, "content": [DIFF]},
    ],
)
async def test_an_edit_that_may_lead_outside_asks(script, thread, fields):
    agent = script(announce(fields | {"title": "Edit"}))
    [request] = requests(await thread(agent.member(policy=ALLOW))("Write."))
    assert request["name"] == "edit_outside"
    assert "../a" in str(request["args"])


async def test_a_call_with_the_id_of_an_earlier_one_is_judged_as_itself(script, thread, project):
    agent = script(run(APPEND), run("rm log"), end("Done."), call_id="call_0")
    member = agent.member(policy={"shell": {"rm *": "ask", "*": "allow"}})
    [request] = requests(await thread(member)("Append."))
    assert request["args"] == {"command": "rm log"}
    assert (project / "log").read_text() == "x\n"


@pytest.mark.parametrize(("decide", "effects"), [(reject, 1), (approve, 2)])
async def test_a_call_that_never_asked_and_is_cut_short_is_an_unknown_outcome(
    script, thread, project, decide, effects
):
    command = f"{APPEND}; test -e begun || (touch begun; sleep 600)"
    start = {"sessionUpdate": "tool_call", "toolCallId": "1", "kind": "read", "title": "Read"}
    agent = script(send(start | {"status": "in_progress"}), run(command, asks=False), end("Done."))
    team = thread(agent.member())
    task = asyncio.Task(team("Append."))
    await until((project / "begun").exists)
    task.cancel()
    await asyncio.wait([task])

    [request] = requests(output := await team())
    assert (request["kind"], request["args"]) == ("outcome_unknown", {"command": command})
    assert (await team(answer(output, decide(request))))["result"] == "Done."
    assert (project / "log").read_text() == "x\n" * effects


async def test_an_approved_call_that_it_passed_over_is_not_urged_again(script, thread):
    agent = script(tell("I append."), run(APPEND, then="echo x >>log"), end("Done."))
    team = thread(agent.member())
    output = await team("Append.")
    for _ in range(2):
        output = await team(answer(output, approve(*requests(output))))
    assert output["result"] == "Done."
    assert [APPEND in prompt for prompt in agent.prompts] == [False, True, False]


async def test_a_stop_waits_for_a_call_that_never_asked(script, thread, project, monkeypatch):
    monkeypatch.setattr("victor.acp.exchange.CANCEL_SECONDS", 0)
    agent = script(run("true", asks=False), run(f"sleep 0.2; {APPEND}", asks=False), end("Done."))
    with pytest.raises(TeamError, match="max_model_calls=1"):
        await thread(agent.member(), limits=Limits(max_model_calls=1))("Append.")
    assert (project / "log").read_text() == "x\n"


async def test_no_task_of_its_plan_is_left_running(script, thread):
    states = {"Read": "completed", "Mend": "in_progress", "Polish": "pending"}
    entries = [{"content": text, "status": status} for text, status in states.items()]
    plans = (send({"sessionUpdate": "plan", "entries": each}) for each in (entries, entries[:2]))
    await (team := thread(script(*plans, end("Done.")).member()))("Mend it.")
    changes = [(event.data["text"], event.data["status"]) for event in team.told("register")]
    assert changes[3:] == [("Polish", "dropped"), ("Mend", "dropped")]
