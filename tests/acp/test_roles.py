"""A scripted agent in each role of a formation, with its tools on the private server."""

import pytest

from tests.acp.rig import end, run, until, use, wait
from victor import Hierarchical, TeamError, answer, approve, requests


def order(id, task="Count."):
    return use("delegate", {"assignments": [{"member_id": id, "task": task}]})


async def test_it_supervises_through_a_pause_of_its_staff(script, thread, project):
    lead = script(order("worker"), end("It is counted."))
    worker = script(run("echo x >> log"), end("There are 7."))
    team = thread(lead.member("lead"), worker.member("worker"), formation="hierarchical")
    output = await team("Count.")
    assert [request["member"] for request in requests(output)] == ["worker"]
    assert not lead.is_running

    output = await team(answer(output, approve(*requests(output))))
    assert (output["result"], (project / "log").read_text()) == ("It is counted.", "x\n")
    assert "There are 7." in lead.prompts[1]
    assert "delegate" in [tool["name"] for tool in lead.logged("offered")[0]]
    assert [event.data["name"] for event in team.told("tool_start")] == ["delegate", "shell"]


async def test_it_reviews_and_a_supervisor_hears_its_objection(script, thread):
    lead = script(end("Too soon."), order("worker"), end("Reviewed."))
    objection = {"accepted": False, "objection_kind": "incomplete", "feedback": "Count first."}
    critic = script(
        use("Review", {"accepted": "maybe"}),
        end(tool="Review", args=objection),
        end(tool="Review", args={"accepted": True}),
    )
    members = lead.member("lead"), critic.member("critic"), script(end("7")).member("worker")
    output = await thread(*members, formation=Hierarchical(reviewers=["critic"]))("Work.")
    assert output["result"] == "Reviewed."
    assert "Count first." in lead.prompts[1]
    assert [result["isError"] for result in critic.logged("results")] == [True, False, False]


async def test_a_slow_delegation_is_handed_in_with_the_next_prompt(script, thread, monkeypatch):
    monkeypatch.setattr("victor.acp.exchange.LENT_SECONDS", 0)
    lead = script(order("worker"), end("I wait.", repeats=False), end("It is counted."))

    async def worker(task):
        await until(lambda: lead.logged("results"))
        return "There are 7."

    output = await thread(lead.member("lead"), worker, formation="hierarchical")("Count.")
    assert "still under way" in lead.logged("results")[0]["content"][0]["text"]
    assert "There are 7." in lead.prompts[1]
    assert output["result"] == "It is counted."


async def test_a_writer_keeps_its_session_from_draft_to_draft(script, thread):
    writer = script(end("First."), end("Second."))
    critic = script(
        end('{"accepted": true}', when="Second."),
        end(tool="Verdict", args={"accepted": False, "feedback": "Too short."}),
    )
    team = thread(writer.member("writer"), critic.member("critic"), formation="reflection")
    assert (await team("Write."))["result"] == "Second."
    assert writer.prompts[1].startswith("Draft 1 of 3 was refused:\n\nToo short.")


async def test_agents_vote(script, thread):
    def voter(id):
        ballot = end(tool="Ballot", args={"candidate": 2}, when="Candidate 2")
        return script(ballot, end(id)).member(id)

    assert (await thread(voter("a"), voter("b"), formation="consensus")("Pick."))["result"] == "b"


async def test_a_blocked_agent_fails_and_tries_again_on_resume(script, thread):
    agent = script(end("<blocked>No database.</blocked>"), end("Done."))
    team = thread(agent.member(), script(end("Checked.")).member("next"))
    with pytest.raises(TeamError, match="blocked: No database"):
        await team("Work.")
    assert (await team())["result"] == "Checked."
    assert "may have been put right" in agent.prompts[1]


async def test_an_agent_that_does_not_fetch_its_tools_is_given_no_work(script, thread, monkeypatch):
    monkeypatch.setattr("victor.acp.work._TOOLS_SECONDS", 0)
    lead = script(end("I did it all myself."))
    members = lead.member("lead", agent={"name": "gemini", "mode": ""}), script().member()
    with pytest.raises(TeamError, match=r"did not fetch delegate.*trusted folder"):
        await thread(*members, formation="hierarchical")("Count.")
    assert not lead.prompts


async def test_it_hands_a_conversation_off(script, thread):
    desk = script(use("hand_off", {"to": "billing", "note": "Order 7."}), wait())
    billing = script(end("Refunded."))
    team = thread(desk.member("desk"), billing.member("billing"), formation="handoff")
    assert (await team("Refund me."))["result"] == "Refunded."
    assert "Order 7." in billing.prompts[0]
