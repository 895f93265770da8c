import asyncio
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.runs.driving import APPROVE, approve_all, drive, first_request, start
from tests.runs.projects import logged
from victor import SqliteCheckpointer
from victor.errors import ConfigurationError, RunBusyError
from victor.runs import Job, Runs, launch


@pytest.fixture
def other(runs):
    """The same store, as another process would open it."""
    with SqliteCheckpointer("project.db") as saver:
        yield Runs.on(saver)


@pytest.mark.parametrize("answerer", ["runs", "other"])
async def test_an_attended_run_stays_live_for_its_answer(runs, answerer, request):
    answerer, job = request.getfixturevalue(answerer), Job.new("teams.py:notice", "Announce.")
    driving = asyncio.create_task(drive(runs, job, attended=True))
    asked = await first_request(answerer)
    following = asyncio.create_task(collect(answerer.follow(job)))
    with pytest.raises(RunBusyError, match="busy"):
        await drive(answerer, job.changed(limits={"max_model_calls": 1}))
    await answerer.answer(job, asked.id, APPROVE)

    assert (await driving).text == "Sent to all."
    assert await following == await runs.history(job)
    assert "team_resume" not in [action.kind for action in await following]
    assert await runs.job(job) == job


async def test_a_teams_own_approver_is_asked_before_the_person(runs):
    job = Job.new("teams.py:screened", "Announce.")
    async for action in runs.drive(job, attended=True):
        if action.kind == "member_awaiting_approval" and action.data["args"]["to"] == "second":
            await runs.answer(job, action.data["id"], {"type": "reject"})

    assert (logged("sent.txt"), action.data["status"]) == (["'first' x1"], "completed")


async def collect(actions):
    return [action async for action in actions]


async def test_an_answer_that_comes_as_the_run_leaves_is_taken_up(runs, monkeypatch):
    async def answered_late(*arguments, events=launch.events):
        async for action in events(*arguments):
            yield action
        for waiting in await runs.requests():
            await runs.answer(waiting.run, waiting.request.id, APPROVE)

    monkeypatch.setattr(launch, "events", answered_late)

    assert (await drive(runs, Job.new("teams.py:notice", "Announce."))).text == "Sent to all."


@pytest.mark.parametrize(("stop", "state"), [("pause", "paused"), ("cancel", "cancelled")])
async def test_a_run_stopped_from_elsewhere_resumes(runs, other, stop, state):
    job = Job.new("teams.py:notice", "Announce.")
    driving = asyncio.create_task(drive(runs, job, attended=True))
    await first_request(other)
    await getattr(other, stop)(job)

    assert (await driving).data["status"] == (await other.get(job)).state == state
    assert (await approve_all(runs, job)).text == "Sent to all."
    assert logged("calls.txt") == ["writer", "sender", "sender"]


async def test_cancelling_the_consumer_leaves_a_paused_run(runs):
    job = Job.new("teams.py:notice", "Announce.")
    driving = asyncio.create_task(drive(runs, job, attended=True))
    asked = await first_request(runs)
    driving.cancel()
    await asyncio.wait([driving])

    assert (await runs.get(job)).state == "paused"
    assert await first_request(runs) == asked


async def test_a_cancelled_runs_requests_leave_the_list(runs):
    job = await start(runs, "notice")
    await runs.cancel(job)

    assert await runs.requests() == []
    assert len(await runs.requests(job)) == 1


async def test_a_finished_run_is_neither_driven_nor_cancelled(runs):
    job = await start(runs, "plain")

    for refused in (drive(runs, job), runs.cancel(job)):
        with pytest.raises(ConfigurationError, match="is over"):
            await refused
    assert (await runs.get(job)).state == "finished"


async def test_a_grant_covers_later_calls_until_it_is_withdrawn(runs):
    granted, withdrawn = await start(runs, "twice"), await start(runs, "twice")
    for job in (granted, withdrawn):
        await runs.grant(job, "sender", "send_mail")
    await runs.grant(withdrawn, "sender", "send_mail", on=False)

    assert (await drive(runs, granted)).text == "Sent to second."
    assert (await drive(runs, withdrawn)).data["status"] == "waiting"


async def test_follow_ups_and_their_forks_carry_the_conversation(runs):
    first = await start(runs, "chat", "One")
    second = await runs.follow_up(first, "Two")
    heard = "Repeat. | One | Repeat. | One | Two"

    assert (await drive(runs, second)).text == heard
    assert second.thread == first.thread
    assert (await drive(runs, await runs.fork(second, 0))).text == heard
    assert (await drive(runs, await runs.follow_up(first, "Two"))).text == heard


async def test_only_an_answer_can_be_followed_up(runs):
    with pytest.raises(ConfigurationError, match="Resume it first"):
        await runs.follow_up(await start(runs, "notice"), "And?")


async def test_a_failure_is_left_to_resume_even_where_the_team_would_return_it(runs):
    job = await start(runs, "failing")
    Path("go").touch()  # noqa: ASYNC240

    assert (await drive(runs, job)).text == "Printed."
    assert logged("calls.txt") == ["writer"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"limits": {"max_model_call": 3}}, "Did you mean 'max_model_calls'"),
        ({"limits": {"max_parallel": 0}}, "at least 1"),
        ({"limits": {"max_cost": 1.0}}, "no price"),
        ({"instructions": {"parot": "Hush."}}, "Did you mean 'parrot'"),
        ({"model": "openai:any"}, "OPENAI_API_KEY"),
        ({"team": "teams.py:shared", "items": ("a",)}, "takes no items"),
        ({"team": "teams.py:rely"}, "Did you mean 'relay'"),
    ],
)
async def test_a_job_that_cannot_work_leaves_nothing_behind(runs, change, message):
    with pytest.raises(ConfigurationError, match=message):
        await drive(runs, replace(Job.new("teams.py:relay", "Go."), **change))

    assert list(runs.saver.list(None)) == []


async def test_a_prefix_must_name_one_run(runs):
    for id in ("aa1", "aa2"):
        await drive(runs, replace(Job.new("teams.py:plain", "Go."), id=id))

    assert (await runs.find("AA1")).id == "aa1"
    assert (await runs.find()).id == "aa2"
    with pytest.raises(ConfigurationError, match=r"Several runs.*aa2 and aa1"):
        await runs.find("aa")
    with pytest.raises(ConfigurationError, match="No run"):
        await runs.find("%")
