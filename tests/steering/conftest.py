import pytest

from tests.steering.rig import Rig
from victor import SqliteCheckpointer


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr("victor.runtime.mail._POLL", 0.01)


@pytest.fixture
def rig(tmp_path):
    with SqliteCheckpointer(tmp_path / "runs.db") as saver:
        yield Rig(saver)
