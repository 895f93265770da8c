"""One of two processes that approve the same requests at the same moments."""

import asyncio

from tests.contract.harness import FileWorld
from tests.contract.stores import open_store
from victor import RunBusyError, UnifiedTeamCoordinator


def team(world):
    return UnifiedTeamCoordinator("pipeline", [world.member("a", gate=True)])


def main(rounds, together, outcomes):
    async def resume(kind, place, log, config, approval):
        async with open_store(kind, place) as store:
            app = team(FileWorld(log)).graph(store.saver)
            together.wait(100)
            try:
                output = await store.invoke(app, approval, config)
            except RunBusyError:
                return "busy"
            return "waiting" if "__interrupt__" in output else output["result"]

    outcomes.put([asyncio.run(resume(*round)) for round in rounds])
