"""A store of each format, as that version wrote it. Never make one again to mend a test."""

import asyncio
import lzma
import shutil

import psycopg
import pytest

from tests.faults.old_store import STORES, TASK, config, refunds, team
from victor import PostgresCheckpointer, SqliteCheckpointer, answer, approve, requests, respond
from victor.journal.codec import FORMAT
from victor.runs import Runs

REST = ["sender turn 3", "lead turn 2", "send to archive"]
SINCE_2 = [f"format-{n}.{kind}" for n in range(2, FORMAT + 1) for kind in ("sqlite", "sql.xz")]


@pytest.fixture(params=["format-1.sqlite", *SINCE_2])
def saver(request, tmp_path):
    kept = STORES / request.param
    if kept.suffix == ".sqlite":
        opened = SqliteCheckpointer(shutil.copy(kept, tmp_path))
    else:
        with psycopg.connect(url := request.getfixturevalue("fresh_postgres_url")) as connection:
            connection.execute(lzma.decompress(kept.read_bytes()))
        opened = PostgresCheckpointer(url)
    with opened:
        yield opened


def runs_in(saver, **conditions):
    return asyncio.run(Runs.on(saver).list(**conditions))


def test_the_runs_are_listed(saver):
    states = {run.thread: run.state for run in runs_in(saver) if run.team != "refunds"}
    assert states == {"finished": "finished", "waiting": "waiting", "crashed": "crashed"}


def test_the_finished_run_replays_without_a_call(saver):
    calls, named = [], config("finished")
    (run,) = runs_in(saver, thread="finished")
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


@pytest.mark.parametrize("saver", SINCE_2, indirect=True)
def test_the_steered_run_keeps_its_labels_signals_message_and_first_approval(saver):
    assert [run.thread for run in runs_in(saver, due=True, labels={"tenant": "acme"})] == [
        "steered"
    ]
    calls = []
    app = refunds(calls.append).graph(saver)
    paused = app.invoke(None, config("steered"))
    done = app.invoke(answer(paused, approve(*requests(paused), by="ops-2")), config("steered"))
    assert calls == ["refund"]
    assert done["result"].endswith("Say sorry.\n\n## track\nSent. Came.")
