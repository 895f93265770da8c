"""A provider that fails once, in the middle of a member's work."""

import itertools

import pytest

from tests.contract.stores import Store
from tests.faults.audit import VIOLATIONS, audit
from tests.faults.driving import live
from tests.faults.teams import TEAMS
from tests.faults.world import SlowWorld
from victor import SqliteCheckpointer, TeamError


class Stormy(SlowWorld):
    """Model call `number` fails."""

    def __init__(self, folder, number=0):
        folder.mkdir()
        super().__init__(folder)
        self.numbers, self.number = itertools.count(1), number

    def model(self, name, reply, **options):
        def troubled(messages):
            if next(self.numbers) == self.number:
                raise ValueError("The provider is down.")
            return reply(messages)

        return super().model(name, troubled, **options)


async def run(team, world):
    with SqliteCheckpointer(world.folder / "store.db") as saver:
        world.record("result", await live(team, world, Store(saver)))


@pytest.mark.parametrize("name", ["hierarchical", "reflection", "graphs", "portfolio"])
async def test_resuming_after_an_outage_repeats_nothing(name, tmp_path, monkeypatch):
    monkeypatch.setattr("tests.faults.world.LATENCY", 0)
    unbroken = Stormy(tmp_path / "unbroken")
    await run(TEAMS[name](unbroken), unbroken)
    for number in range(2, next(unbroken.numbers), 2):
        world = Stormy(tmp_path / str(number), number)
        team = TEAMS[name](world)
        try:
            await run(team, world)
        except TeamError:
            await run(team, world)
        found = audit(world.log, unbroken.log, world.folder / "store.db")
        assert not [violation for violation in VIOLATIONS if found[violation]], number
