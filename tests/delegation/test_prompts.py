"""What a real client sends for a supervisor, a worker and a reviewer. The server is scripted."""

import json
import re

import pytest

from tests.delegation.rig import ACCEPT, OBJECT, WAIT, delegate, plan, play, task, team_of
from tests.support.loopback import PROVIDERS, HttpError, Loopback
from victor import Member
from victor.testing import call


def run_tests() -> str:
    """Run the tests."""
    return "3 passed"


def tokens(value):
    return len(json.dumps(value, separators=(",", ":"))) // 4


def cite(request):
    [id] = re.findall(r"\[Call ids: run_tests=(\w+)\]", json.dumps(request.messages[-1]))
    return call("record_evidence", summary="The tests pass.", call=id)


SCRIPTS = {
    "lead": [
        [
            plan(task("fix", "coder"), task("check", "coder", "fix")),
            call("wait_for_tasks", all=True),
        ],
        "All 30 tests pass.",
        "All 3 tests pass.",
    ],
    "coder": ["Fixed.", call("run_tests"), cite, "They pass."],
    "critic": [
        call("read_register", id="e3"),
        call("Review", **OBJECT | {"feedback": "There are 3."}),
        call("Review", **ACCEPT),
    ],
}


def serve(scripts):
    def reply(request):
        step = scripts[request.body["model"]][request.turn]
        return step(request) if callable(step) else step

    return Loopback(always=reply)


@pytest.fixture(scope="module")
def sent():
    """By model, the bodies of its requests."""
    with serve(SCRIPTS) as server:
        lead, critic = (Member(id, model=server.model("openai", id)) for id in ("lead", "critic"))
        coder = Member("coder", model=server.model("openai", "coder"), tools=[run_tests])
        output = team_of(lead, coder, critic, reviewers=["critic"]).invoke({"task": "Fix the sum."})
    assert output["result"] == "All 3 tests pass."
    return {id: [r.body for r in server.requests if r.body["model"] == id] for id in SCRIPTS}


@pytest.mark.parametrize("id", SCRIPTS)
def test_what_each_member_reads(sent, id, snapshot):
    first, last = sent[id][0], sent[id][-1]
    lines = [f"First request: {tokens([first['tools'], first['messages']])} tokens"]
    lines += [f"[tool] {json.dumps(tool['function'])}" for tool in last["tools"]]
    lines += [f"[{m['role']}] {m['content']}" for m in last["messages"] if m["role"] != "assistant"]
    assert "\n".join(lines) == snapshot


@pytest.mark.parametrize("id", SCRIPTS)
def test_each_request_extends_the_one_before_it(sent, id):
    for earlier, later in zip(sent[id], sent[id][1:], strict=False):
        assert later["tools"] == earlier["tools"]
        assert later["messages"][: len(earlier["messages"])] == earlier["messages"]


def test_a_workers_team_tools_take_under_250_tokens(sent):
    tools = {tool["function"]["name"]: tool for tool in sent["coder"][0]["tools"]}
    del tools["run_tests"], tools["read_more"]
    assert list(tools) == ["record_evidence", "update_register", "read_register"]
    assert tokens(list(tools.values())) < 250


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_a_workers_400_and_its_being_blocked_are_failures_to_deal_with(provider):
    scripts = {
        "lead": [
            [plan(task("fetch", "a")), WAIT],
            delegate(b="Do fetch."),
            "Too early.",
            call("waive", delegation_id="fetch", reason="Nobody can."),
            "Done.",
        ],
        "a": [HttpError(400)],
        "b": ["<blocked>I have no login.</blocked>"],
    }
    with serve(scripts) as server:
        output = await play(*(Member(id, model=server.model(provider, id)) for id in scripts))

    assert [slot["status"] for slot in output["delegations"]] == ["failed", "failed"]
    assert "I have no login." in output["waivers"][0]["error"]
    assert "The task 'fetch' failed" in json.dumps(server.requests[-1].messages)
    assert output["status"] == "completed"


async def test_careless_models_that_repeat_themselves_and_answer_in_prose_still_finish():
    tasks = plan(task("fix"), task("check", None, "fix"))
    misquote = call("record_evidence", summary="They pass.", call="call_1")
    scripts = {
        "lead": [[tasks, tasks], "The team is working on it.", WAIT, "All 3 tests pass."],
        "coder": [
            call("update_register", id="fix", status="resolved"),
            "Fixed.",
            [call("run_tests"), misquote],
            cite,
            "They pass.",
        ],
        "critic": ["Looks good to me!", call("Review", **ACCEPT)],
    }
    with serve(scripts) as server:
        models = {id: server.model("openai", id) for id in scripts}
        members = (Member(id, model=model, tools=[run_tests]) for id, model in models.items())
        output = await play(*members, reviewers=["critic"])

    assert output["members"]["lead"]["result"] == "All 3 tests pass."
    assert [slot["status"] for slot in output["delegations"]] == [*["completed"] * 2, "accepted"]
    assert [item["content"] for item in output["evidence"]] == ["3 passed"]
