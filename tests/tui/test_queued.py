"""A run that waits for a worker, in a real Postgres."""

import pytest

from tests.tui.looking import press, screen, until
from victor.cluster import open_runs, schema
from victor.postgres.address import Address
from victor.runs import Job
from victor.tui.app import VictorApp


@pytest.fixture
async def cluster(fresh_postgres_url):
    await schema.prepare(Address(fresh_postgres_url))
    async with open_runs(fresh_postgres_url) as runs:
        yield runs


@pytest.mark.parametrize("opening", ["job", "run"])
async def test_a_queued_run_says_so_and_can_be_cancelled(cluster, opening):
    job = Job.new("office", "Announce it.")
    if opening == "run":
        await cluster.submit(job)
    async with VictorApp(cluster, **{opening: job}).run_test() as pilot:
        app = pilot.app
        await until(app, "○ queued")
        await until(app, "x Stop")
        await until(app, "Waiting for a worker")
        assert "r Resume" not in screen(app)
        if opening == "job":
            await until(app, "No worker serves 'office'")
        press(app, "x")
        await until(app, "Stop what?")
        press(app, "down", "enter")
        await until(app, "■ cancelled")
        assert (await cluster.get(job)).state == "cancelled"
