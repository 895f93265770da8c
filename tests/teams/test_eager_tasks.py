"""From Python 3.12, a Textual app runs each new task at once, up to its first wait."""

import asyncio

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from victor import Member, UnifiedTeamCoordinator, answer, approve, requests
from victor.journal.journal import Journal
from victor.journal.pages import open_pages
from victor.journal.records import Noted
from victor.testing import ScriptedModel, call


@pytest.fixture(autouse=True)
async def eager_tasks():
    loop = asyncio.get_running_loop()
    loop.set_task_factory(asyncio.eager_task_factory)
    yield
    loop.set_task_factory(None)


async def test_records_with_no_wait_between_them_share_a_commit():
    journal = Journal(open_pages(InMemorySaver(), "thread"), "run")
    async with journal.entered():
        journal.append(Noted(key="", step="charge", value=1))
        journal.append(Noted(key="", step="entry", value=2))

    assert [len(commit.records) for commit in journal.commits] == [2]


async def test_a_team_pauses_and_resumes_on_a_saver_that_never_waits():
    async def send() -> str:
        """Send the notice."""
        return "Sent."

    model = ScriptedModel(call("send"), lambda messages: messages[-1].text)
    sender = Member("sender", model=model, tools=[send], policy={"send": "ask"})
    app = UnifiedTeamCoordinator("pipeline", [sender]).graph(InMemorySaver())
    config = {"configurable": {"thread_id": "1"}}

    async with asyncio.timeout(30):
        paused = await app.ainvoke({"task": "Announce it."}, config)
        done = await app.ainvoke(answer(paused, *map(approve, requests(paused))), config)

    assert done["result"] == "Sent."
