"""Memory across follow-ups, forks, copies, stores and formats. Every model here is scripted."""

import asyncio
import os
import shutil
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.postgres import PostgresSaver

from tests.conversations.chats import Chat, forget_cache, said, stored_bytes
from tests.runs.driving import drive
from victor import (
    Member,
    SqliteCheckpointer,
    TeamError,
    UnifiedTeamCoordinator,
    answer,
    approve,
    requests,
)
from victor.runs import Job, Runs
from victor.testing import ScriptedModel, call

KINDS = ["model", "graph"]


def look_up(order: str) -> str:
    """Find an order."""
    return f"<{order}>"


def look_up_and_list(messages):
    """Looks up each task, and answers with the start of every result that it can see."""
    if messages[-1].type == "human":
        return call("look_up", order=messages[-1].text[:20])
    return "".join(message.text for message in messages if message.type == "tool")[-100:]


def clerk(kind, model=None, **options):
    model = model or ScriptedModel.always(look_up_and_list)
    if kind == "graph":
        return Member("clerk", agent=create_agent(model, [look_up]), **options)
    return Member("clerk", model=model, tools=[look_up], **options)


model = UnifiedTeamCoordinator("pipeline", [clerk("model")])
graph = UnifiedTeamCoordinator("pipeline", [clerk("graph")])


@pytest.fixture
def store(tmp_path):
    with SqliteCheckpointer(tmp_path / "chat.db") as saver:
        yield saver


@pytest.mark.parametrize("kind", KINDS)
async def test_follow_ups_and_their_forks_remember_their_own_line(store, kind):
    runs, first = Runs.on(store), Job.new(f"{__file__}:{kind}", "a")
    await drive(runs, first)
    second = await runs.follow_up(first, "b")
    assert (await drive(runs, second)).text == "<a><b>"
    assert (await drive(runs, await runs.follow_up(first, "c"))).text == "<a><c>"
    third = await runs.follow_up(second, "d")
    assert (await drive(runs, third)).text == "<a><b><d>"
    fork = await runs.fork(third, 0)
    forget_cache()
    assert (await drive(runs, fork)).text == "<a><b><d>"
    assert (await drive(runs, await runs.follow_up(fork, "e"))).text == "<a><b><d><e>"


async def test_a_follow_up_stores_no_earlier_turn_again(store, tmp_path):
    runs, job = Runs.on(store), Job.new(f"{__file__}:model", os.urandom(50_000).hex())
    await drive(runs, job)
    await drive(runs, job := await runs.follow_up(job, "b"))
    before = stored_bytes(tmp_path / "chat.db", "%")
    await drive(runs, await runs.follow_up(job, "c"))
    assert stored_bytes(tmp_path / "chat.db", "%") - before < 20_000


@pytest.mark.parametrize("kind", KINDS)
def test_the_stock_postgres_saver_serves_memory(fresh_postgres_url, kind):
    with PostgresSaver.from_conn_string(fresh_postgres_url) as saver:
        saver.setup()
        chat = Chat(clerk(kind), saver=saver)
        for text in "abc":
            forget_cache()
            output = chat.say(text)
    assert output["messages"][-1].text == "<a><b><c>"


@pytest.mark.parametrize("kind", KINDS)
def test_a_copied_thread_goes_on_and_remembers_the_copied_run_once(store, kind):
    scripted = ScriptedModel.always(look_up_and_list)
    policy = {"look_up": lambda args: "ask" if args["order"] == "b" else "allow"}
    chat = Chat(clerk(kind, scripted, policy=policy), saver=store)
    chat.say("a")
    chat.say("b")
    store.copy_thread("chat", "copy")
    store.delete_thread("chat")
    forget_cache()
    chat.config = {"configurable": {"thread_id": "copy"}}
    paused = chat.app.invoke(None, chat.config)
    chat.app.invoke(answer(paused, approve(*requests(paused))), chat.config)
    assert len(scripted.calls) == 4
    assert chat.say("c")["messages"][-1].text == "<a><b><c>"


@pytest.mark.parametrize(("kind", "heard"), [("model", "<a><b><c>"), ("graph", "<b><c>")])
def test_a_chat_that_format_1_stored_goes_on(tmp_path, kind, heard):
    """The store holds, for each kind, the turn "a" and then the turn "b", which waits."""
    path = shutil.copy(Path(__file__).with_name("format-1-chats.sqlite"), tmp_path)
    scripted = ScriptedModel.always(look_up_and_list)
    policy = {"look_up": lambda args: "ask" if args["order"] == "b" else "allow"}
    with SqliteCheckpointer(path) as saver:
        chat = Chat(clerk(kind, scripted, policy=policy), saver=saver)
        chat.config = {"configurable": {"thread_id": kind}}
        paused = chat.app.invoke(None, chat.config)
        chat.app.invoke(answer(paused, approve(*requests(paused))), chat.config)
        assert len(scripted.calls) == 1
        assert chat.say("c")["messages"][-1].text == heard
    assert said(scripted.calls[-1]).startswith("a\n")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("abandons", [False, True], ids=["retried", "abandoned"])
async def test_a_message_sent_again_remembers_its_first_try_once(store, kind, abandons):
    scripted = ScriptedModel(call("look_up", order="a"), ValueError("Down."), "Found.", "Welcome.")
    chat, runs = Chat(clerk(kind, scripted), saver=store), Runs.on(store)
    with pytest.raises(TeamError):
        await asyncio.to_thread(chat.say, "Find it.")
    if abandons:
        await runs.abandon(await runs.find())
    await asyncio.to_thread(chat.say, "Find it.")
    forget_cache()
    await asyncio.to_thread(chat.say, "Thanks.")
    assert [said(request).count("<a>") for request in scripted.calls] == [0, 1, 1, 1]
    assert said(scripted.calls[3]).startswith(said(scripted.calls[2]))


async def test_an_abandoned_job_can_be_followed_up(store):
    runs, job = Runs.on(store), Job.new(f"{__file__}:model", "a")
    await drive(runs, job.changed(limits={"max_model_calls": 1}))
    await runs.abandon(job)
    follow_up = (await runs.follow_up(job, "b")).changed(limits={"max_model_calls": 9})
    assert (await drive(runs, follow_up)).text == "<a><b>"
