import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import after_agent
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from tests.support.loopback import PROVIDERS, Loopback
from tests.teams.kit import CONFIG, Mail, says, team_of
from victor import ConfigurationError, Handoff, Member, TeamError, answer, approve, requests
from victor.testing import ScriptedModel, call


def chat(*members, formation="handoff"):
    team = team_of(*members, formation=formation, checkpointer=InMemorySaver())
    return team, lambda text: team.invoke({"messages": [("user", text)]}, CONFIG)


def to(id, note=""):
    return call("hand_off", to=id, note=note)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_the_holder_lasts_across_turns_and_each_request_extends_its_last(provider):
    script = [to("billing", "Refund."), "Which order?", "Done.", to("desk", "Hours?"), "Nine."]
    with Loopback(*script, "Bye.") as server:
        ids = ("desk", "billing")
        _, say = chat(*(Member(id, model=server.model(provider, id)) for id in ids))
        turns = [say(text) for text in ("Refund me.", "Order 7.", "When do you open?", "Thanks.")]
        server.assert_done()
    assert [turn["result"] for turn in turns] == ["Which order?", "Done.", "Nine.", "Bye."]
    floors = [turn["team_output"]["floor"] for turn in turns]
    assert floors == [["desk", "billing"], ["billing"], ["billing", "desk"], ["desk"]]
    for id in ids:
        own = [request for request in server.requests if request.body["model"] == id]
        assert len({str(request.body.get("system") or request.messages[0]) for request in own}) == 1
        assert "Order 7." in str(own[-1].messages)
    first, second = server.requests[1:3]
    assert "Refund." in str(first.messages)
    assert second.messages[: len(first.messages)] == first.messages


def test_passing_in_circles_ends_with_an_answer():
    def reluctant(id, other):
        def reply(messages):
            return f"{id} answers" if "too often" in messages[-1].text else to(other, "Yours.")

        return Member(id, model=ScriptedModel.always(reply))

    members = reluctant("a", "b"), reluctant("b", "a")
    state = chat(*members, formation=Handoff(max_passes=3))[1]("Help.")
    assert (state["result"], state["team_output"]["floor"]) == ("b answers", [*"abab"])
    again = members[0].model.calls[1].messages
    assert again[-1].text == "b passed this to you: Yours."
    assert sum("Help." in message.text for message in again) == 1


def test_members_that_only_ever_pass_fail():
    members = [Member(a, model=ScriptedModel.always(to(b))) for a, b in ("ab", "ba")]
    with pytest.raises(TeamError, match="too often"):
        chat(*members)[1]("Help.")


def test_a_wrong_name_is_corrected_and_the_first_of_two_passes_counts():
    desk = says("desk", to("biling"), [to("billing"), to("shop")])
    state = chat(desk, says("billing", "Paid."), says("shop"))[1]("Pay.")
    assert state["result"] == "Paid."
    assert "billing" in desk.model.calls[1].messages[-1].text


def test_the_floor_survives_a_pause_and_a_failed_turn():
    mail = Mail()
    model = ScriptedModel(call("send_mail", to="a"), RuntimeError("down"), "It was sent.")
    post = Member("post", model=model, tools=[mail.send_mail], policy={"send_mail": "ask"})
    team, say = chat(says("desk", to("post")), post)
    (request,) = requests(paused := say("Mail a."))
    with pytest.raises(TeamError):
        team.invoke(answer(paused, approve(request)), CONFIG)
    assert say("Did that work?")["team_output"]["floor"] == ["post"]
    assert mail.sent == ["a"]


def test_a_function_routes_and_a_graph_gives_the_floor_back():
    def router(task, ctx):
        ctx.use("pass", "hand_off", {"to": "agent"})
        return ""

    agent = Member("agent", agent=create_agent(ScriptedModel("One.", "Two.")))
    _, say = chat(router, agent)
    turns = [say("First."), say("Second.")]
    assert [(t["result"], t["team_output"]["floor"]) for t in turns] == [
        ("One.", ["router", "agent"]),
        ("Two.", ["router", "agent"]),
    ]
    with pytest.raises(ConfigurationError, match="cannot be lent"):
        chat(agent, router)[1]("Hello.")


class Ticket(BaseModel):
    number: int


@after_agent
def look(state, runtime):
    return None


@pytest.mark.parametrize("options", [{"output": Ticket}, {"middleware": [look]}])
def test_a_member_with_a_typed_answer_or_middleware_can_pass(options):
    assert chat(says("desk", to("b"), **options), says("b", "Here."))[1]("Hi.")["result"] == "Here."
