"""A store of each format, as that version wrote it. Never make one again to mend a test."""

import shutil

import pytest

from tests.faults.old_store import STORES, TASK, config, team
from victor import SqliteCheckpointer, answer, approve, requests, respond
from victor.journal.codec import FORMAT

REST = ["sender turn 3", "lead turn 2", "send to archive"]


@pytest.fixture(params=range(1, FORMAT + 1))
def saver(request, tmp_path):
    path = shutil.copy(STORES / f"format-{request.param}.sqlite", tmp_path)
    with SqliteCheckpointer(path) as opened:
        yield opened


def test_the_runs_are_listed(saver):
    states = {run.thread: run.state for run in saver.database.runs.list()}
    assert states == {"finished": "finished", "waiting": "waiting", "crashed": "crashed"}


def test_the_finished_run_replays_without_a_call(saver):
    calls, named = [], config("finished")
    (run,) = saver.database.runs.list(thread="finished")
    app = team(calls.append).graph(saver)
    stored = app.get_state(named).values["team_output"]
    named["configurable"]["victor_run"] = run.id
    replayed = app.invoke(TASK, named)
    assert (replayed["result"], calls) == ("Announced.", [])
    assert replayed["team_output"]["usage"]["model_calls"] == stored["usage"]["model_calls"] == 5


def test_the_waiting_run_takes_the_answer_to_its_stored_request(saver):
    calls = []
    app = team(calls.append).graph(saver)
    paused = app.get_state(config("waiting"))
    done = app.invoke(answer(paused, approve(*requests(paused))), config("waiting"))
    assert (done["result"], calls) == ("Announced.", ["send to all", *REST])


@pytest.mark.parametrize("input", [None, TASK])
def test_the_crashed_run_asks_about_the_call_under_way(saver, input):
    calls = []
    app = team(calls.append).graph(saver)
    paused = app.invoke(input, config("crashed"))
    (request,) = requests(paused)
    assert (request["kind"], request["args"]) == ("outcome_unknown", {"to": "all"})
    done = app.invoke(answer(paused, respond(request, "Sent.")), config("crashed"))
    assert (done["result"], calls) == ("Announced.", REST)
