"""What a process does until it is killed: open the store, and take the run as far as it can."""

import random
from collections.abc import Mapping
from typing import Any

from tests.contract.stores import Store
from tests.faults.world import SlowWorld
from victor import UnifiedTeamCoordinator, answer, requests
from victor.runtime.bridge import in_thread

CONFIG: Any = {"configurable": {"thread_id": "chaos"}}
TASK = {"task": "Do the work."}


async def live(team: UnifiedTeamCoordinator, world: SlowWorld, store: Store) -> Any:
    """Resume and answer in any of the ways that people do. Returns what the run made."""

    async def approver(request: Mapping[str, Any]) -> Any:
        return world.decide(request) if random.random() < 0.3 else None

    team.approver = approver
    app = team.graph(store.saver)
    state = await in_thread(app.get_state, CONFIG)
    starts_again = not state.created_at or (state.tasks and random.random() < 0.5)
    output = await store.invoke(app, TASK if starts_again else None, CONFIG)
    while waiting := requests(output):
        some = random.sample(waiting, random.randint(1, len(waiting)))
        output = await store.invoke(app, answer(output, *map(world.decide, some)), CONFIG)
    return [output["result"], output["team_output"].get("workspace", {}).get("files")]
