"""What a model member remembers from turn to turn. Every model here is scripted."""

import base64
import json
import random
import re
from typing import TypedDict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, SystemMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Send

from tests.conversations.chats import Chat, forget_cache, said, stored_bytes
from tests.support.loopback import PROVIDERS, HttpError, Loopback, Reply
from victor import (
    Limits,
    Member,
    Portfolio,
    Reflection,
    SqliteCheckpointer,
    TeamError,
    TeamState,
    UnifiedTeamCoordinator,
    answer,
    approve,
    requests,
)
from victor.journal.pages import SaverPages
from victor.journal.records import Replied
from victor.memory.quotes import Quotes
from victor.runtime.signals import OutcomeUnknown
from victor.testing import ScriptedModel, call

THINKING = {"type": "enabled", "budget_tokens": 1024}


def look_up(order: int) -> str:
    """Find an order."""
    return f"Order {order} is in Oslo."


def refund(order: int) -> str:
    """Pay an order back."""
    return f"Refunded {order}."


def clerk(*steps, **options):
    model = ScriptedModel(*steps)
    return Member("clerk", model=model, tools=[look_up, refund], **options), model


def extends(later, earlier):
    return later.messages[: len(earlier.messages)] == earlier.messages


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_refund_before_an_outage_is_remembered_through_a_real_client(provider):
    thought = Reply(thinking="The tool does this.", calls=[call("refund", order=7)])
    options = {"thinking": THINKING} if provider == "anthropic" else {}
    with Loopback(thought, HttpError(400), "It did.", "You are welcome.") as server:
        model = server.model(provider, **options)
        chat = Chat(Member("clerk", model=model, tools=[refund], instructions="Be brief."))
        with pytest.raises(TeamError):
            chat.say(SystemMessage("Answer in English."), "Refund order 7.")
        chat.say("Did that work?")
        chat.say("Thanks!")
    server.assert_done()
    _, failed, asked, thanked = server.requests
    assert "Refunded 7." in str(asked.messages)
    assert thanked.messages[: len(asked.messages)] == asked.messages
    assert asked.messages[: len(failed.messages) - 1] == failed.messages[:-1]
    system = thanked.body.get("system") or thanked.messages[0]["content"]
    assert system == "Be brief.\n\nAnswer in English."


@pytest.mark.parametrize("provider", PROVIDERS)
def test_calls_that_waited_or_were_left_unknown_get_a_result(provider):
    def wire(amount: int) -> str:
        """Send money."""
        raise OutcomeUnknown("The line went dead.")

    calls = [call("look_up", order=1), call("refund", order=1), call("wire", amount=5)]
    with Loopback(calls, "Nothing more.") as server:
        tools, policy = [look_up, refund, wire], {"refund": "ask"}
        chat = Chat(Member("clerk", model=server.model(provider), tools=tools, policy=policy))
        assert len(requests(chat.say("Settle order 1."))) == 2
        assert chat.say("Leave it.")["messages"][-1].text == "Nothing more."
    server.assert_done()
    heard = str(server.requests[-1].messages)
    assert re.search("is in Oslo.*approval and did not run.*may have taken effect", heard)


@pytest.mark.parametrize("formation", ["pipeline", "sequential", "parallel", "consensus"])
@pytest.mark.parametrize("nested", [False, True], ids=["flat", "nested"])
def test_each_member_carries_on_its_own_transcript_and_no_other(formation, nested):
    def step(order):
        return lambda m: "Done." if m[-1].type == "tool" else call("look_up", order=order)

    models = {order: ScriptedModel.always(step(order)) for order in (1, 2)}
    members = [Member(f"m{n}", model=model, tools=[look_up]) for n, model in models.items()]
    inner = UnifiedTeamCoordinator(formation, members, name="inner")
    chat = Chat(inner) if nested else Chat(*members, formation=formation)
    for text in ("One", "Two", "Three"):
        chat.say(text)
        forget_cache()
    for order, model in models.items():
        assert all(map(extends, model.calls[1:], model.calls))
        results = [m.text for m in model.calls[-1].messages if m.type == "tool"]
        assert results == [look_up(order)] * 3


def test_a_supervisor_and_its_staff_remember_and_a_long_result_is_stored_once(tmp_path):
    report = base64.b64encode(random.Random(1).randbytes(12_000)).decode() + '\n"End"'
    orders = {"assignments": [{"member_id": "clerk", "task": "Find order 4."}]}
    boss = ScriptedModel(call("delegate", **orders), "Oslo.", call("delegate", **orders), "Same.")
    member, model = clerk(call("look_up", order=4), report, "As before.")
    with SqliteCheckpointer(tmp_path / "chat.db") as saver:
        chat = Chat(Member("boss", model=boss), member, formation="hierarchical", saver=saver)
        chat.say("Where is my parcel?")
        forget_cache()
        chat.say("And now?")
    assert extends(boss.calls[2], boss.calls[1])
    assert extends(model.calls[2], model.calls[1])
    assert "Where is my parcel?" in said(model.calls[2])
    assert stored_bytes(tmp_path / "chat.db", "victor.run.%") < 12_000 * 1.5


def test_drafts_and_typed_verdicts_carry_on():
    writer = ScriptedModel("Long", "Short", "Again")
    verdicts = [call("Verdict", accepted=ok, feedback="Cut.") for ok in (False, True, True)]
    critic = ScriptedModel(call("Verdict", accepted="maybe"), *verdicts)
    members = Member("writer", model=writer), Member("critic", model=critic)
    chat = Chat(*members, formation=Reflection())
    chat.say("Write.")
    chat.say("Another.")
    assert extends(writer.calls[2], writer.calls[1])
    assert extends(critic.calls[3], critic.calls[1])
    assert [m.text for m in critic.calls[3].messages if m.type == "tool"][1:] == ["Taken."] * 2


@pytest.fixture
def two_orders():
    steps = call("look_up", order=1), "One.", call("look_up", order=2), "Two.", "Three."
    member, model = clerk(*steps)
    chat = Chat(member)
    chat.say("First?")
    return chat, model, chat.say("Second?")["messages"]


@pytest.mark.parametrize(
    "change",
    [
        lambda asked, answered: [RemoveMessage(asked.id), RemoveMessage(answered.id)],
        lambda asked, answered: [RemoveMessage(asked.id)],
        lambda asked, answered: [RemoveMessage(answered.id)],
        lambda asked, answered: [HumanMessage("Edited?", id=asked.id)],
        lambda asked, answered: [AIMessage("Edited.", id=answered.id)],
    ],
    ids=["turn", "task", "answer", "edited task", "edited answer"],
)
@pytest.mark.parametrize("order", [1, 2])
def test_what_is_removed_or_edited_is_forgotten(two_orders, change, order):
    chat, model, messages = two_orders
    chat.app.update_state(chat.config, {"messages": change(*messages[2 * order - 2 :][:2])})
    kept = [message.text for message in chat.say("Third?")["messages"][:-1]]
    heard = model.calls[-1].messages
    assert [m.text for m in heard if m.type == "tool"] == [look_up(3 - order)]
    assert re.search(".*".join(map(re.escape, kept)), said(model.calls[-1]), re.DOTALL)


def test_what_is_rewound_is_forgotten(two_orders):
    chat, model, _ = two_orders
    history = chat.app.get_state_history(chat.config)
    after_one = next(s for s in history if len(s.values["messages"]) == 2 and not s.next)
    chat.app.invoke({"messages": [HumanMessage("Second?")]}, after_one.config)
    assert [m.text for m in model.calls[-1].messages if m.type == "tool"] == [look_up(1)]


def test_a_plain_list_without_ids_tells_equal_words_apart():
    class Plain(TypedDict):
        messages: list

    steps = call("refund", order=1), "Paid.", call("refund", order=2), ValueError("Down."), "Both."
    member, model = clerk(*steps)
    chat = Chat(member, state=Plain)
    messages = [*chat.say("yes")["messages"], HumanMessage("yes")]
    with pytest.raises(TeamError):
        chat.say(*messages)
    chat.say(*messages, "And?")
    assert extends(model.calls[-1], model.calls[-2])
    assert [m.text for m in model.calls[-1].messages if m.type == "tool"] == [refund(1), refund(2)]


def test_a_plain_task_starts_fresh():
    member, model = clerk(call("look_up", order=1), "One.", "Two.")
    team = UnifiedTeamCoordinator("pipeline", [member], checkpointer=InMemorySaver())
    for task in ("First?", "Second?"):
        team.invoke({"task": task}, {"configurable": {"thread_id": "t"}})
    assert said(model.calls[-1]) == "Second?"


def test_a_team_at_two_nodes_or_under_send_keeps_its_work_apart():
    model = ScriptedModel.always(
        lambda m: "Done." if m[-1].type == "tool" else call("look_up", order=1)
    )
    team = UnifiedTeamCoordinator("pipeline", [Member("clerk", model=model, tools=[look_up])])
    builder = StateGraph(MessagesState).add_node("a", team).add_node("b", team).add_edge("a", "b")
    builder.add_conditional_edges(START, lambda state: [Send("a", state), Send("a", state)])
    app = builder.compile(checkpointer=InMemorySaver())
    app.invoke({"messages": [("user", "Go.")]}, {"configurable": {"thread_id": "t"}})
    counts = [sum(m.type == "tool" for m in request.messages) for request in model.calls]
    assert sorted(counts) == [0, 0, 0, 1, 1, 1]


def test_a_resumed_run_remembers_the_same():
    steps = call("look_up", order=1), "One.", call("refund", order=1), "Paid."
    member, model = clerk(*steps, policy={"refund": "ask"})
    chat = Chat(member)
    chat.say("Where?")
    paused = chat.say("Refund it.")
    forget_cache()
    chat.app.invoke(answer(paused, approve(*requests(paused))), chat.config)
    assert all(map(extends, model.calls[1:], model.calls))


def test_a_cut_result_can_be_read_on_in_a_later_turn():
    def manual() -> str:
        """The manual."""
        return "word " * 5000 + "The end."

    def read_on(messages):
        ref = re.search(r"ref='(\w+)'", "".join(m.text for m in messages))[1]
        return call("read_more", ref=ref, start=25_000)

    model = ScriptedModel(call("manual"), "Begun.", read_on, lambda messages: messages[-1].text)
    chat = Chat(Member("reader", model=model, tools=[manual]))
    chat.say("Read.")
    assert chat.say("How does it end?")["messages"][-1].text == "The end."
    assert model.calls[2].tools == model.calls[1].tools


def test_a_full_context_bounds_the_reading_and_most_requests_still_extend(monkeypatch):
    def reply(messages):
        is_question = messages[-1].text.startswith("Question") or "process" in messages[-1].text
        return call("look_up", order=1) if is_question else "Ok."

    model = ScriptedModel.always(reply)
    chat = Chat(Member("clerk", model=model, tools=[look_up], context_tokens=1500))
    for number in range(50):
        chat.say(f"Question {number}")
    assert 1 < len(model.calls) - 1 - sum(map(extends, model.calls[1:], model.calls)) < 15
    assert all(f"Question {number}" in said(model.calls[-1]) for number in range(50))

    journals, read = set(), SaverPages.read

    async def counted(self, page, after=""):
        journals.update([page] * page.startswith("victor.run."))
        return await read(self, page, after)

    monkeypatch.setattr(SaverPages, "read", counted)
    chat.say("In the same process")
    assert len(journals) <= 3
    forget_cache()
    chat.say("In a new process")
    assert 1 < len(journals) < 20


def test_a_question_sent_again_with_its_system_message_is_remembered_once():
    member, model = clerk(call("look_up", order=1), OSError("No route."), "In Oslo.", "Bye.")
    chat = Chat(member)
    asked = {"messages": [("system", "Be brief."), ("user", "Where is order 1?")]}
    with pytest.raises(TeamError):
        chat.app.invoke(asked, chat.config)
    chat.app.invoke(asked, chat.config)
    chat.say("Thanks.")
    resumed, later = ([m.text for m in made.messages] for made in model.calls[-2:])
    assert later == [*resumed, "In Oslo.", "Thanks."]


def test_an_attachment_is_stored_in_no_journal(tmp_path):
    data = base64.b64encode(random.Random(2).randbytes(60_000)).decode()
    image = {"type": "image", "base64": data, "mime_type": "image/png"}
    models = [ScriptedModel.always("Seen."), ScriptedModel.always("Seen too.")]
    with SqliteCheckpointer(tmp_path / "chat.db") as saver:
        members = [Member(f"m{n}", model=model) for n, model in enumerate(models)]
        chat = Chat(*members, formation="parallel", saver=saver)
        chat.say(HumanMessage([{"type": "text", "text": "Look."}, image]))
        chat.say("Again.")
    assert all(model.calls[1].messages[1].content == [image] for model in models)
    assert stored_bytes(tmp_path / "chat.db", "victor.%") < 10_000


def test_a_limit_that_stopped_a_run_leaves_a_call_that_did_not_run():
    member, model = clerk([call("look_up", order=1), call("refund", order=1)], "Not yet.")
    chat = Chat(member, limits=Limits(max_tool_calls=1), on_failure="return", state=TeamState)
    chat.say("Refund order 1.")
    chat.say("Done?")
    results = [m.text for m in model.calls[-1].messages if m.type == "tool"]
    assert results == [look_up(1), "This call did not run."]


def test_a_portfolios_teams_and_verifier_remember():
    turn = [
        call("declare_work", expected_version=2, question="What is cached?", method="Read it."),
        call("share_finding", intent="w1", claim="The key lacks the locale.", answers=True),
        "Done.",
    ]
    code, tester = ScriptedModel(*turn, *turn), ScriptedModel.always({"accepted": True})
    members = Member("code", model=code), Member("tester", model=tester)
    chat = Chat(*members, formation=Portfolio(acceptance="Names it.", verifier="tester"))
    chat.say("Why English prices?")
    chat.say("And the dates?")
    for model in (code, tester):
        assert all(map(extends, model.calls[1:], model.calls))
        assert "And the dates?" in said(model.calls[-1])


def test_a_model_without_tools_is_told_of_its_earlier_calls_as_text():
    member, _ = clerk(call("look_up", order=1), "One.")
    saver, model = InMemorySaver(), ScriptedModel("Two.")
    Chat(member, saver=saver).say("First?")
    Chat(Member("clerk", model=model), saver=saver).say("Second?")
    assert look_up(1) in said(model.calls[0])
    assert not any(m.type == "tool" or getattr(m, "tool_calls", 0) for m in model.calls[0].messages)


@given(st.lists(st.text(alphabet='ab"\n\\é', max_size=200), max_size=4), st.data())
@settings(max_examples=60, derandomize=True, deadline=None)
def test_a_packed_text_reads_back_the_same(texts, data):
    records = [Replied(step=number, content=text) for number, text in enumerate(texts)]
    parts = [*texts, *map(json.dumps, texts), *(text[3:150] for text in texts), "\n", "x"]
    text = "".join(data.draw(st.lists(st.sampled_from(parts), max_size=6)))
    assert Quotes(records).unpack(Quotes(records).pack(text)) == text
