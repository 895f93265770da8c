"""A saver or DBOS that has changed is refused. Each change is imitated on the installed library."""

import base64
import pickle

import psycopg
import pytest
from dbos import _serialization
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver

from victor import ConfigurationError, SqliteCheckpointer
from victor.cluster import open_runs, schema
from victor.compat.check import private
from victor.compat.dbos import forbid_pickles
from victor.compat.postgres_saver import BatchingSaver
from victor.compat.postgres_tables import require_known_queues, require_known_tables
from victor.compat.sqlite_saver import checked_saver
from victor.postgres.address import Address
from victor.runs import Job


@pytest.fixture(autouse=True)
def unchecked(monkeypatch):
    monkeypatch.setattr(BatchingSaver, "_is_checked", False)
    checked_saver.cache_clear()
    private.cache_clear()
    yield
    private.cache_clear()


@pytest.mark.parametrize(
    ("method", "statement", "difference"),
    [
        ("setup", "ALTER TABLE writes ADD COLUMN tenant", "table writes has changed"),
        ("setup", "CREATE TABLE blobs (value)", "table blobs has changed"),
        ("put", "COMMIT", "commits a transaction"),
        ("put_writes", "UPDATE writes SET type = 'raw'", "in another form"),
    ],
)
def test_a_changed_sqlite_saver_is_refused_before_the_file_is_made(
    monkeypatch, tmp_path, method, statement, difference
):
    stock = getattr(SqliteSaver, method)

    def changed(self, *args):
        returned = stock(self, *args)
        self.conn.execute(statement)
        return returned

    monkeypatch.setattr(SqliteSaver, method, changed)

    with pytest.raises(ConfigurationError, match=f"langgraph-checkpoint-sqlite .*{difference}"):
        SqliteCheckpointer(tmp_path / "project.db")
    assert not (tmp_path / "project.db").exists()


async def test_a_postgres_saver_that_would_write_past_the_fence_writes_nothing(monkeypatch):
    async def unfenced(self, *args):
        async with self._cursor() as cursor:
            await cursor.execute("INSERT INTO checkpoint_writes DEFAULT VALUES")

    monkeypatch.setattr(AsyncPostgresSaver, "aput_writes", unfenced)

    with pytest.raises(ConfigurationError, match=r"checkpoint-postgres .*cannot fence it"):
        await BatchingSaver(None).aput_writes({}, [], "task")


def test_a_dbos_that_would_still_unpickle_is_refused(monkeypatch):
    def deserialize_args(data, serialization, serializer):
        return pickle.loads(base64.b64decode(data))

    monkeypatch.setattr(_serialization, "DBOSDefaultSerializer", _serialization.DefaultSerializer())
    monkeypatch.setattr(_serialization, "deserialize_args", deserialize_args)

    with pytest.raises(ConfigurationError, match=r"dbos .*unpickling"):
        forbid_pickles()


async def test_a_database_whose_tables_have_changed_is_refused(fresh_postgres_url):
    changes = {
        "ALTER TABLE checkpoint_writes DROP CONSTRAINT checkpoint_writes_pkey": "checkpoint_writes",
        "ALTER TABLE checkpoints ADD tenant text NOT NULL": "table checkpoints",
        "ALTER TABLE dbos.workflow_status RENAME executor_id TO worker": "workflow_status",
        "DROP FUNCTION dbos.enqueue_workflow": "enqueue_workflow",
    }
    async with open_runs(fresh_postgres_url):
        await schema.prepare(Address(fresh_postgres_url))
    async with await psycopg.AsyncConnection.connect(fresh_postgres_url) as connection:
        for change, named in changes.items():
            await connection.rollback()
            await connection.execute(change)
            with pytest.raises(ConfigurationError, match=f"{named} in this database has changed"):
                await (require_known_queues if "dbos" in change else require_known_tables)(
                    connection
                )

    async with open_runs(fresh_postgres_url) as runs:
        with pytest.raises(ConfigurationError, match="enqueue_workflow"):
            await runs.submit(Job.new("team.yaml", "Go."))
