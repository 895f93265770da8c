import asyncio
from pathlib import Path

import pytest

from tests.runs.driving import APPROVE, approve_all, drive, first_request, start
from tests.runs.projects import logged
from victor.calls.traits import traits_of
from victor.errors import ConfigurationError
from victor.runs import Job
from victor.runs.forks import CHANGING
from victor.tools import file_tools, shell


def ids(runs):
    return {run.id for run in runs}


async def test_a_fork_at_each_step_does_only_what_came_after_and_asks_again(runs):
    job = await start(runs, "notice")
    await runs.grant(job, "sender", "send_mail")
    await drive(runs, job)
    original = await runs.history(job)
    assert [(step.member, step.text) for step in await runs.steps(job)] == [
        ("writer", "We are down."),
        ("sender", "calls send_mail"),
        ("sender", 'send_mail {"to":"all"}'),
        ("sender", "Sent to all."),
    ]

    for at, model_calls, asks in [(0, 3, 1), (1, 2, 1), (2, 1, 1), (3, 1, 0), (4, 0, 0)]:
        calls, sent = len(logged("calls.txt")), len(logged("sent.txt"))
        fork = await runs.fork(job, at)
        assert (await runs.get(fork)).state == "paused"
        ending = await drive(runs, fork)
        assert len(logged("sent.txt")) == sent
        assert len(await runs.requests(fork)) == asks
        assert (await approve_all(runs, fork) if asks else ending).text == "Sent to all."
        assert len(logged("calls.txt")) == calls + model_calls
        assert len(logged("sent.txt")) == sent + asks
        assert (await runs.journal(fork)).view.usage[""].model_calls == 3
    assert await runs.history(job) == original


async def test_an_approval_given_before_the_step_does_not_reach_a_call_that_ran_after_it(runs):
    job = Job.new("teams.py:crossing", "Go.")
    driving = asyncio.create_task(drive(runs, job))
    await runs.answer(job, (await first_request(runs)).id, APPROVE)
    await driving
    steps, history = await runs.steps(job), await runs.history(job)
    at = next(step for step in steps if step.member == "inner/watcher")
    kinds = [(action.kind, action.member) for action in history]
    assert kinds.index(("request_closed", "sender")) < kinds.index(("turn_end", "inner/watcher"))

    fork = await runs.fork(job, at.number)
    await drive(runs, fork)

    [waiting] = await runs.requests(fork)
    assert (waiting.request.question.kind, waiting.request.question.name) == ("approval", "hold")


async def test_a_fork_keeps_a_graph_member_that_had_answered(runs):
    fork = await runs.fork(await start(runs, "agents"), 1)

    assert (await drive(runs, fork)).text.endswith("We are down.")
    assert logged("calls.txt") == ["agent"]


async def test_a_fork_from_inside_a_graph_member_is_refused_with_the_steps_around_it(runs):
    job = await start(runs, "looking")

    for at in (2, 3):
        with pytest.raises(ConfigurationError, match=r"graph member 'agent'.* steps: 0-1, 4-5\.$"):
            await runs.fork(job, at)
    assert len(await runs.list()) == 1
    for at in (1, 4):
        assert (await drive(runs, await runs.fork(job, at))).data["status"] == "completed"


async def test_a_write_that_never_started_stands_in_no_forks_way(runs):
    fork = await runs.fork(await start(runs, "stumbling"), 0)

    assert (await drive(runs, fork)).text == "Sorry."


def test_forks_know_every_built_in_tool_that_changes_files():
    tools = [*file_tools(), shell]

    assert {tool.name for tool in tools if not traits_of(tool).read_only} == set(CHANGING)


async def test_a_fork_can_keep_what_a_function_member_returned(runs):
    job = await start(runs, "released")
    assert [step.kind for step in await runs.steps(job)] == ["result", "reply"]

    fork = await runs.fork(job, 1, instructions={"parrot": "Shout."})

    said = (await drive(runs, fork)).text
    assert (said.partition("\n")[0], said.rpartition(" | ")[2]) == ("Shout.", "Released.")
    assert len(logged("watched")) == 1


async def test_a_fork_takes_other_instructions(runs):
    fork = await runs.fork(await start(runs, "relay"), 1, instructions={"parrot": "Shout."})

    assert (await drive(runs, await runs.job(fork))).text.startswith("Shout.")
    assert logged("calls.txt") == ["writer"]


@pytest.mark.parametrize("at", [-1, 3])
async def test_a_step_that_does_not_exist_is_refused(runs, at):
    with pytest.raises(ConfigurationError, match="Choose 0 to 2"):
        await runs.fork(await start(runs, "relay"), at)
    assert len(await runs.list()) == 1


async def test_a_fork_from_before_a_write_to_a_shared_folder_is_refused(runs):
    job = await start(runs, "shared")

    with pytest.raises(ConfigurationError, match=r"these steps: 2-4\. .* --current-files"):
        await runs.fork(job, 1)
    for fork in (await runs.fork(job, 2), await runs.fork(job, 1, current_files=True)):
        assert (await drive(runs, fork)).data["status"] == "completed"


async def test_an_isolated_fork_has_the_files_of_its_step_or_is_refused(runs):
    job = await start(runs, "isolated")
    fork = await runs.fork(job, 4)
    assert (await runs.changes(fork)).files == ["a.txt"]
    (await runs.changes(job)).discard()

    await drive(runs, fork)

    assert (await runs.changes(fork)).files == ["a.txt", "b.txt"]
    with pytest.raises(ConfigurationError, match="No step can be forked"):
        await runs.fork(job, 4)


async def test_prune_spares_what_is_unfinished_recent_or_shares_a_thread_with_such(runs):
    done, waiting, failed, cancelled = [
        await start(runs, team) for team in ("plain", "notice", "failing", "notice")
    ]
    await runs.cancel(cancelled)
    begun = await start(runs, "plain")
    paused = (await runs.follow_up(begun, "More.")).changed(limits={"max_model_calls": 0})
    await drive(runs, paused)

    assert await runs.prune(older_than=3600) == []
    assert ids(await runs.prune(dry_run=True)) == ids(await runs.prune()) == {done.id}
    assert ids(await runs.prune(cancelled=True)) == {cancelled.id}
    assert ids(await runs.list()) == {waiting.id, failed.id, begun.id, paused.id}
    assert list(runs.saver.list({"configurable": {"thread_id": done.thread}})) == []


async def test_prune_spares_changes_until_they_are_applied(runs):
    job = await start(runs, "isolated")
    assert await runs.prune() == []

    changes = await runs.changes(job)
    changes.apply()

    assert ids(await runs.prune()) == {job.id}
    assert not Path(changes.layout.home).exists()  # noqa: ASYNC240
    assert logged("b.txt") == ["B"]


async def test_prune_spares_a_thread_that_is_taken_up_while_it_works(runs, monkeypatch):
    older, newer = await start(runs, "plain"), await start(runs, "plain")
    delete = runs.delete

    async def delete_slowly(thread):
        further = await runs.follow_up(older, "More.")
        await drive(runs, further.changed(limits={"max_model_calls": 0}))
        await delete(thread)

    monkeypatch.setattr(runs, "delete", delete_slowly)

    assert ids(await runs.prune()) == {newer.id}
    assert len(await runs.list(thread=older.thread)) == 2


async def test_prune_spares_a_run_whose_files_are_on_another_machine(runs, monkeypatch):
    job = await start(runs, "isolated")
    (await runs.changes(job)).discard()
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr("socket.gethostname", lambda: "another machine")
        assert await runs.prune() == []

    assert ids(await runs.prune()) == {job.id}
