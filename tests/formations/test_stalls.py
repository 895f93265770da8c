"""A formation whose strands wait on a waiting member pauses. Models are scripted."""

import asyncio

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from victor import Member, UnifiedTeamCoordinator, answer, approve, requests
from victor.testing import ScriptedModel, call

TASK, CONFIG = {"task": "Go."}, {"configurable": {"thread_id": "t"}}


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr("victor.runtime.run._STALL", 0.05)
    monkeypatch.setattr("victor.runtime.run._POLL_WORKING", 0.02)


@pytest.fixture
def sent():
    return []


@pytest.fixture
def members(sent):
    def send() -> str:
        """Send it."""
        sent.append(1)
        return "sent"

    model = ScriptedModel.by_turn(call("send"), "Sent.")
    sender = Member("sender", model=model, tools=[send], policy={"send": "ask"})
    return [sender, Member("clerk", model=ScriptedModel.always("Filed."))]


async def by_event(team):
    sent = asyncio.Event()

    async def send():
        await team.ask(team.member("sender"), "Send.")
        sent.set()

    async def file():
        await sent.wait()
        return await team.ask(team.member("clerk"), "File.")

    return (await team.gather([send(), file()]))[1]


async def by_queue(team):
    queue = asyncio.Queue()

    async def send():
        queue.put_nowait(await team.ask(team.member("sender"), "Send."))

    task = asyncio.create_task(send())
    task.add_done_callback(lambda done: done.exception())
    return await team.ask(team.member("clerk"), (await queue.get()).text)


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("formation", [by_event, by_queue])
async def test_a_stalled_formation_pauses_and_goes_on_with_the_answer(
    formation, nested, members, sent
):
    team = UnifiedTeamCoordinator(formation, members)
    team = UnifiedTeamCoordinator("pipeline", [team]) if nested else team
    app = team.graph(InMemorySaver())

    paused = await app.ainvoke(TASK, CONFIG)
    [request] = requests(paused)
    done = await app.ainvoke(answer(paused, approve(request)), CONFIG)

    assert (done["result"], sent) == ("Filed.", [1])


async def test_a_strand_that_waits_in_a_step_is_not_held_back(members):
    async def formation(team):
        async def file():
            await team.step("wait", asyncio.sleep, 0.3)
            filed.append((await team.ask(team.member("clerk"), "File.")).text)

        await team.gather([team.ask(team.member("sender"), "Send."), file()])

    filed = []
    app = UnifiedTeamCoordinator(formation, members).graph(InMemorySaver())

    assert len(requests(await app.ainvoke(TASK, CONFIG))) == 1
    assert filed == ["Filed."]
