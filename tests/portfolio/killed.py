"""A portfolio that dies by SIGKILL while a split drains: `killed.py STORE LOG`."""

import asyncio
import sys
from pathlib import Path

from tests.contract.harness import FileWorld, finish
from tests.contract.killed import die
from tests.contract.stores import open_store
from tests.portfolio.scripts import TASK, always, declare, portfolio, propose, replier, share
from victor import Member
from victor.testing import call

CONFIG = {"configurable": {"thread_id": "t"}}


def build(world):
    def write_once_draining(seen):
        if "did a writes" in seen.text:
            return "Done."
        return (
            call("act", what="a writes") if "a (draining" in seen.text else call("read_portfolio")
        )

    scripts = {
        "a": [
            declare("fill", scope=["db"]),
            propose("split", "a", "xy"),
            *[write_once_draining] * 30,
        ],
        "y": [
            declare("mend", scope=["db"]),
            call("act", what="y writes"),
            share("the cache", answers=True),
        ],
    }
    member = Member(
        "worker", model=world.model("worker", replier(scripts)), tools=[world.act], max_repeats=50
    )
    return portfolio([member], "a", decider=always)


class DoomedWorld(FileWorld):
    def record(self, kind, what):
        super().record(kind, what)
        if kind == "effect":
            die()


async def main(place, log):
    async with open_store("victor", place) as store:
        await finish(build, DoomedWorld(Path(log)), store, CONFIG, TASK)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
