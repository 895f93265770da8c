"""A program that kills itself in the middle of a run: `killed.py KIND PLACE LOG TEAM THREAD AT`.

It dies by SIGKILL just after its AT-th model request or effect. With AT "end", it dies once the
team has returned, while the graph's own checkpoints, which are slowed, are still being written.
"""

import asyncio
import os
import signal
import sys
import time
from pathlib import Path

from tests.contract.harness import TASK, FileWorld, finish
from tests.contract.stores import open_store
from tests.contract.teams import TEAMS


def die():
    os.kill(os.getpid(), signal.SIGKILL)


class DoomedWorld(FileWorld):
    def __init__(self, path, at):
        super().__init__(path)
        self.at = at

    def record(self, kind, what):
        super().record(kind, what)
        if str(len(self.log)) == self.at:
            die()


def slow_down(saver, at):
    """Delay the graph's own checkpoints, and not the team's records."""

    def is_slow(config, checkpoint):
        if at == "end" and "result" in checkpoint["channel_values"]:
            die()
        return not config["configurable"]["checkpoint_ns"]

    def put(config, checkpoint, *rest, put=saver.put):
        time.sleep(0.1 * is_slow(config, checkpoint))
        return put(config, checkpoint, *rest)

    async def aput(config, checkpoint, *rest, aput=saver.aput):
        await asyncio.sleep(0.1 * is_slow(config, checkpoint))
        return await aput(config, checkpoint, *rest)

    saver.put, saver.aput = put, aput


async def main(kind, place, log, team, thread, at):
    async with open_store(kind, place) as store:
        slow_down(store.saver, at)
        config = {"configurable": {"thread_id": thread}}
        await finish(TEAMS[team], DoomedWorld(Path(log), at), store, config, TASK)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
