"""Makes the store that later versions must still resume: `python -m tests.faults.old_store`.

Run it once for each format. The team must stay as it is for as long as a kept store holds it.
"""

import multiprocessing
import os
import signal
import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from victor import Member, MemberContext, SqliteCheckpointer, UnifiedTeamCoordinator, approve
from victor.journal.codec import FORMAT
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


def config(thread: str) -> Any:
    return {"configurable": {"thread_id": thread}}


def _run(path: Path, thread: str) -> None:
    def record(what: str) -> None:
        if thread == "crashed" and what == "send to all":
            os.kill(os.getpid(), signal.SIGKILL)

    with SqliteCheckpointer(path) as saver:
        app = team(record, approver=None if thread == "waiting" else approve).graph(saver)
        app.invoke(TASK, config(thread), durability="sync")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "store.db")
        for thread in ("finished", "waiting", "crashed"):
            child = multiprocessing.get_context("spawn").Process(target=_run, args=[path, thread])
            child.start()
            child.join()
            assert child.exitcode == (-signal.SIGKILL if thread == "crashed" else 0)
        STORES.mkdir(exist_ok=True)
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        with (STORES / f"format-{FORMAT}.sqlite").open("xb") as kept:
            kept.write(path.read_bytes())


if __name__ == "__main__":
    main()
