import asyncio
import functools

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from tests.teams.kit import CONFIG, TASK, Mail, graph_of, says, team_of
from victor import TeamError, answer, approve, reject, requests
from victor.runs import Runs
from victor.testing import call


async def test_an_answer_that_comes_second_is_reported(caplog):
    mail, saver = Mail(), InMemorySaver()
    app, runs = graph_of(mail.team(to="ab"), saver), Runs.on(saver)
    paused = await app.ainvoke(TASK, CONFIG)
    [request] = requests(paused)
    await runs.answer(await runs.find(), request["id"], {"type": "approve"})
    paused = await app.ainvoke(answer(paused, reject(request)), CONFIG)
    [error] = paused["__interrupt__"][0].value["errors"]
    assert "answered already, with 'approve'" in error
    assert (mail.sent, caplog.messages) == (["a"], [error])


async def test_a_policy_that_hangs_ends_at_the_members_time_out():
    async def hang(args):
        await asyncio.sleep(60)

    with pytest.raises(TeamError, match="time-out"):
        await Mail().team(policy=hang, timeout=0.2).ainvoke(TASK)


def test_deeply_nested_arguments_can_wait_and_run_unchanged():
    deep, got = functools.reduce(lambda inner, _: [inner], range(260), []), []

    def keep(data: list):
        got.append(data)

    member = says("m", call("keep", data=deep), "done", tools=[keep], policy={"keep": "ask"})
    app = graph_of(team_of(member), InMemorySaver())
    paused = app.invoke(TASK, CONFIG)
    app.invoke(answer(paused, approve(*requests(paused))), CONFIG)
    assert got == [deep]
