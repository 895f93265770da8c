import asyncio
import itertools
import signal
import sys
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from tests.contract.harness import FileWorld, World, failing, finish, new_thread, recorded_requests
from tests.contract.stores import Store, open_store
from tests.portfolio import killed
from tests.portfolio.scripts import (
    TASK,
    always,
    declare,
    portfolio,
    propose,
    replier,
    share,
    solve,
    worker,
)
from victor import Member, StoreError, answer, requests, respond
from victor.testing import call


def build(world):
    """`a` splits after its work, `b` retires on what `a` tells it, and `y` answers."""

    def act(seen):
        return call("act", what=f"{seen.team} at {seen.turn}")

    scripts = {
        "a": [declare("logs"), act, share("Noisy.", to=["b"]), propose("split", "a", "xy")],
        "b": lambda seen: (
            [propose("retire", "b", open_work="stop")] if "Noisy." in seen.text else []
        ),
        "x": [declare("rows", scope=["db"]), act, share("Clean.")],
        "y": [act, *solve()],
    }
    member = Member("worker", model=world.model("worker", replier(scripts)), tools=[world.act])
    judge = Member("judge", model=world.model("judge", lambda _: {"accepted": True}))
    return portfolio([member, judge], "ab", verifier="judge", check=None, reserve=1)


async def test_a_portfolio_stopped_at_any_write_repeats_nothing_and_doubles_nothing():
    store = Store(InMemorySaver())
    for stop in itertools.count():
        world, config, (number, after) = World(), new_thread(), divmod(stop, 2)
        try:
            with failing(number + 1, after=after):
                await finish(build, world, store, config, TASK)
            break
        except StoreError:
            recorded = await recorded_requests(store, config["configurable"]["thread_id"])
        before = world.count("model")
        output = await finish(build, world, store, config, TASK)

        report = output["team_output"]["portfolio"]
        assert output["result"] == "the cache"
        assert set(world.count("effect").values()) == {1}
        assert not recorded & (world.count("model") - before).keys(), "a recorded call ran again"
        changes = [(d["change"], d["state"]) for d in report["decisions"]]
        assert changes.count(("split a into x, y", "applied")) == 1
        assert [team["charter"] for team in report["teams"].values()] == [
            "a@1",
            "b@1",
            "x@1",
            "y@1",
        ]
        claims = [finding["claim"] for finding in report["findings"]]
        assert len(claims) == len(set(claims))
    assert number > 15


async def test_a_split_that_is_killed_while_it_drains_waits_until_the_old_call_is_settled(tmp_path):
    place, log = tmp_path / "runs.db", tmp_path / "world.jsonl"
    child = await asyncio.create_subprocess_exec(
        sys.executable, "-m", killed.__name__, place, log, cwd=Path(__file__).parents[2]
    )
    assert await child.wait() == -signal.SIGKILL
    async with open_store("victor", place) as store:
        world = FileWorld(log)
        app = killed.build(world).graph(store.saver)
        paused = await app.ainvoke(TASK, killed.CONFIG)
        (request,) = requests(paused)
        assert (request["kind"], [*world.count("effect")]) == ("outcome_unknown", ["a writes"])
        done = await app.ainvoke(answer(paused, world.decide(request)), killed.CONFIG)
    assert world.count("effect") == {"a writes": 1, "y writes": 1}
    assert [d["state"] for d in done["team_output"]["portfolio"]["decisions"]] == ["applied"]


async def test_a_call_that_a_crash_and_a_stop_left_unsettled_is_reported():
    writing, fenced = asyncio.Event(), asyncio.Event()

    async def write() -> str:
        """Write to the database."""
        writing.set()
        await asyncio.Event().wait()

    async def stop_a(seen):
        await writing.wait()
        return propose("retire", "a", open_work="stop")(seen)

    async def until_fenced(seen):
        if "a (draining" in seen.text:
            fenced.set()
            return "Done."
        return call("read_portfolio")

    member = worker(tools=[write], a=[call("write")], b=[stop_a, *[until_fenced] * 30])
    team = portfolio([member], "ab", {"on_failure": "return"}, decider=always, reserve=1)
    app, config = team.graph(InMemorySaver()), new_thread()
    running = asyncio.create_task(app.ainvoke(TASK, config))
    await fenced.wait()
    running.cancel()
    await asyncio.wait([running])

    report = (await app.ainvoke(None, config))["team_output"]["portfolio"]
    assert report["teams"]["a"]["state"] == "retired"
    assert (
        "a/worker's call of write was cut short, and may have had an effect"
        in report["open_questions"]
    )


async def test_a_cancelled_portfolio_keeps_its_claims_and_asks_about_the_call_under_way():
    started = asyncio.Event()

    async def write() -> str:
        """Write to the database."""
        started.set()
        await asyncio.Event().wait()

    steps = [declare("fill", scope=["db"]), call("write"), share("the cache", answers=True)]
    member, config = worker(tools=[write], a=steps), new_thread()
    app = portfolio([member], "a").graph(InMemorySaver())
    running = asyncio.create_task(app.ainvoke(TASK, config))
    await started.wait()
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running

    paused = await app.ainvoke(None, config)
    (request,) = requests(paused)
    assert (request["member"], request["kind"]) == ("a/worker", "outcome_unknown")
    done = await app.ainvoke(answer(paused, respond(request, "written")), config)
    assert done["team_output"]["portfolio"]["open_questions"] == []
    turns = [len(request.messages) for request in member.model.calls]
    assert turns == sorted(set(turns))
