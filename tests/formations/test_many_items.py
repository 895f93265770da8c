"""More items than start at once."""

import asyncio
import gc
import warnings

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from tests.teams.kit import CONFIG, team_of
from victor import Limits, Member, approve, requests

pytestmark = pytest.mark.anyio
ITEMS = {"items": list(range(150))}


async def test_few_items_are_under_way_at_a_time_and_they_start_in_order():
    tasks, started = [], []

    async def work(item):
        tasks.append(len(asyncio.all_tasks()))
        started.append(item)
        return item

    team = team_of(Member("m", agent=work), formation="parallel", limits=Limits(max_parallel=1))
    output = await team.ainvoke(ITEMS)
    assert started == output["team_output"]["items"] == ITEMS["items"]
    assert max(tasks) < 75


async def test_as_many_items_work_at_once_as_the_limit_allows():
    barrier = asyncio.Barrier(150)

    async def work(item):
        await barrier.wait()
        return item

    team = team_of(Member("m", agent=work), formation="parallel", limits=Limits(max_parallel=150))
    assert (await team.ainvoke(ITEMS))["team_output"]["items"] == ITEMS["items"]


async def test_items_that_wait_for_a_person_hold_no_later_one_back():
    done = []

    async def work(item, ctx):
        if item < 100:
            await ctx.approve("go", {"item": item})
        await ctx.step("do", lambda: done.append(item))
        return item

    app = team_of(Member("m", agent=work), limits=Limits(max_parallel=2)).graph(InMemorySaver())
    asked = requests(await app.ainvoke(ITEMS, CONFIG))
    assert (len(asked), sorted(done)) == (100, ITEMS["items"][100:])
    await app.ainvoke(Command(resume={"decisions": [*map(approve, asked)]}), CONFIG)
    assert sorted(done) == ITEMS["items"]


async def test_a_cancel_ends_the_items_that_have_started_and_starts_no_other():
    working, started = asyncio.Event(), []

    async def work(item):
        started.append(item)
        working.set()
        await asyncio.Event().wait()

    team = team_of(Member("m", agent=work), limits=Limits(max_parallel=1))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run = asyncio.Task(team.ainvoke(ITEMS))
        await working.wait()
        run.cancel()
        await asyncio.wait([run])
        del run
        gc.collect()
    assert started == [0]
    assert not [each for each in caught if "never awaited" in str(each.message)]
