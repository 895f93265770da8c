"""How long a message from another process takes to be stored, shown, and to cut a model call short.

A child process drives a run whose scripted model never answers. This one sends and follows.
"""

import asyncio
import random
import statistics
import sys
import time
from contextlib import aclosing

from scripts.benchmarks.measuring import Target, scratch_file, show
from victor import Member, SqliteCheckpointer, UnifiedTeamCoordinator
from victor.runs import Runs
from victor.testing import ScriptedModel

_STAGES = {
    "stored": "Stored",
    "message_sent": "Shown to a follower",
    "recorded": "In the run's own stream",
    "message_delivered": "Read by a member in mid-call, and that shown",
}


def main(quick: bool) -> None:
    with scratch_file() as path, SqliteCheckpointer(path) as saver:
        times = asyncio.run(_measure(Runs.on(saver), str(path), 8 if quick else 25))
    rows = [
        (_STAGES[stage], statistics.median(ms), Target(max(ms), "<=", 500, ".0f"))
        for stage, ms in times.items()
    ]
    show("Milliseconds from the call of `send`", ("", "Median", "Longest"), rows)


async def _measure(runs: Runs, path: str, count: int) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {stage: [] for stage in _STAGES}
    child = await asyncio.create_subprocess_exec(sys.executable, "-m", __name__, path)
    try:
        while not await runs.list():  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        run, seen = await runs.find(), asyncio.Queue[tuple[str, float]]()

        async def follow() -> None:
            async with aclosing(runs.follow(run)) as actions:
                async for action in actions:
                    if action.kind == "message_sent" and action.seq:
                        seen.put_nowait(("recorded", action.at))
                    seen.put_nowait((action.kind, time.time()))

        following, chance = asyncio.create_task(follow()), random.Random(0)
        while (await seen.get())[0] != "turn_start":
            pass
        for number in range(count):
            await asyncio.sleep(chance.uniform(0, 0.3))  # So that the polls meet it at any phase.
            began = time.time()
            await runs.send(run, f"Message {number}.", interrupt=True)
            first = {"stored": time.time()}
            while "message_delivered" not in first:
                first.setdefault(*await seen.get())
            for stage, found in times.items():
                found.append(1000 * (first[stage] - began))
        following.cancel()
    finally:
        child.kill()
        await child.wait()
    return times


async def _drive(path: str) -> None:
    async def think(messages: object) -> str:
        return await asyncio.Future[str]()

    team = UnifiedTeamCoordinator("pipeline", [Member("a", model=ScriptedModel.always(think))])
    with SqliteCheckpointer(path) as saver:
        await team.graph(saver).ainvoke({"task": "Go."}, {"configurable": {"thread_id": "t"}})


if __name__ == "__main__":
    asyncio.run(_drive(sys.argv[1]))
