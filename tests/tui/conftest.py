import pytest

from victor import SqliteCheckpointer
from victor.runs import Runs
from victor.tui import ApprovalModal


@pytest.fixture(autouse=True)
def plain_terminal(monkeypatch):
    """Tests of the guard set it themselves."""
    monkeypatch.setattr(ApprovalModal, "GUARD", 0.0)
    for name in ("NO_COLOR", "VICTOR_THEME"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def runs(tmp_path, monkeypatch):
    """A store in a project whose `office.py` holds the teams of these tests."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "office.py").write_text("from tests.tui.office import *\n")
    with SqliteCheckpointer("project.db") as saver:
        yield Runs.on(saver)
