import asyncio
import multiprocessing

from tests.contract.harness import TASK, FileWorld, finish, new_thread
from tests.contract.stores import open_store
from tests.faults import resumer
from victor import answer, approve, requests


async def test_two_processes_that_approve_at_once_cause_one_effect(tmp_path):
    rounds = []
    for number, kind in enumerate(["victor", "aiosqlite", "sqlite"] * 5):
        place, log, config = tmp_path / f"{kind}.db", tmp_path / f"{number}.log", new_thread()
        async with open_store(kind, place) as store:
            app = resumer.team(FileWorld(log)).graph(store.saver)
            paused = await store.invoke(app, TASK, config)
        rounds.append((kind, place, log, config, answer(paused, *map(approve, requests(paused)))))

    spawn = multiprocessing.get_context("spawn")
    together, queue = spawn.Barrier(2), spawn.Queue()
    arguments = rounds, together, queue
    children = [spawn.Process(target=resumer.main, args=arguments, daemon=True) for _ in "ab"]
    for child in children:
        child.start()
    outcomes = [await asyncio.to_thread(queue.get, timeout=100) for _ in children]
    for child in children:
        child.join()

    for (kind, place, log, config, _), *pair in zip(rounds, *outcomes, strict=True):
        world = FileWorld(log)
        async with open_store(kind, place) as store:
            result = (await finish(resumer.team, world, store, config, None))["result"]
        assert [*world.count("effect").values()] == [1, 1]
        # A stock saver cannot refuse the second, who may then ask about the first one's call.
        assert {*pair} <= {result, "busy"} | ({"waiting"} if kind != "victor" else set())
        assert pair != ["busy", "busy"]
    assert "busy" in outcomes[0] + outcomes[1], "the two never met"
