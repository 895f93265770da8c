"""Runs that go well: queueing, waiting, answering, stopping and following."""

import asyncio
from collections import Counter
from contextlib import aclosing

import pytest
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

from tests.cluster.teams import SPEECH, mail
from tests.support.fleet import until
from victor.errors import AnswerError, ConfigurationError, RunBusyError
from victor.runs import Runs
from victor.runs.store import SaverStore


async def test_a_waiting_run_holds_no_worker_and_an_answer_needs_none(cluster):
    runs = cluster.runs
    first, second = await cluster.submit("mail"), await cluster.submit("mail")
    assert [(run.state, run.task) for run in await runs.list()] == [("queued", "Go.")] * 2
    worker = await cluster.worker("mail", options=["-c", "1"])
    assert [await cluster.status(job) for job in (first, second)] == ["waiting"] * 2
    worker.process.terminate()
    assert await worker.exit_code() == 0

    request = await cluster.request(first)
    await cluster.approve(first)
    with pytest.raises(AnswerError, match="answered already"):
        await runs.answer(first, request.id, {"type": "reject"})
    assert [waiting.run.id for waiting in await runs.requests()] == [second.id]
    await cluster.worker("mail")
    assert (await runs.wait(first)).text == "Sent."
    assert cluster.effects == ["noted", "noted", "sent to a"]
    assert [run.id for run in await runs.list(unfinished=True)] == [second.id]

    await runs.grant(second, "sender", "send")
    assert await cluster.status(second) == "completed"


async def test_the_stock_saver_reads_the_same_run(cluster):
    await cluster.worker("mail")
    job = await cluster.submit("mail")
    await cluster.approve(job)
    assert await cluster.status(job) == "completed"
    async with AsyncPostgresSaver.from_conn_string(cluster.url) as saver:
        assert await Runs(SaverStore(saver)).history(job) == await cluster.runs.history(job)
        assert (await Runs(SaverStore(saver)).find()).state == "finished"

        async def result():
            state = await mail.graph(saver).aget_state({"configurable": {"thread_id": job.thread}})
            return state.values.get("result")

        assert await until(result) == "Sent."


async def test_an_answer_reaches_a_member_whose_sibling_is_still_at_work(cluster):
    worker = await cluster.worker("pair")
    job = await cluster.submit("pair")
    await cluster.at_gate(worker)
    await cluster.approve(job)
    await until(lambda: "sent to a" in cluster.effects)
    cluster.open()
    assert await cluster.status(job) == "completed"
    assert "team_resume" not in await cluster.kinds(job)


async def test_a_worker_keeps_to_its_bound_across_teams_and_to_its_own_teams(cluster):
    worker = await cluster.worker("gated", "pair", options=["-c", "2"])
    other = await cluster.submit("mail")
    jobs = [await cluster.submit(team) for team in ("gated", "pair") * 2]
    dequeued = "SELECT FROM dbos.workflow_status WHERE status = 'PENDING'"
    await until(lambda: len(cluster.sql(dequeued)) == 4)
    await cluster.at_gate(worker, 2)
    assert Counter(run.state for run in await cluster.runs.list()) == {"queued": 3, "running": 2}
    assert len(cluster.held_by(worker)) == 2
    cluster.open()
    assert {await cluster.status(job) for job in jobs} == {"waiting"}
    assert await cluster.kinds(other) == []
    assert "No worker serves 'teams.py:mail'" in await cluster.runs.unserved(other)


async def test_tokens_reach_a_follower_in_batches_and_are_not_stored(cluster):
    await cluster.worker("talker")
    tokens, kinds = [], []
    async for action in cluster.runs.drive(job := cluster.job("talker")):
        kinds.append(action.kind)
        if action.kind == "turn_start":
            await cluster.listened_to()
            cluster.open("speak")
        elif action.kind == "token":
            assert (action.member, action.attempt, action.seq) == ("talker", 1, 0)
            tokens.append(action.text)
            if "".join(tokens) == SPEECH:
                cluster.open()
    assert len(tokens) < 500
    assert kinds[-4:] == ["token", "turn_end", "member_completed", "team_end"]
    assert len((await cluster.runs.journal(job)).commits) < 6


async def test_an_attended_drive_outlasts_the_wait(cluster):
    await cluster.worker("mail")
    job, endings = cluster.job("mail"), []
    async for action in cluster.runs.drive(job, attended=True):
        if action.kind == "team_end":
            endings.append(action.data["status"])
            if endings == ["waiting"]:
                await cluster.approve(job)
    assert endings == ["waiting", "completed"]


async def test_a_queued_run_stops_without_a_worker_and_resumes_later(cluster):
    runs, cancelled, left = cluster.runs, await cluster.submit("mail"), cluster.job("mail")
    await runs.cancel(cancelled)
    async with aclosing(runs.drive(left)) as actions:
        assert (await anext(actions)).kind == "queued"
    assert [(await runs.get(job)).state for job in (cancelled, left)] == ["cancelled", "paused"]

    await cluster.worker("mail")
    await runs.submit(await runs.job(left))
    assert await cluster.status(left) == "waiting"
    assert (await runs.get(cancelled)).state == "cancelled"
    assert cluster.effects == ["noted"]


async def test_an_answer_does_not_wake_a_run_that_was_stopped(cluster):
    await cluster.worker("mail")
    job = await cluster.submit("mail")
    assert await cluster.status(job) == "waiting"
    await cluster.runs.pause(job)
    await cluster.approve(job)
    assert (await cluster.runs.get(job)).state == "paused"
    await cluster.runs.submit(job)
    assert await cluster.status(job) == "completed"


async def test_a_run_resumed_as_soon_as_it_is_cancelled_repeats_nothing(cluster):
    await cluster.worker("payer")
    runs, job = cluster.runs, await cluster.submit("payer")
    await until(lambda: cluster.effects)
    with pytest.raises(RunBusyError):
        await runs.submit(job.changed(limits={"max_model_calls": 9}))
    await runs.cancel(job)
    while (await runs.get(job)).state != "cancelled":  # noqa: ASYNC110
        await asyncio.sleep(0)
    await runs.submit(job)
    assert await cluster.status(job) == "waiting"
    assert (await cluster.request(job)).question.kind == "outcome_unknown"
    assert cluster.effects == ["paid"]


async def test_a_job_that_the_worker_refuses_says_why_and_loses_nothing(cluster):
    await cluster.worker("mail")
    runs, typo = cluster.runs, {"max_modle_calls": 3}
    with pytest.raises(ConfigurationError, match="Did you mean 'max_model_calls'"):
        await anext(runs.drive(cluster.job("mail").changed(limits=typo)))

    job = await cluster.submit("mail")
    assert await cluster.status(job) == "waiting"
    await runs.submit(job.changed(model="os:system"))
    assert "no provider 'os'" in (await runs.wait(job)).text
    assert await runs.job(job) == job

    await runs.submit(changed := job.changed(limits={"max_model_calls": 9}))
    assert await cluster.status(job) == "waiting"
    assert await runs.job(job) == changed


async def test_a_graph_member_gets_the_classes_of_its_state_back(cluster):
    await cluster.worker("shopper")
    job = await cluster.submit("shopper")
    request = await cluster.request(job)
    assert await cluster.status(job) == "waiting"
    await cluster.runs.answer(job, request.id, {"type": "respond", "message": "Yes."})
    assert (await cluster.runs.wait(job)).text == "Bought tea."


async def test_a_graph_of_ones_own_is_listed_and_answered(cluster, monkeypatch):
    monkeypatch.chdir(cluster.folder)
    runs, config = cluster.runs, {"configurable": {"thread_id": "mine"}}
    graph = mail.graph(runs.saver)
    await graph.ainvoke({"task": "Go."}, config)
    await cluster.approve(run := await runs.find())
    assert (run.thread, (await runs.get(run)).state) == ("mine", "waiting")
    assert (await graph.ainvoke(None, config))["result"] == "Sent."
    assert (await runs.get(run)).state == "finished"


@pytest.mark.parametrize("stage", ["queued", "live", "waiting"])
async def test_an_abandoned_run_is_over_for_good(cluster, stage):
    team = "gated" if stage == "live" else "mail"
    worker = None if stage == "queued" else await cluster.worker(team)
    runs, job = cluster.runs, await cluster.submit(team)
    if stage == "live":
        await cluster.at_gate(worker)
    elif stage == "waiting":
        request = await cluster.request(job)
        assert await cluster.status(job) == "waiting"

    await runs.abandon(job)

    assert ((await runs.get(job)).state, await runs.requests(job)) == ("superseded", [])
    assert not await runs.list(unfinished=True)
    if stage == "waiting":
        with pytest.raises(AnswerError, match="it was abandoned on request"):
            await runs.answer(job, request.id, {"type": "approve"})
    with pytest.raises(ConfigurationError, match="is over"):
        await runs.submit(job)
