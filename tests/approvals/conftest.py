import time
from types import SimpleNamespace

import pytest

from tests.teams.kit import Mail
from victor import SqliteCheckpointer
from victor.runs import Runs


@pytest.fixture
def saver(tmp_path):
    with SqliteCheckpointer(tmp_path / "project.db") as opened:
        yield opened


@pytest.fixture
def runs(saver):
    return Runs.on(saver)


@pytest.fixture
def mail():
    return Mail()


@pytest.fixture
def clock(monkeypatch):
    """Add seconds to `ahead` to move the wall clock on."""
    clock, now = SimpleNamespace(ahead=0), time.time
    monkeypatch.setattr(time, "time", lambda: now() + clock.ahead)
    return clock
