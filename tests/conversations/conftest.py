import pytest
from langgraph.checkpoint.memory import InMemorySaver

from tests.conversations.continuing import Clerk
from victor import SqliteCheckpointer


@pytest.fixture(params=["own", "stock"])
def saver(request, tmp_path):
    with SqliteCheckpointer(tmp_path / "project.db") as own:
        yield own if request.param == "own" else InMemorySaver()


@pytest.fixture
def clerk():
    return Clerk()
