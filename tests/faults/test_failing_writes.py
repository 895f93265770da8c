"""A checkpointer that fails once, on any write: the team's, its graph's or a graph member's."""

import itertools

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver

from tests.contract.harness import TASK, World, finish, new_thread, resume_and_compare
from tests.contract.stores import Store
from tests.contract.teams import nested, pipeline
from victor import Member, StoreError, UnifiedTeamCoordinator


class Flaky(InMemorySaver):
    """Write `number` fails, and with `lands` it reaches the store all the same."""

    def __init__(self, number, lands):
        super().__init__()
        self.numbers, self.number, self.lands = itertools.count(1), number, lands

    def put(self, *args):
        return self._write(super().put, args)

    def put_writes(self, *args):
        return self._write(super().put_writes, args)

    def _write(self, write, args):
        if next(self.numbers) != self.number:
            return write(*args)
        if self.lands:
            write(*args)
        raise OSError("The connection was reset.")


def graph_member(world):
    plain = world.member("g", gate=True)
    agent = create_agent(plain.model, plain.tools)
    return UnifiedTeamCoordinator("pipeline", [Member("g", agent=agent, policy=plain.policy)])


@pytest.mark.exhaustive
@pytest.mark.parametrize("lands", [False, True])
@pytest.mark.parametrize("build", [pipeline, nested, graph_member])
async def test_a_failed_write_is_reported_and_the_run_resumes(build, lands):
    unbroken, counting = World(), Flaky(0, lands)
    expected = await finish(build, unbroken, Store(counting), new_thread())
    failures = 0
    for number in range(1, next(counting.numbers)):
        world, store, config = World(), Store(Flaky(number, lands)), new_thread()
        try:
            await finish(build, world, store, config)
        except (StoreError, OSError):  # LangGraph reports its own writes as they failed.
            failures += 1
        store.saver.number = 0
        again = None if store.saver.get_tuple(config) else TASK
        await resume_and_compare(build, world, store, config, unbroken, expected, again)
    assert failures > 15
