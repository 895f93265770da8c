"""The tables, the fence and the races, without a worker's timing in the way."""

import asyncio
import base64
import pickle
from dataclasses import dataclass
from pathlib import Path

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import create_engine, make_url

from tests.cluster.teams import Order, mail, shopper
from tests.support.fleet import until
from victor.cluster import open_runs, schema
from victor.cluster.unit import strict_serde
from victor.errors import ConfigurationError, RunBusyError, StoreError
from victor.journal.journal import Journal
from victor.journal.records import Noted, Question, Requested, RunEnded
from victor.postgres.address import Address
from victor.postgres.lease import claim


async def dequeued(cluster, job, worker):
    """The saver of `worker`, which DBOS has handed the job's unit."""
    query = """UPDATE dbos.workflow_status SET status = 'PENDING', executor_id = %s
        WHERE workflow_uuid = (SELECT workflow FROM victor_runs) RETURNING workflow_uuid"""
    [(workflow,)], database = cluster.sql(query, worker), cluster.runs._database
    return cluster.runs.saver.under(await claim(database, job.thread, job.id, worker, workflow))


async def test_every_kind_of_write_is_refused_to_a_replaced_worker(cluster):
    job = await cluster.submit("mail")
    stale = await dequeued(cluster, job, "first")
    thread = {"configurable": {"thread_id": job.thread, "checkpoint_ns": ""}}
    saved = await stale.aput(thread, empty_checkpoint(), {}, {})
    journal = Journal(stale.pages(job.thread), job.id)
    async with journal.entered():
        await dequeued(cluster, job, "second")
        journal.append(Noted(value="late"))
        for write in (
            journal.flush(),
            stale.aput(thread, empty_checkpoint(), {}, {}),
            stale.aput_writes(saved, [("__interrupt__", "late")], "task"),
            journal.pages.put("victor.late.page", "key", b"late"),
        ):
            with pytest.raises(RunBusyError, match="taken over"):
                await write
    latest = await stale.aget_tuple(thread)
    assert (latest.config, latest.pending_writes) == (saved, [])
    assert not cluster.sql("SELECT FROM checkpoint_writes WHERE position('late' IN blob) > 0")


async def test_an_answer_that_comes_as_the_run_leaves_is_not_lost(cluster):
    job = await cluster.submit("mail")
    journal = Journal((await dequeued(cluster, job, "first")).pages(job.thread), job.id)
    async with journal.entered():
        journal.append(Requested(step="r", member="sender", question=Question("send")))
        await journal.flush()
        await cluster.approve(job)
        journal.append(RunEnded(status="waiting", waiting=("r",)))
        await journal.flush()
    assert (await cluster.runs.get(job)).state == "queued"
    assert len(cluster.sql("SELECT FROM dbos.workflow_status WHERE status = 'ENQUEUED'")) == 1


async def test_a_run_that_dbos_has_dropped_shows_as_crashed_and_resumes(cluster):
    job = await cluster.submit("mail")
    cluster.sql("UPDATE dbos.workflow_status SET status = 'CANCELLED'")
    assert (await cluster.runs.get(job)).state == "crashed"
    await cluster.runs.submit(job)
    assert (await cluster.runs.get(job)).state == "queued"


async def test_a_run_whose_unit_failed_on_a_live_worker_can_be_cancelled(cluster):
    job = await cluster.submit("mail")
    await dequeued(cluster, job, "first")
    cluster.sql("INSERT INTO victor_workers VALUES ('first', '{}', now(), 'infinity')")
    cluster.sql("UPDATE dbos.workflow_status SET status = 'ERROR'")
    await cluster.runs.cancel(job)
    assert (await cluster.runs.get(job)).state == "cancelled"


@dataclass
class _Undeclared:
    number: int


class _Toucher:
    def __reduce__(self):
        return Path("unpickled").touch, ()


async def test_a_worker_does_not_unpickle_what_it_finds_in_the_queue(cluster):
    await cluster.submit("mail")
    inputs = base64.b64encode(pickle.dumps(_Toucher())).decode()
    cluster.sql("UPDATE dbos.workflow_status SET serialization = 'py_pickle'")
    cluster.sql("UPDATE dbos.workflow_input SET inputs = %s", inputs)
    worker = await cluster.worker("mail")
    await until(lambda: "holds a pickle" in worker.log)
    assert not (cluster.folder / "unpickled").exists()


def test_a_worker_reads_back_only_the_classes_that_a_graph_member_declares(serde_warnings):
    def reread(team, value):
        serde = strict_serde(team)
        return serde.loads_typed(serde.dumps_typed(value))

    assert reread(shopper, Order("tea")) == Order("tea")
    assert reread(mail, Order("tea")) == {"item": "tea"}
    assert reread(shopper, _Undeclared(1)) == {"number": 1}
    serde_warnings.clear()


async def test_clients_that_start_together_create_the_tables_once(fresh_postgres_url):
    async def look():
        async with open_runs(fresh_postgres_url) as runs:
            return await runs.list()

    assert await asyncio.gather(look(), look(), look()) == [[], [], []]
    async with open_runs(fresh_postgres_url) as runs:
        await runs._database.run(("INSERT INTO victor_migrations VALUES ('future.sql')", ()))
    with pytest.raises(StoreError, match="newer Victor"):
        await look()


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("postgres://me:p%40%2F%20s@db.example:5433/v", "postgresql://me@db.example:5433/v"),
        ("postgresql://[::1]/v?password=x+y", "postgresql:///v?host=%3A%3A1"),
        ("postgresql://a:1,b:2/v?sslpassword=x", "postgresql:///v?host=a%2Cb&port=1%2C2"),
    ],
)
def test_dbos_gets_the_same_address_and_people_get_it_without_secrets(url, name):
    address = Address(url)
    assert address.name == name
    assert conninfo_to_dict(name).items() < conninfo_to_dict(url).items()
    passed = make_url(schema.dbos_url(address)).set(drivername="postgresql+psycopg")
    _, settings = create_engine(passed).dialect.create_connect_args(passed)
    assert settings.items() >= address.settings.items()


def test_a_password_that_would_pass_for_a_host_is_refused():
    with pytest.raises(ConfigurationError, match="write @ as %40") as refusal:
        Address("postgresql://me:top@secret@db.example/v")
    assert "secret" not in str(refusal.value)
