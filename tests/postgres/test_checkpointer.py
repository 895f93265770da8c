"""`PostgresCheckpointer` under a user's own graph, in a database that has no cluster."""

import asyncio
import gc
import json
import math
import multiprocessing
import subprocess
import sys

import psycopg
import pytest
from click.testing import CliRunner
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from tests.postgres.bank import CONFIG, Bank
from tests.support.fleet import until
from victor import (
    ConfigurationError,
    PostgresCheckpointer,
    RunBusyError,
    StoreError,
    answer,
    approve,
    requests,
)
from victor.cli import main
from victor.cluster import open_runs
from victor.runs import Job, Runs
from victor.tui.app import VictorApp

TASK = {"task": "Pay."}


@pytest.fixture
def url(fresh_postgres_url):
    return fresh_postgres_url


@pytest.fixture
def saver(url):
    with PostgresCheckpointer(url) as saver:
        yield saver


@pytest.fixture
def stock(url):
    with PostgresSaver.from_conn_string(url) as stock:
        stock.setup()
        yield stock


def approval(paused):
    return answer(paused, *map(approve, requests(paused)))


def sql(url, query):
    with psycopg.connect(url, autocommit=True) as connection:
        return connection.execute(query).fetchall()


async def approved(saver, bank):
    runs = Runs.on(saver)
    await bank.graph.ainvoke(TASK, CONFIG)
    [waiting] = await runs.requests()
    await runs.answer(waiting.run, waiting.request.id, {"type": "approve"})
    return runs


async def until_state(runs, state):
    async def has_it():
        return (await runs.find()).state == state

    await until(has_it, state, patience=5)


def test_one_object_serves_blocking_calls_and_any_loop_and_stores_a_nul(saver, url):
    bank = Bank(saver, answer="Paid\0.")
    paused = asyncio.run(bank.graph.ainvoke(TASK, CONFIG))
    assert bank.graph.invoke(approval(paused), CONFIG)["result"] == "Paid\0."
    assert asyncio.run(bank.graph.aget_state(CONFIG)).values["result"] == "Paid\0."
    assert asyncio.run(Runs.on(saver).find()).state == "finished"
    assert sql(url, "SELECT to_regnamespace('dbos')") == [(None,)]


def test_what_jsonb_cannot_hold_is_stored_as_the_stock_saver_reads_it(saver, stock):
    values = {"text": "a\0b", "ratio": math.inf, "plain": "text"}
    versions = dict.fromkeys(values, "1")
    checkpoint = {**empty_checkpoint(), "channel_values": values, "channel_versions": versions}
    place = {"configurable": {"thread_id": "t", "checkpoint_ns": ""}}
    assert stock.get(saver.put(place, checkpoint, {}, versions))["channel_values"] == values


async def test_a_double_click_is_refused_as_busy_and_pays_once(saver, url):
    bank = Bank(saver, is_open=False)
    click = approval(await bank.graph.ainvoke(TASK, CONFIG))
    first = asyncio.ensure_future(bank.graph.ainvoke(click, CONFIG))
    await until(bank.arrived.is_set)
    async with PostgresCheckpointer(url) as other:
        for graph in (bank.graph, Bank(other).graph):
            with pytest.raises(RunBusyError, match="is busy"):
                await graph.ainvoke(click, CONFIG)
        assert (await Runs.on(other).find()).state == "running"
        bank.gate.set()
        assert (await first)["result"] == "Paid."
        assert (await Bank(other).graph.ainvoke(None, CONFIG))["result"] == "Paid."
    assert (bank.payments, await Runs.on(saver).requests()) == (1, [])


async def test_a_cancelled_caller_leaves_the_run_free(saver):
    bank = Bank(saver, is_open=False)
    runs = await approved(saver, bank)
    caller = asyncio.ensure_future(bank.graph.ainvoke(None, CONFIG))
    await until(bank.arrived.is_set)
    # A web framework cancels again and again, so that nothing can be awaited while tidying up.
    while caller.cancel():  # noqa: ASYNC110
        await asyncio.sleep(0)
    bank.gate.set()

    async def is_free():
        return not (await runs.find()).is_live

    await until(is_free, patience=5)
    await bank.graph.ainvoke(None, CONFIG)
    assert bank.payments == 1


@pytest.mark.exhaustive
async def test_a_killed_callers_run_is_resumed_at_once(saver, url, pytestconfig):
    runs = await approved(saver, bank := Bank(saver))
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "tests.postgres.bank", url),
        cwd=pytestconfig.rootpath,
        stdout=subprocess.PIPE,
    )
    try:
        assert await child.stdout.readline() == b"paying\n"
        with pytest.raises(RunBusyError):
            await bank.graph.ainvoke(None, CONFIG)
    finally:
        child.kill()
        await child.wait()
    await until_state(runs, "crashed")
    await bank.graph.ainvoke(None, CONFIG)
    [waiting] = await runs.requests()
    assert (waiting.request.question.kind, bank.payments) == ("outcome_unknown", 0)


@pytest.mark.exhaustive
async def test_a_live_run_is_held_again_after_an_outage(saver, postgres):
    bank = Bank(saver, is_open=False)
    runs = await approved(saver, bank)
    first = asyncio.ensure_future(bank.graph.ainvoke(None, CONFIG))
    await until(bank.arrived.is_set)
    await asyncio.to_thread(postgres.restart)
    await until_state(runs, "running")
    with pytest.raises(RunBusyError, match="is busy"):
        await bank.graph.ainvoke(None, CONFIG)
    bank.gate.set()
    assert ((await first)["result"], bank.payments) == ("Paid.", 1)


async def test_a_caller_on_the_stock_saver_that_takes_over_fences_this_one(saver, stock):
    bank = Bank(saver, is_open=False)
    await approved(saver, bank)
    first = asyncio.ensure_future(bank.graph.ainvoke(None, CONFIG))
    await until(bank.arrived.is_set)
    await asyncio.to_thread(Bank(stock).graph.invoke, None, CONFIG)
    bank.gate.set()
    with pytest.raises(RunBusyError, match="taken over"):
        await first


@pytest.mark.parametrize("is_adopted", [False, True])
def test_the_command_keeps_up_with_a_service_on_the_stock_saver(stock, saver, url, is_adopted):
    def victor(*arguments):
        result = CliRunner().invoke(main.victor, [*arguments, "--db", url, "--json"])
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    bank = Bank(stock)
    bank.graph.invoke(TASK, CONFIG)
    if is_adopted:
        saver.get(CONFIG)
    [run] = victor("runs", "--label", "tenant=acme")
    assert (run["thread"], run["team"], run["state"]) == ("order", "bank", "waiting")
    victor("approve", victor("approvals")[0]["id"])
    bank.graph.invoke(None, CONFIG)
    bank.graph.invoke(TASK, {"configurable": {"thread_id": "later"}})
    assert [run["state"] for run in victor("runs")] == ["waiting", "finished"]
    assert victor("show", run["id"])["result"] == "Paid."
    stock.delete_thread("later")
    assert ([run["thread"] for run in victor("runs")], victor("approvals")) == (["order"], [])
    assert sql(url, "SELECT to_regnamespace('dbos')") == [(None,)]
    assert bool(sql(url, "SELECT 1 FROM pg_class WHERE relname LIKE 'victor%'")) == is_adopted


async def test_a_service_writes_on_while_its_tables_are_indexed(stock, saver, url):
    building = "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
    with psycopg.connect(url) as slow:
        slow.execute("DELETE FROM checkpoint_writes")
        adopting = asyncio.ensure_future(Runs.on(saver).list())
        await until(lambda: sql(url, building))
        stock.conn.execute("SET lock_timeout = '1s'")
        await asyncio.to_thread(Bank(stock).graph.invoke, TASK, CONFIG)
    assert [run.state for run in await adopting] == ["waiting"]


async def test_the_tui_shows_a_services_run_to_its_end(saver, url):
    bank = Bank(saver)
    click = approval(await bank.graph.ainvoke(TASK, CONFIG))
    async with open_runs(url) as runs:
        app = VictorApp(runs, run=(run := await runs.find()))
        async with app.run_test():
            state = app.open(run).state
            await until(lambda: state.requests)
            await bank.graph.ainvoke(click, CONFIG)
            await until(lambda: state.status == "completed")
    assert state.lanes["payer"].state == "done"


async def test_without_dbos_a_run_is_not_queued_and_the_extra_is_named(url, monkeypatch):
    monkeypatch.setitem(sys.modules, "dbos", None)
    async with open_runs(url) as runs:
        with pytest.raises(ConfigurationError, match=r"victor-teams\[cluster\]"):
            await runs.submit(Job.new("team.yaml", "Go."))
        assert await runs.list() == []


def test_a_damaged_journal_hides_no_other(stock, saver, url):
    for thread in ("sound", "damaged"):
        Bank(stock).graph.invoke(TASK, {"configurable": {"thread_id": thread}})
    sql(url, "UPDATE checkpoint_writes SET blob = 'x' WHERE thread_id = 'damaged' RETURNING 1")
    assert [run.thread for run in asyncio.run(Runs.on(saver).list())] == ["sound"]


async def test_a_checkpointer_that_is_dropped_closes_its_connections(url):
    await Bank(PostgresCheckpointer(url)).graph.ainvoke(TASK, CONFIG)

    def is_alone():
        gc.collect()
        return (
            len(sql(url, "SELECT pid FROM pg_stat_activity WHERE datname = current_database()"))
            == 1
        )

    await until(is_alone, patience=5)


def test_a_forked_child_makes_connections_of_its_own(saver):
    bank = Bank(saver)
    click = approval(bank.graph.invoke(TASK, CONFIG))
    child = multiprocessing.get_context("fork").Process(
        target=bank.graph.invoke, args=(click, CONFIG), daemon=True
    )
    child.start()
    child.join(30)
    assert bank.graph.get_state(CONFIG).values["result"] == "Paid."


def test_a_database_that_is_not_there_is_named_without_its_password(postgres):
    with PostgresCheckpointer(postgres.url("missing") + "&password=hunter2hunter2") as saver:
        with pytest.raises(StoreError, match='"missing" does not exist') as error:
            Bank(saver).graph.invoke(TASK, CONFIG)
        assert "hunter2" not in str(error.value)


@pytest.mark.exhaustive
async def test_every_capability_conforms(saver):
    @checkpointer_test(name="PostgresCheckpointer")
    async def opened():
        yield saver

    results = (await validate(opened)).results

    assert results["prune"].passed
    assert {name: result.failures for name, result in results.items() if result.failures} == {}


async def test_journals_pass_through_a_serializer_that_encrypts(url):
    class Reversing:
        def encrypt(self, plaintext):
            return "reversed", plaintext[::-1]

        def decrypt(self, name, ciphertext):
            return ciphertext[::-1]

    async with PostgresCheckpointer(url, serde=EncryptedSerializer(Reversing())) as saver:
        await approved(saver, bank := Bank(saver))
        assert (await bank.graph.ainvoke(None, CONFIG))["result"] == "Paid."
    query = "SELECT DISTINCT type FROM checkpoint_writes WHERE channel = 'victor'"
    assert (sql(url, query), sql(url, "SELECT id FROM victor_runs")) == ([("bytes+reversed",)], [])
