import pytest

from tests.teams.kit import Mail
from victor import SqliteCheckpointer


@pytest.fixture
def saver(tmp_path):
    with SqliteCheckpointer(tmp_path / "project.db") as opened:
        yield opened


@pytest.fixture
def mail():
    return Mail()
