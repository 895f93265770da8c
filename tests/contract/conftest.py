import pytest

from tests.contract.stores import KINDS, open_store

OTHER_STORES = [pytest.param(k, marks=pytest.mark.exhaustive) for k in KINDS if k != "victor"]


@pytest.fixture(params=["victor", *OTHER_STORES])
def kind(request):
    return request.param


@pytest.fixture
def place(kind, request, tmp_path):
    if kind == "victor-postgres":
        return request.getfixturevalue("fresh_postgres_url")
    return request.getfixturevalue("postgres_url") if kind == "postgres" else tmp_path / "store.db"


@pytest.fixture
async def store(kind, place):
    async with open_store(kind, place) as opened:
        yield opened
