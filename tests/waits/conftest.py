import time

import pytest

from tests.waits.rig import Clock, Rig
from victor import SqliteCheckpointer


@pytest.fixture
def clock(monkeypatch):
    """The time of day, which a test moves on. The event loop's own clock is left alone."""
    monkeypatch.setattr(time, "time", clock := Clock(time.time))
    return clock


@pytest.fixture
def rig(tmp_path, monkeypatch):
    monkeypatch.setattr("victor.runtime.run._POLL_WAITING", 0.01)
    with SqliteCheckpointer(tmp_path / "runs.db") as saver:
        yield Rig(saver)
