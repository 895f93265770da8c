"""`killed.py TEAM FOLDER` has a run die by SIGKILL at each write in turn, and prints how many.

Each run is a fork of this process, which has no thread, so that none pays for the imports.
"""

import asyncio
import itertools
import os
import signal
import sys
from pathlib import Path

import victor.acp.work  # noqa: F401
from tests.acp.teams import TEAMS, World, resume_and_compare
from tests.contract.harness import counting_writes, finish
from tests.contract.stores import open_store


async def doomed(build, world, number):
    writes = itertools.count(1)

    async def on_write(write):
        written = await write()
        if next(writes) == number:
            os.kill(os.getpid(), signal.SIGKILL)
        return written

    async with open_store("victor", world.folder / "store.db") as store:
        with counting_writes(on_write):
            await finish(build, world, store, world.config)


async def resumed(build, world, unbroken):
    async with open_store("victor", unbroken.folder / "store.db") as store:
        expected = await finish(build, unbroken, store, unbroken.config, None)
    async with open_store("victor", world.folder / "store.db") as store:
        await resume_and_compare(build, world, store, unbroken, expected)


def in_a_fork(work, *arguments):
    if not (child := os.fork()):
        asyncio.run(work(*arguments))
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def main(build, folder):
    unbroken = World(folder / "unbroken")
    assert in_a_fork(doomed, build, unbroken, 0) == 0
    for number in itertools.count(1):
        world = World(folder / str(number))
        if (status := in_a_fork(doomed, build, world, number)) == 0:
            break
        assert status == -signal.SIGKILL
        assert in_a_fork(resumed, build, world, unbroken) == 0, world.folder
    return number


if __name__ == "__main__":
    print(main(TEAMS[sys.argv[1]], Path(sys.argv[2])))
