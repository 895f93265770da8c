import asyncio

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from tests.runs.driving import APPROVE, approve_all, drive
from victor import (
    ConfigurationError,
    Member,
    PostgresCheckpointer,
    SqliteCheckpointer,
    UnifiedTeamCoordinator,
)
from victor.runs import Job, Runs
from victor.testing import ScriptedModel, call


def send() -> str:
    """Send the mail."""
    return "sent"


def sender(id):
    model = ScriptedModel.by_turn(call("send"), "Sent.")
    return Member(id, model=model, tools=[send], policy={"send": "ask"})


TEAM = UnifiedTeamCoordinator("parallel", [sender("a"), sender("b")])


@pytest.fixture(params=["sqlite", "postgres", "memory"])
def saver(request, project):
    """One for each way of listing."""
    if request.param == "memory":
        yield InMemorySaver()
    elif request.param == "sqlite":
        with SqliteCheckpointer("project.db") as saver:
            yield saver
    else:
        with PostgresCheckpointer(request.getfixturevalue("fresh_postgres_url")) as saver:
            yield saver


def config(thread, **labels):
    return {"configurable": {"thread_id": thread, "victor_labels": labels}}


async def test_runs_and_requests_are_filtered_and_paged(saver):
    graph, runs, acme = TEAM.graph(saver), Runs.on(saver), {"tenant": "acme"}
    for thread, tenant, tier in ("1", "acme", "gold"), ("2", "gold", "acme"), ("3", "acme", "é'%"):
        await graph.ainvoke({"task": "Go."}, config(thread, tenant=tenant, tier=tier))

    async def threads(**conditions):
        return [run.thread for run in await runs.list(**conditions)]

    assert await threads(labels=acme) == ["3", "1"]
    assert await threads(labels={**acme, "tier": "é'%"}) == ["3"]
    assert await threads(labels={"tenant": "acm"}) == []
    [first] = await runs.list(labels=acme, limit=1)
    assert first.labels == {"tenant": "acme", "tier": "é'%"}
    assert await threads(labels=acme, after=first.cursor) == ["1"]
    assert await runs.requests(first, labels={"tenant": "gold"}) == []

    # A reviewer works through the pages, which changes the runs behind the cursor.
    seen, cursor = [], None
    while page := await runs.requests(labels=acme, after=cursor, limit=1):
        [waiting] = page
        seen.append((waiting.run.thread, waiting.request.member))
        if len(seen) % 2:
            await runs.answer(waiting.run, waiting.request.id, APPROVE)
            await graph.ainvoke(None, config(waiting.run.thread))
        cursor = waiting.cursor
    assert [thread for thread, _ in seen] == ["3", "3", "1", "1"]
    assert len(set(seen)) == 4
    assert sorted(await threads(labels=acme)) == ["1", "3"]

    await runs.delete("3")
    assert await threads(labels=acme) == ["1"]
    for wrong in {"after": "yesterday"}, {"limit": -1}, {"labels": {"tenant": 7}}:
        for listing in (runs.list, runs.requests):
            with pytest.raises(ConfigurationError):
                await listing(**wrong)


async def test_a_client_that_reconnects_after_each_event_gets_each_once(saver):
    graph, runs = TEAM.graph(saver), Runs.on(saver)
    await graph.ainvoke({"task": "Go."}, config("1"))
    await runs.send(run := await runs.find(), "Hurry.")
    seen = [action async for action in runs.follow(run, after=0)]
    assert [action async for action in runs.follow(run, after=seen[-1].seq)] == []

    for waiting in await runs.requests():
        await runs.answer(run, waiting.request.id, APPROVE)
    resumed = asyncio.ensure_future(graph.ainvoke(None, config("1")))
    while seen[-1].data.get("status") != "completed" or seen[-1].kind != "team_end":
        connection = runs.follow(run, after=seen[-1].seq, forever=True)
        seen.append(await anext(connection))
        await connection.aclose()
    await resumed
    assert seen == await runs.history(run)
    assert [action.kind for action in seen].count("message_sent") == 1


@pytest.mark.parametrize("labels", ["acme", {"id": 7}, {"": "x"}, {"a=b": "x"}, {"a": "\0"}])
def test_labels_that_could_not_be_found_again_are_refused_before_a_run_begins(labels):
    graph = TEAM.graph(saver := InMemorySaver())
    with pytest.raises(ConfigurationError, match=r"[Ll]abel"):
        graph.invoke({"task": "Go."}, {"configurable": {"thread_id": "1", "victor_labels": labels}})
    assert asyncio.run(Runs.on(saver).list()) == []


async def test_a_follow_up_and_a_fork_keep_a_jobs_labels(runs):
    job = Job.new("teams.py:notice", "Go.", labels={"tenant": "acme"})
    await drive(runs, job)
    await approve_all(runs, job)
    await runs.fork(job, 1)
    await drive(runs, await runs.follow_up(job, "Again."))
    assert len(await runs.list(labels={"tenant": "acme"})) == 3
