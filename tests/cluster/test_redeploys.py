"""Workers with different versions of a team, and the database of an earlier release."""

import lzma
import shutil
import signal
from pathlib import Path

import psycopg
import pytest

from tests.cluster.conftest import Cluster
from tests.faults.old_store import STORES
from tests.support.fleet import until
from victor.cluster import open_runs

FIRST = 'team(member("sender", NOTE, SEND, "Sent."), name="desk")'
LONGER = 'team(member("sender", NOTE, SEND, "Sent."), member("clerk", "Filed."), name="desk")'
SCREENED = 'team(member("screen", "Fine."), member("sender", NOTE, SEND, "Safe."), name="desk")'


def release(cluster, name, team):
    """A folder in which `teams.py:desk` is `team`. All releases note their effects in one file."""
    (folder := cluster.folder / name).mkdir()
    (folder / "teams.py").write_text(f"{(cluster.folder / 'teams.py').read_text()}\ndesk = {team}")
    (folder / "effects").symlink_to(cluster.folder / "effects")
    return folder


async def waiting_runs(cluster, count):
    jobs = [await cluster.submit("desk") for _ in range(count)]
    assert [await cluster.status(job) for job in jobs] == ["waiting"] * count
    return jobs


@pytest.mark.exhaustive
async def test_a_rolling_upgrade_fails_no_run(cluster):
    old = await cluster.worker("desk", folder=release(cluster, "old", FIRST))
    jobs = await waiting_runs(cluster, 12)
    new = await cluster.worker("desk", folder=release(cluster, "new", SCREENED))
    # Frozen for a moment, the old worker is sure to leave some of the runs to the new one.
    old.send(signal.SIGSTOP)
    await cluster.approve(jobs[0])
    await until(lambda: "left to other workers" in new.log)
    old.send(signal.SIGCONT)
    for job in jobs[1:]:
        await cluster.approve(job)

    assert [(await cluster.runs.wait(job)).text for job in jobs] == ["Sent."] * 12
    assert cluster.effects == ["noted"] * 12 + ["sent to a"] * 12
    old.send(signal.SIGTERM)
    await old.exit_code()
    [later] = await waiting_runs(cluster, 1)
    await cluster.approve(later)
    assert (await cluster.runs.wait(later)).text == "Safe."


@pytest.mark.exhaustive
async def test_a_run_that_no_worker_can_continue_waits_for_one_that_can(cluster):
    old = await cluster.worker("desk", folder=release(cluster, "old", FIRST))
    job, dropped = await waiting_runs(cluster, 2)
    old.send(signal.SIGKILL)
    new = await cluster.worker("desk", folder=release(cluster, "new", SCREENED))
    for each in (job, dropped):
        await cluster.approve(each)
    await until(lambda: new.log.count("left to other workers") == 2)

    assert (await cluster.runs.get(job)).state == "queued"
    told = (await cluster.runs.history(job))[-1]
    assert "were ['sender'] and are now ['screen', 'sender']" in told.data["text"]
    await cluster.runs.abandon(dropped)
    await cluster.worker("desk", folder=release(cluster, "next", LONGER))
    assert (await cluster.runs.wait(job)).text == "Filed."
    assert (await cluster.kinds(job)).count("declined") == 1
    assert cluster.effects.count("sent to a") == 1


async def test_a_different_team_cannot_take_a_name_that_is_in_use(cluster):
    ours = await cluster.worker("desk", folder=release(cluster, "ours", FIRST))
    theirs = release(cluster, "theirs", 'team(member("poet", "Roses."), name="desk")')
    with pytest.raises(RuntimeError, match="is the team 'desk' of sender"):
        await cluster.worker("desk", folder=theirs)
    ours.send(signal.SIGKILL)
    cluster.sql("DELETE FROM victor_workers")
    job = await cluster.submit("desk")
    with pytest.raises(RuntimeError, match="workers or open runs"):
        await cluster.worker("desk", folder=theirs)
    await cluster.runs.abandon(job)
    await cluster.worker("desk", folder=theirs)
    assert (await cluster.runs.wait(await cluster.submit("desk"))).text == "Roses."


async def test_a_cluster_of_the_first_release_migrates_and_goes_on(fresh_postgres_url, tmp_path):
    with psycopg.connect(fresh_postgres_url) as connection:
        connection.execute(lzma.decompress((STORES / "cluster-1.sql.xz").read_bytes()))
    shutil.copy(Path(__file__).with_name("teams.py"), tmp_path)
    with Cluster(fresh_postgres_url, tmp_path) as cluster:
        async with open_runs(cluster.url) as cluster.runs:
            runs = {run.task: run for run in await cluster.runs.list()}
            states = {task: run.state for task, run in runs.items()}
            assert states == {**{task: task for task in runs}, "killed": "queued"}
            assert len(runs) == 4
            await cluster.worker("mail", "payer")
            for task in ("waiting", "queued"):
                await cluster.approve(runs[task])
                assert (await cluster.runs.wait(runs[task])).text == "Sent."
            cluster.sql("UPDATE victor_workers SET since = now() - interval '1 hour'")
            assert (await cluster.request(runs["killed"])).question.kind == "outcome_unknown"
            assert sorted(cluster.effects) == ["noted", "sent to a", "sent to a"]
