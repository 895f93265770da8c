"""Team files with scripted agents, driven as the command drives them."""

import asyncio
import json
import re
from pathlib import Path

import pytest

from tests.acp.rig import edit, end, run, until, use, wait
from tests.runs.driving import approve_all, drive
from victor import SqliteCheckpointer
from victor.runs import Job, Runs
from victor.teamfiles import TeamFileError, load_team
from victor.teamfiles.starters import template

ALONE = (
    "formation: pipeline\nmembers:\n  - id: coder\n    agent: codex\n    policy: {shell: allow}\n"
)


@pytest.fixture
def runs(project, monkeypatch):
    monkeypatch.chdir(project)
    with SqliteCheckpointer(project.parent / "store.db") as saver:
        yield Runs.on(saver)


def job_of(text, *agents):
    """Each `agent:` of the team file in turn becomes one of `agents`."""
    settings = (json.dumps({"command": agent.command, "mode": "ask"}) for agent in agents)
    text = re.sub(r"agent: \w+", lambda _: f"agent: {next(settings)}", text)
    Path("team.yaml").write_text(text.replace("python -m pytest -q", "grep -q right a.txt"))
    Path("a.txt").write_text("broken\n")
    return Job.new("team.yaml", "Mend a.txt.")


async def finished(runs, job):
    if (ending := await drive(runs, job)).data["status"] == "waiting":
        ending = await approve_all(runs, job)
    return ending, (await runs.changes(job)).diff().decode()


@pytest.mark.exhaustive
async def test_in_a_pair_the_tests_have_the_last_word(script, runs):
    writer = script(
        edit("a.txt", "right\n", when="Exit code 1"),
        end("Second.", when="Exit code 1"),
        edit("a.txt", "wrong\n"),
        end("First."),
    )
    reviewer = script(use("read_diff", {}), end(tool="Verdict", args={"accepted": True}))
    ending, diff = await finished(runs, job_of(template("pair"), writer, reviewer))
    assert (ending.text, "+right" in diff) == ("Second.", True)
    assert "+wrong" in json.dumps(reviewer.logged("results")[0])


@pytest.mark.exhaustive
async def test_best_of_offers_only_the_diff_that_the_judge_has_read_and_picked(script, runs):
    solvers = [script(edit("a.txt", f"right {n}\n"), end(f"Done {n}.")) for n in (1, 2)]
    judge = script(use("read_diff_2", {}), end(tool="Choice", args={"candidate": 2}))
    ending, diff = await finished(runs, job_of(template("best-of"), *solvers, judge))
    assert ending.text == "Done 2."
    assert re.findall(r"^\+\w.*", diff, re.MULTILINE) == ["+right 2"]
    assert "+right 2" in json.dumps(judge.logged("results")[0])


async def test_a_message_that_interrupts_reaches_the_living_agent(script, runs):
    agent = script(wait(), end("In French.", when="Use French."))
    driving = asyncio.Task(drive(runs, job := job_of(ALONE, agent)))
    await until(lambda: agent.logged("waiting"))
    await runs.send(job, "Use French.", interrupt=True)
    assert (await driving).text == "In French."
    assert len(agent.logged("processes")) == 1
    assert [message.state for message in await runs.messages(job)] == ["delivered"]


async def test_a_message_waits_for_the_call_under_way(script, runs):
    command = "touch begun; until [ -e go ]; do sleep 0.01; done"
    agent = script(run(command), wait(), end("In French.", when="Use French."))
    driving = asyncio.Task(drive(runs, job := job_of(ALONE, agent)))
    await until(Path("begun").exists)
    await runs.send(job, "Use French.")
    Path("go").touch()  # noqa: ASYNC240
    assert (await driving).text == "In French."


async def test_a_person_stops_the_agent(script, runs):
    agent = script(wait())
    driving = asyncio.Task(drive(runs, job := job_of(ALONE, agent)))
    await until(lambda: agent.logged("waiting"))
    await runs.stop_member(job, "coder")
    assert (await driving).data["status"] == "failed"


def test_a_mistaken_agent_is_reported_with_its_line(runs):
    Path("team.yaml").write_text(ALONE.replace("codex", "codx"))
    with pytest.raises(TeamFileError, match=r"team\.yaml:4.*Did you mean 'codex'"):
        load_team("team.yaml")


@pytest.mark.exhaustive
async def test_a_fork_does_not_take_over_the_session(script, runs):
    agent = script(run("echo first"), end("Done."))
    await drive(runs, job := job_of(ALONE, agent))
    fork = await runs.fork(job, at=2)
    assert (await drive(runs, fork)).data["status"] == "waiting"
    assert (await approve_all(runs, fork)).text == "Done."
    first, second = agent.logged("prompts")
    assert first["session"] != second["session"]
    assert "echo first" in second["text"]
