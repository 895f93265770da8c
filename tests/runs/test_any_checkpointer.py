import asyncio

import pytest
from langgraph.graph import START, StateGraph

from tests.runs import sample_teams
from tests.runs.driving import APPROVE, approve_all, drive, start
from tests.runs.projects import logged
from victor import TeamState
from victor.errors import AnswerError, ConfigurationError
from victor.runs import Runs
from victor.streaming.lanes import RunState

CONFIG = {"configurable": {"thread_id": "mine"}}


async def test_a_team_in_a_users_graph_is_answered_and_rebuilt_from_the_store_alone(saver):
    builder = StateGraph(TeamState).add_node("team", sample_teams.notice).add_edge(START, "team")
    app, runs, live = builder.compile(checkpointer=saver), Runs.on(saver), []

    async def invoke(input):
        stream = app.stream(input, CONFIG, stream_mode="custom")
        live.extend(await asyncio.to_thread(list, stream))

    await invoke({"task": "Announce the outage."})
    [waiting] = await runs.requests()
    run, id = waiting.run, waiting.request.id
    assert (run.thread, run.team, run.state, run.waiting) == ("mine", "notice", "waiting", 1)
    with pytest.raises(AnswerError, match="does not fit"):
        await runs.answer(run, id, {"type": "edit", "edited_action": {"args": {"to": 1}}})
    await runs.answer(run, id, {"type": "edit", "edited_action": {"args": {"to": "ops"}}})
    with pytest.raises(AnswerError, match="answered already, with 'edit'"):
        await runs.answer(run, id, APPROVE)
    assert await runs.requests() == []
    with pytest.raises(ConfigurationError, match="thread_id 'mine'"):
        await runs.job(run)
    await invoke(None)

    assert logged("sent.txt") == ["'ops' x1"]
    history = await runs.history(await runs.find(run.id[:4]))
    assert history == [action for action in live if action.kind != "token"]
    assert [action async for action in runs.follow(run)] == history
    assert {lane.state for lane in RunState(history).root.below()} == {"done"}
    with pytest.raises(AnswerError, match="no longer waits"):
        await runs.answer(run, id, APPROVE)
    assert await runs.prune() == []


async def test_jobs_resume_fork_and_prune(saver):
    runs = Runs.on(saver)
    job = await start(runs, "notice")
    assert await runs.job(await runs.find()) == job
    assert (await approve_all(runs, job)).text == "Sent to all."
    fork = await runs.fork(job, 1)
    assert (await drive(runs, fork)).data["status"] == "waiting"

    assert logged("calls.txt") == ["writer", "sender", "sender", "sender"]
    assert [run.id for run in await runs.list(unfinished=True)] == [fork.id]
    assert [run.id for run in await runs.prune()] == [job.id]
    assert [run.id for run in await runs.list()] == [fork.id]
