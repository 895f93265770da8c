"""Pending requests among many runs, on `PostgresCheckpointer`.

Two runs are real, one finished and one waiting. SQL copies their rows, journals included.
"""

import asyncio
import statistics
from collections.abc import Awaitable, Callable, Sized

import psycopg
from psycopg import sql

from scripts.benchmarks.measuring import Target, show, wall
from tests.support.postgres import Postgres
from victor import Member, PostgresCheckpointer, UnifiedTeamCoordinator
from victor.runs import Runs
from victor.testing import ScriptedModel, call

TENANTS = 100
REPEATS = 9

_ID = "substr(md5(thread || n), 1, 16)"
_COPIES = "generate_series(1, %(count)s) n"
_COPY = (
    f"""INSERT INTO victor_runs (thread, id, team, formation, task, created, updated, ending, final,
        labels)
    SELECT thread || n, {_ID}, team, formation, task, at, at, ending, final,
        jsonb_build_object('tenant', 't' || mod(n, {TENANTS}))
    FROM victor_runs, {_COPIES}, LATERAL (SELECT now() - '1 year'::interval * n / %(count)s) t (at)
    WHERE thread = %(thread)s""",
    f"""INSERT INTO victor_requests (thread, run, key, record)
    SELECT thread || n, {_ID}, key, record FROM victor_requests, {_COPIES}
    WHERE thread = %(thread)s""",
    f"""INSERT INTO checkpoint_writes
        (thread_id, checkpoint_ns, checkpoint_id, task_id, idx, channel, type, blob)
    SELECT thread || n, replace(checkpoint_ns, id, {_ID}), checkpoint_id, task_id, idx, channel,
        type, blob
    FROM checkpoint_writes JOIN victor_runs ON thread = thread_id, {_COPIES}
    WHERE thread = %(thread)s AND checkpoint_ns ~ '^victor.(run|inbox)'""",
)


def refund(order: int) -> str:
    """Refund an order."""
    return "Refunded."


async def _fill(url: str, saver: PostgresCheckpointer, total: int, waiting: int) -> None:
    model = ScriptedModel.by_turn(call("refund", order=7), "Done.")
    member = Member("agent", model=model, tools=[refund], policy={"refund": "ask"})
    graph, runs = UnifiedTeamCoordinator("pipeline", [member]).graph(saver), Runs.on(saver)
    await graph.ainvoke({"task": "Refund order 7."}, {"configurable": {"thread_id": "finished"}})
    [asked] = await runs.requests()
    await runs.answer(asked.run, asked.request.id, {"type": "approve"})
    await graph.ainvoke(None, {"configurable": {"thread_id": "finished"}})
    await graph.ainvoke({"task": "Refund order 7."}, {"configurable": {"thread_id": "waiting"}})
    async with await psycopg.AsyncConnection.connect(url, autocommit=True) as connection:
        await connection.execute("SET victor.keeps_index = on")
        for thread, count in ("finished", total - waiting - 1), ("waiting", waiting - 1):
            for query in _COPY:
                await connection.execute(sql.SQL(query), {"thread": thread, "count": count})
        await connection.execute("ANALYZE")


async def _measure(url: str, total: int, waiting: int) -> list[list[object]]:
    async with PostgresCheckpointer(url) as saver:
        await _fill(url, saver, total, waiting)
        runs, tenant = Runs.on(saver), {"tenant": "t7"}
        middle = (await runs.requests())[waiting // 2].cursor
        listings: dict[str, Callable[[], Awaitable[Sized]]] = {
            "All requests": runs.requests,
            "A page from the middle": lambda: runs.requests(after=middle, limit=50),
            "One tenant's requests": lambda: runs.requests(labels=tenant),
            "A page of one tenant's runs": lambda: runs.list(labels=tenant, limit=50),
        }
        rows: list[list[object]] = []
        for name, listing in listings.items():
            seconds = statistics.median([await wall(listing()) for _ in range(REPEATS)])
            rows.append([name, len(await listing()), Target(seconds * 1000, "<", 50)])
        return rows


def main(quick: bool = False) -> None:
    total, waiting = (5_000, 200) if quick else (100_000, 1_000)
    with Postgres() as server:
        rows = asyncio.run(_measure(server.url(), total, waiting))
    show(f"{total:,} runs, of which {waiting:,} wait", ("Listing", "Rows", "Median ms"), rows)
