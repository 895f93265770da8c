"""A member's context past its working size. Every model here is scripted."""

import itertools
import re

import pytest
from langchain.agents.middleware import PIIMiddleware
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, SystemMessage
from langgraph.checkpoint.memory import InMemorySaver

from tests.conversations.chats import Chat, forget_cache, said
from tests.teams.kit import CONFIG, TASK, team_of
from victor import Limits, Member, Reflection, TeamError, answer, approve, reject, requests
from victor.testing import ScriptedModel, call

IMAGE = {"type": "image", "base64": "AAAA", "mime_type": "image/png"}
STUB = re.compile(r"\[Cleared .*?ref='(\w+)'")
WORDY = "I go on. " * 100


def page(number, size=1000):
    return f"Page {number} begins. {'x' * size} Code {number}-{number * 7} ends it."


def fetch(number: int) -> str:
    """Fetch a page."""
    return page(number)


def is_summary_request(messages):
    return "write a summary" in messages[-1].text


class Reader:
    """Fetches `pages` pages for each task, saying `remark`, and then takes the `last` steps."""

    def __init__(self, pages, *last, remark="", summary="So far, so good."):
        self._numbers = itertools.count(1)
        self._steps = itertools.cycle([*[self._fetch] * pages, *(last or ["Done."])])
        self._remark = remark
        self._summary = summary
        self.model = ScriptedModel.always(self._reply)

    def _reply(self, messages):
        step = self._summary if is_summary_request(messages) else next(self._steps)
        return step(messages) if callable(step) else step

    def _fetch(self, _):
        number = next(self._numbers)
        made = {"name": "fetch", "args": {"number": number}, "id": f"call{number}"}
        return AIMessage(self._remark, tool_calls=[made])

    def member(self, **options):
        return Member("m", model=self.model, **{"tools": [fetch], "working_tokens": 2000} | options)

    @property
    def summaries(self):
        return sum(is_summary_request(request.messages) for request in self.model.calls)

    @property
    def breaks(self):
        """How many requests did not extend the one before."""
        pairs = itertools.pairwise(request.messages for request in self.model.calls)
        return sum(wire(later[: len(earlier)]) != wire(earlier) for earlier, later in pairs)


def wire(messages):
    return [(m.type, m.content, getattr(m, "tool_calls", None)) for m in messages]


def echo(messages):
    return messages[-1].text


def open_first_stub(messages):
    return call("read_more", ref=STUB.search("".join(m.text for m in messages))[1])


def run(member, **options):
    """The run's output, and what watchers were told of its compactions."""
    app = team_of(member, **options).graph(InMemorySaver())
    *parts, (_, state) = app.stream(TASK, CONFIG, stream_mode=["custom", "values"])
    events = [part for mode, part in parts if mode == "custom" and part.kind == "compaction"]
    return state, [event.data["text"] for event in events]


@pytest.fixture(params=[[], [PIIMiddleware("email")]], ids=["plain", "middleware"])
def middleware(request):
    return request.param


def test_old_results_are_cleared_in_batches_and_can_be_read_again(middleware):
    reader = Reader(14, open_first_stub, echo)
    state, told = run(reader.member(middleware=middleware))
    assert state["result"] == page(1)
    assert (reader.summaries, reader.breaks) == (0, len(told))
    assert 1 <= len(told) <= 3
    assert told[0].startswith("cleared")
    assert max(len(said(request)) for request in reader.model.calls) < 2000 * 5
    assert all(sorted(request.tools) == ["fetch", "read_more"] for request in reader.model.calls)


def test_a_summary_is_a_counted_call_and_what_it_replaced_can_be_searched(middleware):
    search = call("read_more", ref="transcript", search="code 2-")
    reader = Reader(14, search, echo, remark=WORDY)
    state, told = run(reader.member(middleware=middleware))
    assert "Code 2-14 ends it" in state["result"]
    assert reader.summaries == sum(text.startswith("summarised") for text in told) > 1
    assert state["team_output"]["usage"]["model_calls"] == len(reader.model.calls)
    task, summary, *_ = reader.model.calls[-1].messages
    assert (task.text, summary.text.count("So far, so good.")) == (TASK["task"], 1)
    assert "Page 2 begins" not in said(reader.model.calls[-2])


def test_a_summary_is_subject_to_the_limits():
    reader = Reader(30, remark=WORDY)
    with pytest.raises(TeamError, match="max_model_calls"):
        run(reader.member(), limits=Limits(max_model_calls=12))
    assert (len(reader.model.calls), reader.summaries > 0) == (12, True)


@pytest.mark.parametrize("instead", [call("fetch", number=0), "", ContextOverflowError("Long.")])
def test_without_a_summary_the_steps_are_set_aside_and_everyone_is_told(instead):
    reader = Reader(8, call("read_more", ref="transcript"), echo, remark=WORDY, summary=instead)
    state, told = run(reader.member())
    assert page(1) in state["result"]
    assert "Page 0" not in state["result"]
    assert any("no summary" in text for text in told)
    assert "ref='transcript'" in reader.model.calls[-1].messages[1].text


def test_a_search_reaches_the_part_of_a_cleared_result_that_was_cut():
    def fetch(number: int) -> str:
        return page(number, 30_000)

    def search(messages):
        return call("read_more", **open_first_stub(messages).args, search="CODE")

    state, _ = run(Reader(3, search, echo).member(tools=[fetch]))
    assert re.fullmatch(r"\[start=29\d+\]\nx+ Code 1-7 ends it.", state["result"])


def test_the_task_with_its_image_and_the_system_message_stay():
    def fetch(number: int) -> str:
        return page(number, 17_000)

    reader = Reader(30, remark=WORDY * 10)
    chat = Chat(reader.member(tools=[fetch], working_tokens=None))
    chat.say(SystemMessage("In French."), HumanMessage([{"type": "text", "text": "See."}, IMAGE]))
    assert reader.summaries
    for request in reader.model.calls:
        assert [m.content for m in request.messages[:3]] == ["In French.", [IMAGE], "See."]


@pytest.mark.parametrize("remark", ["", WORDY], ids=["cleared", "summarised"])
def test_what_a_person_said_stays_and_a_resume_sends_the_same(middleware, remark):
    reason = "Never fetch that one. " * 20
    whole, resumed = Reader(16, remark=remark), Reader(16, remark=remark)

    def decide(request):
        return reject(request, reason) if request["args"]["number"] == 1 else approve(request)

    options = {"policy": {"fetch": "ask"}, "middleware": middleware}
    team_of(whole.member(**options), approver=decide).invoke(TASK)
    team = team_of(resumed.member(**options), checkpointer=InMemorySaver())
    output = team.invoke(TASK, CONFIG)
    while asked := requests(output):
        output = team.invoke(answer(output, *map(decide, asked)), CONFIG)
    sent = [[wire(request.messages) for request in each.model.calls] for each in (whole, resumed)]
    assert sent[0] == sent[1]
    assert whole.breaks
    assert all(reason in said(request) for request in whole.model.calls[1:])


@pytest.mark.parametrize(("tokens", "is_cleared"), [(1, False), (3, True)])
def test_the_context_is_sized_from_the_usage_that_is_reported(tokens, is_cleared):
    def reply(messages):
        used = tokens * sum(len(m.text) for m in messages) // 4
        usage = {"input_tokens": used, "output_tokens": 1, "total_tokens": used + 1}
        made = {"name": "fetch", "args": {"number": len(messages)}, "id": f"c{len(messages)}"}
        calls = [made] if len(messages) < 12 else []
        return AIMessage("Done.", tool_calls=calls, usage_metadata=usage)

    _, told = run(
        Member("m", model=ScriptedModel.always(reply), tools=[fetch], working_tokens=3000)
    )
    assert bool(told) is is_cleared


def test_a_task_beyond_the_working_size_is_not_compacted_on_every_turn():
    reader = Reader(12)
    team_of(reader.member(working_tokens=4000)).invoke({"task": "Long. " * 10_000})
    assert reader.breaks <= 2


def test_an_overflow_is_answered_with_a_compaction():
    def overflow(_):
        raise ContextOverflowError("Too long.")

    reader = Reader(8, overflow, "Done.")
    state, told = run(reader.member(working_tokens=None))
    assert (state["result"], len(told)) == ("Done.", 1)
    assert len(said(reader.model.calls[-1])) < len(said(reader.model.calls[-2])) / 2


def test_an_overflow_that_nothing_mends_fails_the_member():
    model = ScriptedModel.by_turn(call("fetch", number=1), ContextOverflowError("Too long."))
    with pytest.raises(TeamError, match="Too long"):
        run(Member("m", model=model, tools=[fetch]))


@pytest.mark.parametrize("remark", ["", WORDY], ids=["cleared", "summarised"])
def test_a_later_turn_extends_what_compactions_have_left(middleware, remark):
    reader = Reader(3, remark=remark)
    chat, compactions = Chat(reader.member(middleware=middleware)), 0
    for number in range(6):
        forget_cache()
        input = {"messages": [("user", f"Question {number}")]}
        events = chat.app.stream(input, chat.config, stream_mode="custom")
        compactions += sum(event.kind == "compaction" for event in events)
    assert 0 < reader.breaks == compactions < 9
    assert all(f"Question {number}" in said(reader.model.calls[-1]) for number in range(6))


def test_a_turn_that_was_summarised_long_ago_can_still_be_searched():
    reader = Reader(2, call("read_more", ref="transcript", search="Code 1-7"), echo, remark=WORDY)
    chat = Chat(reader.member())
    for number in range(6):
        forget_cache()
        state = chat.say(f"Question {number}")
    assert reader.summaries > 1
    assert "x Code 1-7 ends it" in state["messages"][-1].text


def test_a_summary_goes_when_a_turn_that_it_covers_is_forgotten(middleware):
    def summary(messages):
        return "The word is zebra." if "zebra" in "".join(m.text for m in messages) else "Nothing."

    reader = Reader(3, remark=WORDY, summary=summary)
    chat = Chat(reader.member(middleware=middleware))
    for text in ("Remember zebra.", "Two", "Three", "Four"):
        state = chat.say(text)
    assert "The word is zebra." in said(reader.model.calls[-1])
    chat.app.update_state(chat.config, {"messages": [RemoveMessage(state["messages"][0].id)]})
    before = len(reader.model.calls)
    chat.say("Five")
    assert not any("zebra" in said(request) for request in reader.model.calls[before:])


def test_a_member_that_carries_on_between_assignments_keeps_its_first_task():
    writer = Reader(2, remark=WORDY)
    verdicts = iter([{"accepted": False, "feedback": "More."}] * 4 + [{"accepted": True}])
    critic = Member("critic", agent=lambda task: next(verdicts))
    team_of(writer.member(), critic, formation=Reflection(max_drafts=5)).invoke(TASK)
    assert writer.summaries
    assert {request.messages[1].text for request in writer.model.calls} == {TASK["task"]}
    assert "More." in said(writer.model.calls[-1])


def test_what_middleware_has_redacted_cannot_be_read_again():
    def fetch(number: int) -> str:
        return f"ann{number}@example.com {page(number)}"

    reader = Reader(12, open_first_stub, call("read_more", ref="transcript"), echo)
    hiding = [PIIMiddleware("email", apply_to_tool_results=True)]
    state, _ = run(reader.member(tools=[fetch], middleware=hiding))
    assert "Page 1 begins" in state["result"]
    assert not any("@example" in said(request) for request in reader.model.calls)
