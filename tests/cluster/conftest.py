import asyncio
import shutil
import signal
from pathlib import Path

import pytest

from tests.support.fleet import Fleet, until
from victor.cluster import open_runs, schema
from victor.postgres.address import Address
from victor.postgres.schema import prepare
from victor.runs import Job

PASSWORD = "hunter2hunter2"
TABLES = """victor_runs, victor_workers, victor_teams, checkpoints, checkpoint_writes,
    dbos.workflow_status"""


class Cluster(Fleet):
    """A fleet, a client, and the folder through which a test steers the teams in teams.py."""

    runs = None

    async def worker(self, *teams, options=(), folder=None):
        return await self.start(*(f"teams.py:{team}" for team in teams), *options, folder=folder)

    def job(self, team, task="Go."):
        return Job.new(f"teams.py:{team}", task, folder=self.folder)

    async def submit(self, team, task="Go."):
        await self.runs.submit(job := self.job(team, task))
        return job

    @property
    def effects(self):
        file = self.folder / "effects"
        return file.read_text().splitlines() if file.exists() else []

    def open(self, gate="open"):
        (self.folder / gate).touch()

    async def at_gate(self, worker, count=1):
        arrival = f"at the gate in {worker.process.pid}"
        await until(lambda: self.effects.count(arrival) >= count, arrival)

    async def listened_to(self):
        query = "SELECT FROM pg_stat_activity WHERE starts_with(query, 'LISTEN \"victor')"
        await until(lambda: self.sql(query), "a follower")

    async def request(self, job):
        return (await until(lambda: self.runs.requests(job), "a request"))[0].request

    async def approve(self, job):
        await self.runs.answer(job, (await self.request(job)).id, {"type": "approve"})

    async def status(self, job):
        return (await self.runs.wait(job)).status

    async def kinds(self, job):
        return [action.kind for action in await self.runs.history(job)]

    async def lose(self, worker, how=signal.SIGKILL):
        """Stop a worker, and spare the others the wait for its heartbeat to run out."""
        worker.send(how)
        await self.taken_over(worker)

    async def taken_over(self, worker):
        def is_done():
            self.sql("DELETE FROM victor_workers WHERE id = %s", worker.id)
            self.sql("UPDATE victor_workers SET since = now() - interval '1 hour'")
            query = "SELECT FROM dbos.workflow_status WHERE status = 'PENDING' AND executor_id = %s"
            return not self.sql(query, worker.id)

        await until(is_done, "a takeover")


@pytest.fixture(scope="session")
def cluster_url(postgres):
    with postgres.database() as url:
        asyncio.run(prepare(Address(url)))
        asyncio.run(schema.prepare(Address(url)))
        yield url


@pytest.fixture
def fleet(cluster_url, tmp_path):
    shutil.copy(Path(__file__).with_name("teams.py"), tmp_path)
    with Cluster(f"{cluster_url}&password={PASSWORD}", tmp_path) as fleet:
        fleet.sql(f"TRUNCATE {TABLES} CASCADE")
        yield fleet
    for worker in fleet.workers:
        print(worker.log)
        assert "Traceback" not in worker.log
        assert PASSWORD not in worker.log


@pytest.fixture
async def cluster(fleet):
    async with open_runs(fleet.url) as fleet.runs:
        yield fleet
