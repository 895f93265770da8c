import pytest

from tests.contract.harness import stop_at_every_write
from tests.contract.teams import TEAMS
from victor import UnifiedTeamCoordinator


@pytest.mark.parametrize("name", TEAMS)
async def test_a_run_stopped_at_any_write_ends_like_an_unbroken_one(name, store):
    assert await stop_at_every_write(TEAMS[name], store) > 8


@pytest.mark.parametrize("kind", ["victor"])
async def test_items_survive_a_stop_at_any_write(store):
    def build(world):
        return UnifiedTeamCoordinator("pipeline", [world.member("a"), world.member("b", gate=True)])

    assert await stop_at_every_write(build, store, {"items": ["x", "y", "z"]}) > 8


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", ["victor-postgres"])
async def test_a_run_on_postgres_is_free_after_a_stop_at_any_write(store):
    assert await stop_at_every_write(TEAMS["sequential"], store) > 8
