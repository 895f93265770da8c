"""`killed.py PLACE WHEN` dies by SIGKILL while `asleep`, or once a sweep has `woken` its run."""

import asyncio
import os
import signal
import sys

from tests.steering.rig import team_of
from victor import Member, PostgresCheckpointer, SqliteCheckpointer, aresume_due
from victor.runs import Runs


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def graph(saver, when=""):
    async def work(task, ctx):
        if when == "asleep":
            await ctx.sleep("rest", 4)
        elif when == "woken":
            await ctx.wait_for("rest", "go")
            die()
        else:
            await (ctx.wait_for("rest", "go") if task == "woken" else ctx.sleep("rest", 10**6))
        return "rested"

    return team_of(Member("a", agent=work), formation="pipeline").graph(saver)


async def main(place, when):
    with (PostgresCheckpointer if "://" in place else SqliteCheckpointer)(place) as saver:
        app, runs = graph(saver, when), Runs.on(saver)
        config = {"configurable": {"thread_id": "t"}}
        async for action in app.astream({"task": when}, config, stream_mode="custom"):
            if action.kind == "wait_start" and when == "asleep":
                die()
        await runs.signal(await runs.find(), "go")
        await aresume_due(app)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
