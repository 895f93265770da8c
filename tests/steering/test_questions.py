from pathlib import Path

import pytest
from langchain.agents import create_agent

from tests.steering.rig import team_of
from victor import AnswerError, Member, answer, approve, reject, requests, respond
from victor.runs import Job
from victor.testing import ScriptedModel, call
from victor.tools import ask_person


def asker(kind, **options):
    model = ScriptedModel.by_turn(call("ask_person", question="Which room?"), lambda m: m[-1].text)
    if kind == "graph":
        return team_of(Member("a", agent=create_agent(model, [ask_person]), **options))
    return team_of(Member("a", model=model, tools=[ask_person], **options))


@pytest.mark.parametrize("kind", ["model", "graph"])
@pytest.mark.parametrize("policy", [{}, {"*": "ask"}, {"*": "allow"}])
async def test_the_person_is_asked_once_and_the_answer_is_the_result(rig, kind, policy):
    team = asker(kind, policy=policy)
    [question] = requests(paused := await rig.invoke(team))
    assert question["description"] == "Which room?"

    output = await rig.invoke(team, answer(paused, respond(question, "The hall.")))
    assert output["result"].endswith("The hall.")


@pytest.mark.parametrize("kind", ["model", "graph"])
async def test_a_question_cannot_be_approved_and_a_member_goes_on_without_an_answer(rig, kind):
    [question] = requests(paused := await rig.invoke(team := asker(kind)))
    with pytest.raises(AnswerError, match="not a choice"):
        await rig.runs.answer(await rig.runs.find(), question["id"], approve(question))

    output = await rig.invoke(team, answer(paused, reject(question, "You choose.")))
    assert output["result"].endswith("You choose.")


async def test_no_api_key_that_a_person_types_reaches_the_store(rig, tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", key := "sk-typed-0123456789")
    [question] = requests(await rig.invoke(team := asker("model")))
    await rig.runs.answer(await rig.runs.find(), question["id"], respond(question, f"Try {key}"))
    await rig.send(f"Or {key}")
    assert (await rig.invoke(team, None))["result"].endswith("Or [redacted]")
    await rig.runs.save(Job.new("team.yaml", f"Why is {key} refused?"))

    stored = b"".join(map(Path.read_bytes, filter(Path.is_file, tmp_path.iterdir())))
    assert b"Why is [redacted] refused?" in stored
    assert key.encode() not in stored


async def test_a_message_that_new_input_leaves_unread_is_reported(rig, caplog):
    await rig.invoke(team := asker("model"))
    await rig.send("Use metres.")
    await rig.invoke(team, {"task": "Something else."})
    assert "superseded before it read 1 message" in caplog.text
