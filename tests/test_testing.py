"""The scripted model that users test their teams with."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage
from pydantic import BaseModel

from victor.testing import ScriptedModel, ScriptError, call


class Verdict(BaseModel):
    accepted: bool


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@pytest.fixture(params=["invoke", "ainvoke", "stream", "astream"])
def ask(request):
    """One whole reply, by each way of calling a model."""

    async def astream(model, prompt):
        return [chunk async for chunk in model.astream(prompt)]

    def ask(model, prompt="Go"):
        match request.param:
            case "invoke":
                return model.invoke(prompt)
            case "ainvoke":
                return asyncio.run(model.ainvoke(prompt))
            case "stream":
                first, *rest = model.stream(prompt)
            case "astream":
                first, *rest = asyncio.run(astream(model, prompt))
        return sum(rest, first)

    return ask


def test_each_kind_of_text_step(ask):
    async def later(messages):
        return lambda _: f"{len(messages)} message"

    model = ScriptedModel(
        " Two  words\n",
        "",
        AIMessage("As is"),
        {"city": "Zürich"},
        Verdict(accepted=True),
        lambda messages: messages[-1].text,
        later,
    )
    texts = [ask(model).text for _ in range(7)]
    assert texts == [
        " Two  words\n",
        "",
        "As is",
        '{"city": "Zürich"}',
        '{"accepted":true}',
        "Go",
        "1 message",
    ]
    model.assert_done()


def test_tool_calls_have_their_arguments_and_ids_of_their_own(ask):
    model = ScriptedModel.always([call("run", tool="saw"), call("stop")])
    made = ask(model).tool_calls + ask(model).tool_calls
    assert [(c["name"], c["args"]) for c in made] == [("run", {"tool": "saw"}), ("stop", {})] * 2
    assert len({c["id"] for c in made}) == 4


def test_a_message_keeps_its_thinking_metadata_and_broken_calls(ask):
    thinking = {"type": "thinking", "thinking": "Let me see.", "signature": "c2ln"}
    usage = {"input_tokens": 7, "output_tokens": 2, "total_tokens": 9}
    step = AIMessage(
        [thinking, {"type": "text", "text": "Here it is."}],
        invalid_tool_calls=[{"name": "add", "args": "a=1", "id": "1", "error": None}],
        response_metadata={"stop_reason": "max_tokens"},
        usage_metadata=usage,
    )
    reply = ask(ScriptedModel(step))
    assert (reply.content[0], len(reply.content), reply.text) == (thinking, 2, "Here it is.")
    assert [(c["name"], c["args"]) for c in reply.invalid_tool_calls] == [("add", "a=1")]
    assert (reply.response_metadata["stop_reason"], reply.usage_metadata) == ("max_tokens", usage)
    assert reply.id != step.id


def test_usage_follows_the_length_of_the_text(ask):
    usage = ask(ScriptedModel("12345678"), "x" * 40).usage_metadata
    assert usage == {"input_tokens": 11, "output_tokens": 3, "total_tokens": 14}


def test_usage_counts_the_tools_schemas():
    def sent(description):
        tool = {"name": "look", "description": description, "parameters": {}}
        reply = ScriptedModel("Hi.").bind_tools([tool]).invoke("Hello.")
        return reply.usage_metadata["input_tokens"]

    assert sent("x" * 404) - sent("x" * 4) == 100


def test_an_exception_is_raised_and_uses_its_step(ask):
    model = ScriptedModel(TimeoutError("slow"), "Fine")
    with pytest.raises(TimeoutError, match="slow"):
        ask(model)
    assert (ask(model).text, len(model.calls)) == ("Fine", 2)


def test_an_extra_call_fails_even_when_its_error_is_caught(ask):
    model = ScriptedModel("Only")
    ask(model)
    with pytest.raises(ScriptError, match=r"step 2.*has 1.*'Again'"):
        ask(model, "Again")
    with pytest.raises(ScriptError, match="past the end"):
        model.assert_done()


def test_unused_steps_are_named():
    model = ScriptedModel("One", "Two")
    model.invoke("Go")
    with pytest.raises(ScriptError, match="steps:\nstep 2: 'Two'"):
        model.assert_done()


@pytest.mark.parametrize("step", [None, 3, [], ["text"], HumanMessage("Hi"), TimeoutError])
def test_a_value_that_is_no_step_is_refused(step):
    with pytest.raises(TypeError, match=r"step|AIMessage"):
        ScriptedModel(step)
    with pytest.raises(TypeError, match=r"step|AIMessage"):
        ScriptedModel(lambda _: step).invoke("Go")


def test_by_turn_needs_no_memory():
    model = ScriptedModel.by_turn("First", "Second")
    assert model.invoke(["Go", AIMessage("First"), "More"]).text == "Second"
    assert [model.invoke("Go").text for _ in range(2)] == ["First", "First"]
    model.assert_done()


def test_it_drives_an_agent_and_records_the_requests():
    model = ScriptedModel(call("add", a=1, b=2), lambda messages: f"It is {messages[-1].text}.")
    state = create_agent(model, [add]).invoke({"messages": ["Add them."]})
    assert state["messages"][-1].text == "It is 3."
    assert [(len(r.messages), r.tools) for r in model.calls] == [(1, ["add"]), (3, ["add"])]


async def test_text_streams_word_by_word_with_a_delay_before_each(monkeypatch):
    seen = []

    async def sleep(seconds):
        seen.append(seconds)

    monkeypatch.setattr("victor.providers.scripted.asyncio.sleep", sleep)
    async for chunk in ScriptedModel("One two", delay=5).astream("Go"):
        seen.append(chunk.text)
    assert seen == [5, "One ", 5, "two", ""]


async def test_calls_overlap_at_a_sync_or_an_async_barrier():
    threads, tasks = threading.Barrier(2, timeout=30), asyncio.Barrier(2)

    async def meet(_):
        return str(await tasks.wait())

    for step in (lambda _: str(threads.wait()), meet):
        model = ScriptedModel.always(step)
        replies = await asyncio.gather(model.ainvoke("A"), model.ainvoke("B"))
        assert {reply.text for reply in replies} == {"0", "1"}


def test_threads_each_get_a_step_of_their_own():
    steps = [str(number) for number in range(200)]
    model = ScriptedModel(*steps)
    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(model.invoke, steps)
    assert sorted((reply.text for reply in replies), key=int) == steps
