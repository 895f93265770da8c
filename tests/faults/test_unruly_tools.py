"""Tools that hang, resist cancellation, or deal in odd or huge values."""

import asyncio
import os
import threading
from contextlib import suppress

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from tests.support.stored import contents
from tests.teams.kit import CONFIG, TASK, team_of
from victor import (
    Member,
    SqliteCheckpointer,
    TeamError,
    answer,
    approve,
    idempotent,
    reject,
    requests,
    respond,
)
from victor.testing import ScriptedModel, call


def app_of(tool, *steps, saver=None, **options):
    member = Member("m", model=ScriptedModel.by_turn(*steps, "Done."), tools=[tool], **options)
    return team_of(member).graph(saver or InMemorySaver())


class Bank:
    """The first payment goes out and gets no reply. Closing its connection then fails."""

    def __init__(self):
        self.payments = 0
        self.is_paying = asyncio.Event()

    async def pay(self) -> str:
        """Pay."""
        self.payments += 1
        if self.payments == 1:
            try:
                self.is_paying.set()
                await asyncio.Event().wait()
            finally:
                raise ConnectionError("The connection did not close cleanly.")
        return "paid"


async def test_an_error_raised_while_a_tool_times_out_leaves_its_outcome_unknown():
    bank = Bank()
    app = app_of(bank.pay, call("pay"), call("pay"), timeout=0.3)
    paused = await app.ainvoke(TASK, CONFIG)
    assert ([r["kind"] for r in requests(paused)], bank.payments) == (["outcome_unknown"], 1)


async def test_an_error_raised_while_a_tool_is_cancelled_does_not_keep_the_run_going():
    bank = Bank()
    app = app_of(bank.pay, call("pay"), call("pay"))
    running = asyncio.create_task(app.ainvoke(TASK, CONFIG))
    await bank.is_paying.wait()
    running.cancel()
    await asyncio.wait([running])
    paused = await app.ainvoke(None, CONFIG)
    assert ([r["kind"] for r in requests(paused)], bank.payments) == (["outcome_unknown"], 1)


async def test_a_tool_that_swallows_its_cancellation_is_the_last_to_run():
    calls, started = [], asyncio.Event()

    async def poll() -> str:
        """Poll."""
        calls.append(1)
        started.set()
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(5 if calls == [1] else 0)
        return "nothing"

    running = asyncio.create_task(app_of(poll, call("poll"), call("poll")).ainvoke(TASK, CONFIG))
    await started.wait()
    running.cancel()
    await asyncio.wait([running])
    assert (running.cancelled(), calls) == (True, [1])


@pytest.mark.parametrize("blocking", [False, True])
async def test_a_tool_whose_own_task_was_cancelled_has_an_unknown_outcome(blocking):
    async def fetch() -> str:
        """Fetch."""
        download = asyncio.create_task(asyncio.sleep(5))
        download.cancel()
        return await download

    app = app_of(fetch, call("fetch"))
    run = asyncio.to_thread(app.invoke, TASK, CONFIG) if blocking else app.ainvoke(TASK, CONFIG)
    assert [r["kind"] for r in requests(await run)] == ["outcome_unknown"]


async def test_a_function_whose_second_run_was_rejected_is_not_retried_unasked():
    runs = []

    async def pay(task):
        runs.append(task)
        await asyncio.sleep(5 if len(runs) == 1 else 0)
        return "paid"

    app = team_of(Member("pay", agent=pay, timeout=0.3)).graph(InMemorySaver())
    paused = await app.ainvoke(TASK, CONFIG)
    with pytest.raises(TeamError):
        await app.ainvoke(answer(paused, *map(reject, requests(paused))), CONFIG)
    paused = await app.ainvoke(None, CONFIG)
    assert ([r["kind"] for r in requests(paused)], len(runs)) == (["outcome_unknown"], 1)
    done = await app.ainvoke(answer(paused, *map(approve, requests(paused))), CONFIG)
    assert done["result"] == "paid"


async def test_a_number_beyond_64_bits_can_be_approved():
    sent = []

    def transfer(wei: int) -> str:
        """Transfer."""
        sent.append(wei)
        return "sent"

    app = app_of(transfer, call("transfer", wei=10**20), policy={"transfer": "ask"})
    paused = await app.ainvoke(TASK, CONFIG)
    await app.ainvoke(answer(paused, *map(approve, requests(paused))), CONFIG)
    assert sent == [10**20]


@pytest.mark.parametrize("value", [10**20, {"wei": 10**20}], ids=type)
async def test_a_number_beyond_64_bits_reaches_the_graph(value):
    app = team_of(Member("f", agent=lambda task: value)).graph(InMemorySaver())
    done = await app.ainvoke(TASK, CONFIG)
    assert (await app.aget_state(CONFIG)).values["result"] == done["result"]


@pytest.mark.parametrize("blocking", [False, True])
async def test_a_hung_tool_holds_no_sibling_back_and_a_person_can_supply_its_result(blocking):
    over, calls = threading.Event(), []

    def blocks() -> str:
        """Hang."""
        calls.append(1)
        return str(over.wait(100))

    async def awaits() -> str:
        """Hang."""
        calls.append(1)
        return await asyncio.Future()

    tool = blocks if blocking else awaits
    model = ScriptedModel.by_turn(call(tool.__name__), lambda messages: messages[-1].text)
    sibling = ScriptedModel("Fine.")
    members = Member("m", model=model, tools=[tool], timeout=0.5), Member("s", model=sibling)
    app = team_of(*members, formation="parallel").graph(InMemorySaver())
    try:
        paused = await app.ainvoke(TASK, CONFIG)
        sibling.assert_done()
        done = await app.ainvoke(answer(paused, respond(*requests(paused), "Given.")), CONFIG)
    finally:
        over.set()
    assert (done["team_output"]["members"]["m"]["result"], calls) == ("Given.", [1])


async def test_a_hung_idempotent_tool_fails_its_member_and_runs_again_on_resuming():
    is_up = asyncio.Event()

    @idempotent
    async def fetch() -> str:
        """Fetch."""
        return str(await is_up.wait())

    app = app_of(fetch, call("fetch"), timeout=0.5)
    with pytest.raises(TeamError, match="time-out"):
        await app.ainvoke(TASK, CONFIG)
    is_up.set()
    assert (await app.ainvoke(None, CONFIG))["result"] == "Done."


@pytest.mark.parametrize("raises", [False, True])
async def test_a_result_of_100_mb_is_cut_for_the_store_and_for_the_model(tmp_path, raises):
    def dump() -> str:
        """Dump."""
        text = os.urandom(5_000_000).hex() * 10
        if raises:
            raise ValueError(text)
        return text

    def measure(messages):
        return str(len(messages[-1].text))

    with SqliteCheckpointer(tmp_path / "store.db") as saver:
        done = await app_of(dump, call("dump"), measure, saver=saver).ainvoke(TASK, CONFIG)
    assert 1000 < int(done["result"]) < 100_000
    assert len(contents(tmp_path / "store.db")) < 2_000_000


async def test_a_safe_call_that_times_out_does_not_hide_a_siblings_unknown_outcome():
    bank = Bank()

    @idempotent
    async def fetch() -> str:
        """Fetch."""
        return await asyncio.Future()

    model = ScriptedModel([call("pay"), call("fetch")])
    member = Member("m", model=model, tools=[bank.pay, fetch], timeout=0.5)
    paused = await team_of(member).graph(InMemorySaver()).ainvoke(TASK, CONFIG)
    assert [(r["name"], r["kind"]) for r in requests(paused)] == [("pay", "outcome_unknown")]
