"""What counts as an answer, and what as the same one. Models are scripted."""

import json

import pytest
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import JsonOutputParser, StrOutputParser
from langgraph.graph import START, MessagesState, StateGraph

from tests.support.loopback import HttpError, Loopback, Reply
from victor import Member, TeamError, UnifiedTeamCoordinator
from victor.formations.consensus import loosely
from victor.members.replies import message_of, record_of
from victor.testing import ScriptedModel


def weather(city: str) -> str:
    """Look up the weather."""
    return "Rain"


def result_of(*replies):
    member = Member("m", model=ScriptedModel(*replies), tools=[weather])
    return UnifiedTeamCoordinator("pipeline", [member]).invoke({"task": "Go"})["result"]


@pytest.mark.parametrize(
    "reply",
    [
        '<tool_call>{"name": "weather", "arguments": {"city": "Oslo"}}</tool_call>',
        "<tool_response>\nRain\n</tool_response>",
        'I will look.\n<tool_call>\n{"name": "weather"}\n</tool_call>',
        '{"name": "weather", "parameters": {"city": "Oslo"}}',
        "<think>It may be Oslo, or",
        "<think>Oslo.</think>\n",
    ],
)
def test_a_written_call_or_a_thought_is_asked_again(reply):
    assert result_of(reply, "Rain") == "Rain"


@pytest.mark.parametrize(
    "reply",
    [
        "Qwen wraps a call in <tool_call> and its thinking in <think> and </think>.",
        'Like this:\n```\n<tool_call>{"name": "weather"}</tool_call>\n```',
        '{"name": "sort", "parameters": ["items"]}',
        "  Indented, and kept so.\n",
    ],
)
def test_text_that_only_speaks_of_such_things_stays_as_it_is(reply):
    assert result_of(reply) == reply


@pytest.mark.parametrize(
    "metadata", [{}, {"finish_reason": None}, {"finish_reason": "stopstop"}, {"status": 200}]
)
def test_a_custom_model_need_not_say_why_it_ended(metadata):
    assert result_of(AIMessage("Rain", response_metadata=metadata)) == "Rain"


@pytest.mark.parametrize(
    "answers",
    [
        ["<think>a</think>Oslo", "<think>b</think>\n\nOslo", "Hm.\n</think>\n\nOslo"],
        ["**Oslo**", '"Oslo"', "Oslo."],
    ],
)
def test_thinking_and_emphasis_do_not_split_a_vote(answers):
    voters = [Member(f"v{n}", model=ScriptedModel(text)) for n, text in enumerate(answers)]
    done = UnifiedTeamCoordinator("consensus", voters).invoke({"task": "Go"})
    assert (done["team_output"]["rounds"], loosely(done["result"])) == (1, "oslo")


@pytest.mark.parametrize(("one", "other"), [("2*3", "23"), ("-5", "5"), ("5'", "5"), (".5", "5")])
def test_marks_that_carry_meaning_still_tell_answers_apart(one, other):
    assert loosely(one) != loosely(other)


@pytest.mark.parametrize("provider", ["anthropic"])
def test_a_paused_turn_is_sent_back_as_it_is(client):
    with Loopback(Reply("Searching.", finish="pause_turn"), "Oslo") as server:
        assert client.run(client.member(server))["result"] == "Oslo"
    server.assert_done()
    last = server.requests[1].messages[-1]
    assert (last["role"], last["content"][-1]["input"]) == ("assistant", {"query": "Oslo"})


def test_thinking_between_calls_goes_back_in_its_order():
    calls = [{"id": id, "name": "weather", "args": {"city": id}} for id in "ab"]
    blocks = []
    for made in calls:
        blocks.append({"type": "thinking", "thinking": made["id"], "signature": "signed"})
        blocks.append({"type": "tool_use", "id": made["id"], "name": "weather", "input": {}})
    message = message_of(record_of(AIMessage(blocks, tool_calls=calls), author="a"), "a")
    with Loopback("Done") as server:
        payload = server.model("anthropic")._get_request_payload(["Go", message])
    content = payload["messages"][1]["content"]
    assert [block["type"] for block in content] == ["thinking", "tool_use"] * 2
    assert json.dumps(content[1]["input"]) == '{"city": "a"}'


def test_a_parser_does_not_make_an_answer_of_half_a_sentence_or_a_thought():
    with Loopback(Reply("The capital is", end="cut_off"), "<think>Hm.</think>Oslo") as server:
        chain = server.model("openai") | StrOutputParser()
        team = UnifiedTeamCoordinator("pipeline", [Member("m", agent=chain)])
        with pytest.raises(TeamError, match="cut off"):
            team.invoke({"task": "Go"})
        assert team.invoke({"task": "Go"})["result"] == "Oslo"


@pytest.mark.parametrize(
    "rework", [JsonOutputParser(), lambda reply: f"Report:\n{reply.text.upper()}"]
)
def test_what_code_makes_of_a_reply_that_was_cut_off_is_no_answer(rework):
    whole = '{"pay": "Ann", "total": 1250}'
    with Loopback(Reply(whole[:-3], end="cut_off"), whole) as server:
        chain = server.model("openai") | rework
        team = UnifiedTeamCoordinator("pipeline", [Member("m", agent=chain)])
        with pytest.raises(TeamError, match="cut off"):
            team.invoke({"task": "Go"})
        assert "1250" in team.invoke({"task": "Go"})["result"]


@pytest.mark.parametrize(
    ("said", "result"), [("spam", "It is spam."), ("Well, I think that", "No verdict.")]
)
def test_code_may_cap_a_reply_at_one_word_or_answer_without_it(said, result):
    def verdict(reply):
        return f"It is {reply.text}." if reply.text == "spam" else "No verdict."

    with Loopback(Reply(said, end="cut_off")) as server:
        member = Member("m", agent=server.model("openai") | verdict)
        assert (
            UnifiedTeamCoordinator("pipeline", [member]).invoke({"task": "Go"})["result"] == result
        )


def test_a_node_that_copies_the_text_of_half_a_sentence_is_asked_again():
    def speak(state):
        return {"messages": [AIMessage(model.invoke(state["messages"]).text)]}

    graph = StateGraph(MessagesState).add_node(speak).add_edge(START, "speak").compile()
    with Loopback(Reply("The capital is", finish="error"), "Oslo") as server:
        model = server.model("openai")
        team = UnifiedTeamCoordinator("pipeline", [Member("m", agent=graph)])
        assert team.invoke({"task": "Go"})["result"] == "Oslo"
    server.assert_done()


def test_a_fallbacks_ending_is_judged_by_its_own_provider():
    def result_with(first, second):
        member = Member("m", model=first.with_fallbacks([second]))
        return UnifiedTeamCoordinator("pipeline", [member]).invoke({"task": "Go"})["result"]

    with Loopback(HttpError(404), Reply("The capital is", end="early"), "Oslo") as server:
        hosted = server.model("openai", streaming=True)
        assert result_with(hosted, ScriptedModel("Bergen")) == "Bergen"
        assert result_with(ScriptedModel(ValueError("Down")), hosted) == "Oslo"
