"""Function members that use asyncio as people do, and still get every promise."""

import asyncio
import threading

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from tests.teams.kit import CONFIG, TASK, Mail, team_of
from victor import Limits, Member, TeamError, answer, approve, reject, requests


def app_of(function, saver=None, timeout=None, **options):
    member = Member("f", agent=function, timeout=timeout)
    return team_of(member, **options).graph(saver or InMemorySaver())


async def in_a_task_group(steps):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(step) for step in steps]
    return [task.result() for task in tasks]


async def keeping_exceptions(steps):
    return await asyncio.gather(*steps, return_exceptions=True)


async def gathered(steps):
    return await asyncio.gather(*steps)


@pytest.mark.parametrize("together", [gathered, keeping_exceptions, in_a_task_group])
async def test_steps_run_together_wait_for_their_approvals(together):
    mail = Mail()

    async def send(task, ctx):
        return await together([ctx.step(to, mail.send_mail, {"to": to}, ask=True) for to in "ab"])

    app = app_of(send)
    paused = await app.ainvoke(TASK, CONFIG)
    assert (len(requests(paused)), mail.sent) == (2, [])
    done = await app.ainvoke(answer(paused, *map(approve, requests(paused))), CONFIG)
    assert done["team_output"]["value"] == ["sent to a", "sent to b"]


@pytest.mark.parametrize("together", [gathered, keeping_exceptions])
async def test_a_limit_ends_the_run_and_the_step_under_way_is_recorded(together):
    saver, sent = InMemorySaver(), []

    async def slow(to):
        await asyncio.sleep(0.05)
        sent.append(to)

    async def send(task, ctx):
        return await together([ctx.step(to, slow, {"to": to}) for to in "ab"])

    with pytest.raises(TeamError, match="max_tool_calls"):
        await app_of(send, saver, limits=Limits(max_tool_calls=1)).ainvoke(TASK, CONFIG)
    done = await app_of(send, saver).ainvoke(None, CONFIG)
    assert (requests(done), sent) == ([], ["a", "b"])


@pytest.mark.parametrize("decide", [approve, reject])
async def test_the_time_out_runs_again_after_an_answer(decide):
    async def hang(task, ctx):
        await keeping_exceptions([ctx.approve("go")])
        await asyncio.Event().wait()

    async def approver(request):
        return decide(request)

    app = app_of(hang, timeout=0.2, approver=approver)
    with pytest.raises(TeamError, match="time-out"):
        await asyncio.wait_for(app.ainvoke(TASK, CONFIG), 5)


async def test_cancelling_frees_the_thread_of_a_function_that_waits_for_a_person():
    asked, freed = asyncio.Event(), threading.Event()

    def wait(task, ctx):
        try:
            return ctx.ask("name", "Which?")
        finally:
            freed.set()

    async def approver(request):
        asked.set()
        await asyncio.Event().wait()

    running = asyncio.create_task(app_of(wait, approver=approver).ainvoke(TASK, CONFIG))
    await asked.wait()
    running.cancel()
    await asyncio.wait([running])
    assert await asyncio.to_thread(freed.wait, 5)


def circular():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize("result", [b"\xff", circular(), {(1, 2): 3}, ["\ud800"], 2**70], ids=type)
async def test_a_step_that_worked_is_done_whatever_it_returned(result):
    made = []

    async def work(task, ctx):
        await ctx.step("make", lambda: made.append(1) or result)
        return "made"

    assert (await app_of(work).ainvoke(TASK, CONFIG))["result"] == "made"
    assert made == [1]


@pytest.mark.parametrize("is_cancelled", [False, True])
async def test_leaving_a_function_to_wait_does_not_run_its_cleanup_steps(is_cancelled):
    log, asked, saver = [], asyncio.Event(), InMemorySaver()

    async def locked(task, ctx):
        await ctx.step("lock", lambda: log.append("lock"))
        try:
            await ctx.step("work", lambda: log.append("work"), ask=True)
        finally:
            await ctx.step("unlock", lambda: log.append("unlock"))

    async def approver(request):
        asked.set()
        return await asyncio.Future() if is_cancelled else None

    running = asyncio.create_task(app_of(locked, saver, approver=approver).ainvoke(TASK, CONFIG))
    await asked.wait()
    if is_cancelled:
        running.cancel()
    await asyncio.wait([running])
    await app_of(locked, saver, approver=approve).ainvoke(None, CONFIG)
    assert log == ["lock", "work", "unlock"]


@pytest.mark.parametrize("wraps", [False, True])
async def test_a_failed_step_is_retried_even_if_another_came_after_it(wraps):
    log = []

    def work():
        log.append("work")
        if log == ["work"]:
            raise ConnectionError

    async def tidy_up(task, ctx):
        try:
            await (in_a_task_group if wraps else gathered)([ctx.step("work", work)])
        finally:
            await ctx.step("tidy", lambda: log.append("tidy"))

    app = app_of(tidy_up)
    with pytest.raises(TeamError):
        await app.ainvoke(TASK, CONFIG)
    await app.ainvoke(None, CONFIG)
    assert log == ["work", "tidy", "work"]
