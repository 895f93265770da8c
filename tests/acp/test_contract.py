"""Teams of scripted agents, stopped at each write in turn, end as unbroken ones do."""

import itertools
import subprocess
import sys
from pathlib import Path

import pytest

from tests.acp.teams import TEAMS, World, resume_and_compare
from tests.contract.harness import failing, finish
from tests.contract.stores import open_store
from victor import StoreError

pytestmark = pytest.mark.exhaustive


@pytest.mark.parametrize("name", ["parallel", "hierarchical", "reflection"])
async def test_a_run_stopped_at_any_write_ends_like_an_unbroken_one(name, tmp_path):
    async with open_store("victor", tmp_path / "store.db") as store:
        unbroken = World(tmp_path / "unbroken")
        expected = await finish(TEAMS[name], unbroken, store, unbroken.config)
        assert set(unbroken.effects.values()) == {1}
        for number in itertools.count(1):
            world = World(tmp_path / str(number))
            try:
                with failing(number, after=number % 2):
                    await finish(TEAMS[name], world, store, world.config)
                break
            except StoreError:
                await resume_and_compare(TEAMS[name], world, store, unbroken, expected)
    assert number > 8


def test_a_run_killed_at_any_write_leaves_no_agent_and_ends_like_an_unbroken_one(tmp_path):
    command = [sys.executable, "-m", "tests.acp.killed", "sequential", tmp_path]
    assert int(subprocess.check_output(command, cwd=Path(__file__).parents[2])) > 8
