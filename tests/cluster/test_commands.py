"""The ordinary commands and the TUI, with nothing changed but the store."""

import asyncio
import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from tests.cluster.conftest import PASSWORD
from tests.support.fleet import until
from victor.cli import main
from victor.cluster.runs import ClusterRuns
from victor.runs import Runs
from victor.runs.compare import Entrant, run_trials
from victor.tui.app import VictorApp


@pytest.fixture
def victor(fleet, tmp_path_factory, monkeypatch):
    """The command, in a folder that has no team file."""
    monkeypatch.chdir(tmp_path_factory.mktemp("client"))
    monkeypatch.setenv("VICTOR_DB", fleet.url)

    def victor(*arguments, code=0):
        result = CliRunner().invoke(main.victor, arguments, catch_exceptions=False)
        assert result.exit_code == code, result.output
        assert PASSWORD not in result.output
        return result

    return victor


def test_the_run_commands_work_from_another_folder(fleet, victor):
    submitted = victor("submit", "./teams.py:mail", "Write.")
    assert "No worker serves 'teams.py:mail'" in submitted.stderr
    run = submitted.stdout.strip()
    asyncio.run(fleet.worker("mail"))
    assert "waiting" in victor("logs", "--follow", run).stdout
    [request] = json.loads(victor("approvals", "--json").stdout)
    assert victor("approve", request["id"], "--set", "to=b", "--resume").stdout == "Sent.\n"
    assert "Sent." in victor("show", run).stdout
    assert fleet.effects == ["noted", "sent to b"]

    fork = victor("fork", run, "--at", "2", "--paused").stdout.strip()
    victor("resume", fork, code=3)
    victor("cancel", fork)
    assert victor("follow-up", "Again.", "--run", run, code=3).stdout == ""
    assert "Did you mean 'teams.py:mail'" in victor("submit", "teams.py:mial", "Write.").stderr
    states = [run["state"] for run in json.loads(victor("runs", "--json").stdout)]
    assert states == ["queued", "waiting", "cancelled", "finished"]
    assert json.loads(victor("prune", "--cancelled", "--json").stdout)["deleted"] == [fork]
    assert not fleet.sql("SELECT FROM checkpoint_writes WHERE thread_id = %s", fork)


@pytest.mark.parametrize(("team", "code"), [("mail", 0), ("doomed", 1)])
def test_resume_reports_a_run_that_the_worker_ended_first(fleet, victor, monkeypatch, team, code):
    async def answer_and_lag(runs, run, *decision, **options):
        await Runs.answer(runs, run, *decision, **options)
        await runs.wait(run)

    monkeypatch.setattr(ClusterRuns, "answer", answer_and_lag)
    worker = asyncio.run(fleet.worker(team))
    victor("run", f"teams.py:{team}", "Write.", code=3)
    [request] = json.loads(victor("approvals", "--json").stdout)
    told = victor("approve", request["id"], "--resume", code=code)
    assert "sent to a" in told.stderr
    assert told.stdout == ("" if code else "Sent.\n")
    assert worker.log.count("is here") == 2


def test_a_workers_password_does_not_reach_its_tools(fleet, victor):
    asyncio.run(fleet.worker("nosy"))
    assert victor("run", "teams.py:nosy", "Look.").stdout == "Done.\n"
    assert "PATH=" in victor("logs").stdout


@pytest.mark.parametrize(
    ("url", "code", "text"),
    [
        ("postgresql://me:hunter2hunter2@/db?host={folder}", 1, "postgresql://me@/db?host=/"),
        ("postgresql://me:1/hunter2hunter2@/db?host={folder}", 2, "write @ as %40"),
        ("postgresql://me:hunter2hunter2%zz@/db?host={folder}", 2, "% as %25"),
        ("postgres://me:hunter2hunter2@?host={folder}", 2, "PORT/DATABASE"),
        ("postgresql:/me:hunter2hunter2@/db?host={folder}", 2, "postgresql:// URL"),
        ("host={folder} dbname=db password = hunter2hunter2", 2, "postgresql:// URL"),
        ("me:hunter2hunter2@/db?host={folder}", 2, "postgresql:// URL"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(victor, tmp_path, url, code, text):
    assert text in victor("runs", "--db", url.format(folder=tmp_path), code=code).stderr


def test_what_cannot_work_is_refused(victor):
    victor("demo", "--yes", code=2)
    for name in ("", "\udcff.yaml", "x" * 300):
        assert "A team's name" in victor("submit", name, "Go.", code=2).stderr
    assert "no file" in victor("worker", "team.yaml", code=2).stderr
    assert json.loads(victor("runs", "--json").stdout) == []


def test_the_embedded_store_imports_none_of_this(tmp_path):
    script = """if True:
        import sys
        from victor.cli.main import victor
        for arguments in (["--help"], ["runs"], ["submit", "team.yaml", "Go."]):
            code = victor(arguments, standalone_mode=False)
        print(code, [m for m in sys.modules if m.startswith(("victor.cluster", "dbos", "psycopg"))])
    """
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.stdout.endswith(b"2 []\n")
    assert b"Workers need a Postgres store" in done.stderr


async def test_a_trial_is_timed_by_its_own_events_and_not_by_their_arrival(cluster):
    await cluster.worker("killer")
    cluster.open()
    cases = [{"task": "Go.", "expect": "survived"}]
    entrants = [Entrant("teams.py:killer")]
    [trial] = [trial async for trial in run_trials(cluster.runs, entrants, cases, {})]
    first, *_, last = await cluster.runs.history(await cluster.runs.find(trial.run))
    assert (trial.passed, trial.seconds) == (True, last.at - first.at)


async def test_the_tui_shows_a_lane_live(cluster):
    await cluster.worker("talker")
    job = cluster.job("talker")
    app = VictorApp(cluster.runs, job=job)
    async with app.run_test():
        state = app.open(job).state
        await until(lambda: "talker" in state.lanes and state.lanes["talker"].state == "working")
        await cluster.listened_to()
        cluster.open("speak")
        await until(lambda: "so so" in str(state.lanes["talker"].entries[-1].text))
        cluster.open()
        await until(lambda: state.status == "completed")


async def test_the_tui_says_when_no_worker_serves_the_team(cluster):
    app = VictorApp(cluster.runs, job=(job := cluster.job("mail")))
    async with app.run_test():
        state = app.open(job).state
        await until(lambda: "No worker serves" in state.result)
        assert state.seconds(state.at) == 0


def test_labels_are_given_filtered_and_paged_from_the_command_line(fleet, victor):
    def listed(*arguments):
        return json.loads(victor(*arguments, "--label", "tenant=acme", "--json").stdout)

    ids = [
        victor("submit", "teams.py:mail", "A\0task.", "--label", f"tenant={tenant}").stdout.strip()
        for tenant in ("acme", "globex", "acme")
    ]
    [first] = listed("runs", "-n", "1")
    assert (first["id"], first["state"], first["labels"]) == (ids[2], "queued", {"tenant": "acme"})
    assert [run["id"] for run in listed("runs", "--after", first["cursor"])] == ids[:1]

    asyncio.run(fleet.worker("mail"))
    for id in ids:
        victor("logs", "--follow", id)
    [request] = listed("approvals", "-n", "1")
    offer = victor("approvals", "--label", "tenant=acme", "-n", "1").stderr
    assert f"--label tenant=acme -n 1 --after {request['cursor']}" in offer
    [other] = listed("approvals", "--after", request["cursor"])
    assert (request["run"], other["run"]) == (ids[2], ids[0])
    assert "tenant=acme" in victor("show", ids[0]).stdout
    assert "is no cursor" in victor("runs", "--after", "2", code=2).stderr
