"""Makes the stores that later versions must still resume: `python -m tests.faults.old_store`.

Run it once for each format. It needs Postgres and `pg_dump`. The teams must stay as they are for
as long as a kept store holds them.
"""

import asyncio
import lzma
import multiprocessing
import os
import signal
import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from tests.support.postgres import Postgres
from victor import (
    Ask,
    Member,
    MemberContext,
    PostgresCheckpointer,
    SqliteCheckpointer,
    UnifiedTeamCoordinator,
    approve,
    requests,
)
from victor.journal.codec import FORMAT
from victor.runs import Runs
from victor.testing import ScriptedModel, call

STORES = Path(__file__).with_name("stores")
TASK = {"task": "Announce the outage."}


def team(record: Callable[[str], object], **options: Any) -> UnifiedTeamCoordinator:
    """`record` is told of every model call and every effect."""

    def model(name: str, *steps: Any) -> ScriptedModel:
        def reply(messages: list[Any]) -> Any:
            turn = sum(message.type == "ai" for message in messages)
            record(f"{name} turn {turn + 1}")
            return steps[turn]

        return ScriptedModel.always(reply)

    def send(to: str) -> str:
        """Send the notice."""
        record(f"send to {to}")
        return "Sent."

    def archive(task: str, ctx: MemberContext) -> str:
        ctx.step("file", send, {"to": "archive"})
        return task

    orders = call("delegate", assignments=[{"member_id": "sender", "task": "Send it."}])
    sends = model("sender", call("send", to="staff"), call("send", to="all"), "Both sent.")
    policy = {"send": lambda args: "ask" if args["to"] == "all" else "allow"}
    members = [
        Member("lead", model=model("lead", orders, "Announced.")),
        Member("sender", model=sends, tools=[send], policy=policy),
    ]
    office = UnifiedTeamCoordinator("hierarchical", members, name="office")
    return UnifiedTeamCoordinator("pipeline", [office, archive], **options)


def refunds(record: Callable[[str], object]) -> UnifiedTeamCoordinator:
    """Since format 2: a rule for two people, a message and two waits for events."""

    def refund() -> str:
        """Pay the customer back."""
        record("refund")
        return "Refunded."

    async def track(task: str, ctx: MemberContext) -> str:
        return f"{await ctx.wait_for('first', 'sent')} {await ctx.wait_for('second', 'came')}"

    model = ScriptedModel.by_turn(call("refund"), lambda messages: messages[-1].text)
    clerk = Member("clerk", model=model, tools=[refund], policy={"refund": Ask(approvals=2)})
    return UnifiedTeamCoordinator("parallel", [clerk, track], name="refunds")


def config(thread: str) -> Any:
    return {"configurable": {"thread_id": thread}}


async def _steer(saver: Any) -> None:
    """Leave one signal taken, and a message, a signal and the first approval in the inbox."""
    app, runs, labelled = refunds(print).graph(saver), Runs.on(saver), config("steered")
    labelled["configurable"]["victor_labels"] = {"tenant": "acme"}
    await app.ainvoke(TASK, labelled)
    [run] = await runs.list(thread="steered")
    await runs.signal(run, "sent", "Sent.", id="hook-1")
    [request] = requests(await app.ainvoke(None, labelled))
    await runs.answer(run, request["id"], {"type": "approve", "by": "ops-1"})
    await runs.send(run, "Say sorry.", to="clerk")
    await runs.signal(run, "came", "Came.")


def _run(place: Path | str, thread: str) -> None:
    def record(what: str) -> None:
        if thread == "crashed" and what == "send to all":
            os.kill(os.getpid(), signal.SIGKILL)

    with (SqliteCheckpointer if isinstance(place, Path) else PostgresCheckpointer)(place) as saver:
        if thread == "steered":
            asyncio.run(_steer(saver))
            return
        app = team(record, approver=None if thread == "waiting" else approve).graph(saver)
        app.invoke(TASK, config(thread), durability="sync")


def _fill(place: Path | str) -> None:
    for thread in ("finished", "waiting", "steered", "crashed"):
        child = multiprocessing.get_context("spawn").Process(target=_run, args=[place, thread])
        child.start()
        child.join()
        assert child.exitcode == (-signal.SIGKILL if thread == "crashed" else 0)


def _keep(suffix: str, content: bytes) -> None:
    with (STORES / f"format-{FORMAT}.{suffix}").open("xb") as kept:
        kept.write(content)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        _fill(path := Path(folder, "store.db"))
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        _keep("sqlite", path.read_bytes())
    with Postgres() as server:
        _fill(server.url())
        _keep("sql.xz", lzma.compress(server.dump()))


if __name__ == "__main__":
    main()
