from contextlib import AsyncExitStack

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from tests.runs.projects import enter_project
from victor import PostgresCheckpointer, SqliteCheckpointer
from victor.runs import Runs


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    return enter_project(tmp_path, monkeypatch)


@pytest.fixture
def runs(project):
    with SqliteCheckpointer("project.db") as saver:
        yield Runs.on(saver)


@pytest.fixture(params=["own", "memory", "sqlite", "async sqlite", "postgres", "own postgres"])
async def saver(request, project):
    async with AsyncExitStack() as stack:
        match request.param:
            case "own":
                yield stack.enter_context(SqliteCheckpointer("project.db"))
            case "memory":
                yield InMemorySaver()
            case "sqlite":
                yield stack.enter_context(SqliteSaver.from_conn_string("stock.db"))
            case "async sqlite":
                yield await stack.enter_async_context(AsyncSqliteSaver.from_conn_string("stock.db"))
            case "own postgres":
                url = request.getfixturevalue("fresh_postgres_url")
                yield stack.enter_context(PostgresCheckpointer(url))
            case "postgres":
                url = request.getfixturevalue("fresh_postgres_url")
                saver = stack.enter_context(PostgresSaver.from_conn_string(url))
                saver.setup()
                yield saver
