import asyncio
import signal
import sys
from pathlib import Path

import pytest

from tests.contract.harness import TASK, FileWorld, World, finish, new_thread, resume_and_compare
from tests.contract.stores import open_store
from tests.contract.teams import TEAMS


@pytest.mark.parametrize(
    ("kind", "name", "at"),
    [
        ("victor", "sequential", 2),
        ("victor", "hierarchical", 6),
        ("victor", "parallel", "end"),
        ("sqlite", "consensus", 9),
        ("sqlite", "nested", "end"),
        ("aiosqlite", "reflection", 7),
        ("postgres", "pipeline", 4),
        pytest.param("victor-postgres", "hierarchical", 6, marks=pytest.mark.exhaustive),
    ],
)
async def test_a_killed_script_that_is_run_again_ends_like_an_unbroken_one(
    kind, place, tmp_path, name, at
):
    config, log = new_thread(), tmp_path / "world.jsonl"
    arguments = map(str, (kind, place, log, name, config["configurable"]["thread_id"], at))
    child = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "tests.contract.killed", *arguments, cwd=Path(__file__).parents[2]
    )
    assert await child.wait() == -signal.SIGKILL
    async with open_store(kind, place) as store:
        build, unbroken = TEAMS[name], World()
        expected = await finish(build, unbroken, store, new_thread())
        await resume_and_compare(build, FileWorld(log), store, config, unbroken, expected, TASK)
