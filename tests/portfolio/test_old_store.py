"""Portfolios that release 0.1.0 left unfinished go on under today's rules, and repeat nothing."""

import lzma
from pathlib import Path

import pytest

from tests.portfolio.old_store import config, team
from victor import SqliteCheckpointer, answer, approve, requests


@pytest.fixture
def saver(tmp_path):
    packed = Path(__file__).with_name("format-1.sqlite.xz").read_bytes()
    (tmp_path / "runs.db").write_bytes(lzma.decompress(packed))
    with SqliteCheckpointer(tmp_path / "runs.db") as opened:
        yield opened


def test_a_waiting_portfolio_takes_the_answers_to_its_stored_requests(saver):
    calls = []
    app = team(calls.append, "a", "b").graph(saver)
    paused = app.invoke(None, config("waiting"))
    assert (sorted(r["name"] for r in requests(paused)), calls) == (["act", "apply_change"], [])
    done = app.invoke(answer(paused, *map(approve, requests(paused))), config("waiting"))
    assert done["result"] == "the cache"
    old_teams = [made for made in calls if made[0] not in "xy"]
    assert old_teams == ["a sends", "a turn 11", "judge the cache"]


def test_a_portfolio_that_ended_on_prose_gets_another_stint_with_its_notes(saver):
    calls = []
    done = team(calls.append, "c").graph(saver).invoke(None, config("not accepted"))
    assert (done["result"], calls[0]) == ("the cache", "c resumes 0")
