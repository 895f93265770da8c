import pytest

from tests.contract.stores import KINDS, open_store


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def place(kind, request, tmp_path):
    return request.getfixturevalue("postgres_url") if kind == "postgres" else tmp_path / "store.db"


@pytest.fixture
async def store(kind, place):
    async with open_store(kind, place) as opened:
        yield opened
