"""Workers that die, freeze or shut down, and a database that goes away."""

import asyncio
import shutil
import signal
from datetime import timedelta

import pytest

from tests.support.fleet import until
from victor.cluster.heartbeat import LIFETIME, find_dead
from victor.cluster.unit import MOST_DEATHS

pytestmark = pytest.mark.exhaustive

SILENCE = timedelta(seconds=LIFETIME)
DEQUEUED = "SELECT FROM dbos.workflow_status WHERE status = 'PENDING'"
STORED = """SELECT checkpoint_ns, checkpoint_id, '' FROM checkpoints
    UNION SELECT checkpoint_ns, checkpoint_id, task_id || idx FROM checkpoint_writes"""


async def test_a_dead_workers_run_is_taken_over_and_its_effect_is_not_repeated(cluster):
    victim = await cluster.worker("payer")
    job = await cluster.submit("payer")
    await until(lambda: cluster.effects)
    victim.send(signal.SIGKILL)
    heir = await cluster.worker("payer")
    # Left to run out by itself, the heartbeat does so a few seconds sooner.
    cluster.sql("UPDATE victor_workers SET expires = now() + '1 s' WHERE id = %s", victim.id)
    cluster.sql("UPDATE victor_workers SET since = since - %s WHERE id = %s", SILENCE, heir.id)
    request = await cluster.request(job)
    assert request.question.kind == "outcome_unknown"
    await cluster.runs.answer(job, request.id, {"type": "respond", "message": "paid"})
    assert await cluster.status(job) == "completed"
    assert cluster.effects == ["paid", "after"]


async def test_a_frozen_worker_wakes_up_and_writes_nothing(cluster):
    sleeper = await cluster.worker("gated")
    job = await cluster.submit("gated")
    await cluster.at_gate(sleeper)
    await cluster.worker("gated")
    await cluster.lose(sleeper, signal.SIGSTOP)
    cluster.open()
    await cluster.approve(job)
    assert await cluster.status(job) == "completed"
    await until(lambda: not cluster.sql(DEQUEUED))
    stored = set(cluster.sql(STORED))

    sleeper.send(signal.SIGCONT)
    await until(lambda: "taken over" in sleeper.log)
    assert set(cluster.sql(STORED)) == stored
    assert (await cluster.runs.get(job)).state == "finished"
    assert cluster.effects.count("sent to a") == 1


async def test_a_worker_frozen_between_dequeue_and_claim_leaves_the_run_to_its_heir(cluster):
    sleeper = await cluster.worker("payer", "gated", options=["-c", "1"])
    blocker = await cluster.submit("payer")
    await until(lambda: cluster.effects)
    job = await cluster.submit("gated")
    await until(lambda: len(cluster.sql(DEQUEUED)) == 2)
    sleeper.send(signal.SIGSTOP)
    heir = await cluster.worker("gated")
    await cluster.taken_over(sleeper)
    await cluster.at_gate(heir)

    # The one slot goes to the stale unit before it goes to any later one.
    await cluster.runs.cancel(blocker)
    later = await cluster.submit("payer")
    sleeper.send(signal.SIGCONT)
    await until(lambda: cluster.held_by(sleeper) == [later.id])
    assert cluster.held_by(heir) == [job.id]
    assert job.id not in sleeper.log


async def test_a_lone_worker_that_was_taken_for_dead_goes_on(cluster):
    worker = await cluster.worker("gated")
    job = await cluster.submit("gated")
    await cluster.at_gate(worker)
    judge = await cluster.worker("mail")
    await cluster.lose(worker, signal.SIGSTOP)
    judge.send(signal.SIGKILL)
    worker.send(signal.SIGCONT)
    await until(lambda: cluster.sql(DEQUEUED))
    cluster.open()
    assert await cluster.status(job) == "waiting"
    assert "team_resume" not in await cluster.kinds(job)


async def test_a_cancellation_outlives_the_worker_that_was_to_carry_it_out(cluster):
    victim = await cluster.worker("gated")
    job = await cluster.submit("gated")
    await cluster.at_gate(victim)
    victim.send(signal.SIGKILL)
    cluster.sql("UPDATE victor_workers SET expires = now() + interval '1 hour'")
    await cluster.runs.cancel(job)
    assert (await cluster.runs.get(job)).state == "running"
    await cluster.worker("gated")
    await cluster.taken_over(victim)
    assert await cluster.status(job) == "cancelled"
    assert "team_resume" not in await cluster.kinds(job)


async def test_an_outage_makes_nobody_look_dead_and_loses_no_result(cluster, postgres):
    await cluster.worker("payer")
    await cluster.worker("payer")
    job = await cluster.submit("payer")
    await until(lambda: cluster.effects)
    cluster.sql("UPDATE victor_workers SET since = now() - interval '1 hour'")
    holder = next(worker for worker in cluster.workers if cluster.held_by(worker))
    other = next(worker for worker in cluster.workers if worker is not holder)
    postgres.stop(crash=True)
    try:
        cluster.open()
        await until(lambda: all("wait for the database" in w.log for w in cluster.workers))
        for worker in cluster.workers:
            worker.send(signal.SIGSTOP)
    finally:
        postgres.start()
    # As after a long outage. The other worker is back first, and finds a heartbeat run out.
    cluster.sql("UPDATE victor_workers SET expires = expires - %s", SILENCE)
    other.send(signal.SIGCONT)
    await until(lambda: "is back" in other.log)
    beating = "SELECT id FROM victor_workers WHERE expires > now() AND id LIKE %s"
    [(judge,)] = await until(lambda: cluster.sql(beating, f"%-{other.process.pid}-%"))
    assert await find_dead(cluster.runs._database, judge) == []
    holder.send(signal.SIGCONT)
    assert await cluster.status(job) == "completed"
    assert cluster.effects == ["paid", "after"]
    assert "No heartbeat" not in other.log


async def test_a_run_that_kills_its_workers_stops_and_its_neighbour_does_not(cluster):
    killer = await cluster.submit("killer", "kill")
    neighbour = await cluster.submit("killer", "watch")
    worker = await cluster.worker("killer")
    for death in range(1, MOST_DEATHS + 1):
        if death < MOST_DEATHS:
            await until(lambda n=death: sorted(cluster.effects) == ["kill"] * n + ["watch"] * n)
        else:
            cluster.open()
        cluster.open("kill")
        assert await worker.exit_code() == -signal.SIGKILL
        (cluster.folder / "kill").unlink()
        dead, worker = worker, await cluster.worker("killer")
        await cluster.taken_over(dead)
    ended = await cluster.runs.wait(killer)
    assert (ended.status, ended.text[:23]) == ("failed", "3 workers in a row died")
    assert await cluster.status(neighbour) == "completed"


async def test_sigterm_lets_the_step_finish_and_hands_the_run_on(cluster):
    leaver = await cluster.worker("payer")
    job, endings = cluster.job("payer"), []

    async def attend():
        async for action in cluster.runs.drive(job, attended=True):
            endings.extend([action.data["status"]] if action.kind == "team_end" else [])

    attending = asyncio.create_task(attend())
    await until(lambda: cluster.effects)
    leaver.send(signal.SIGTERM)
    await until(lambda: "Draining" in leaver.log)
    cluster.open()
    assert await leaver.exit_code() == 0
    assert (cluster.effects, (await cluster.runs.get(job)).state) == (["paid"], "queued")
    await cluster.worker("payer")
    await attending
    assert (cluster.effects, endings) == (["paid", "after"], ["paused", "completed"])


@pytest.mark.parametrize("grace", ["0", "600"])
async def test_a_step_is_cut_off_after_the_grace_or_at_a_second_signal(cluster, grace):
    leaver = await cluster.worker("hanger", options=["--grace", grace])
    job = await cluster.submit("hanger")
    await until(lambda: cluster.effects)
    leaver.send(signal.SIGINT)
    if grace != "0":
        await until(lambda: "Draining" in leaver.log)
        leaver.send(signal.SIGTERM)
    assert await leaver.exit_code() == 0
    await cluster.worker("hanger")
    assert (await cluster.request(job)).question.kind == "outcome_unknown"


async def test_a_follow_up_and_a_fork_wait_for_a_worker_with_the_files(cluster):
    (elsewhere := cluster.folder / "elsewhere").mkdir()
    shutil.copy(cluster.folder / "teams.py", elsewhere)
    first = await cluster.worker("writer")
    job = await cluster.submit("writer")
    await cluster.approve(job)
    assert await cluster.status(job) == "completed"
    first.send(signal.SIGKILL)

    await cluster.worker("writer", folder=elsewhere)
    for later in (await cluster.runs.fork(job, 2), await cluster.runs.follow_up(job, "Go on.")):
        await cluster.runs.submit(later)
        ended = await cluster.runs.wait(later)
        assert (ended.status, f"changed in {cluster.folder} on" in ended.text) == ("paused", True)


@pytest.mark.parametrize("team", ["writer", "isolated"])
async def test_a_worker_that_cannot_see_a_runs_files_says_so_and_waits(cluster, team):
    home, away, elsewhere = (cluster.folder / name for name in ("home", "away", "elsewhere"))
    for folder in (home, elsewhere):
        folder.mkdir()
        shutil.copy(cluster.folder / "teams.py", folder)
    first = await cluster.worker(team, folder=home)
    job = await cluster.submit(team)
    assert await cluster.status(job) == "waiting"
    first.send(signal.SIGKILL)
    home.rename(away)

    stranger = await cluster.worker(team, folder=elsewhere)
    await cluster.approve(job)
    ended = await cluster.runs.wait(job)
    assert ended.status == "paused"
    assert str(home) in ended.text
    stranger.send(signal.SIGKILL)
    assert not (elsewhere / "effects").exists()

    away.rename(home)
    await cluster.worker(team, folder=home)
    await cluster.runs.submit(job)
    assert await cluster.status(job) == "completed"
