"""The chaos script's audit sees a lost run and a damaged store. Its sabotage shows the rest."""

import pytest

from tests.faults.audit import DAMAGED, LOST, audit
from victor import SqliteCheckpointer

UNBROKEN = [("effect", "send"), ("result", "Sent.")]


@pytest.fixture
def store(tmp_path):
    SqliteCheckpointer(tmp_path / "store.db").close()
    return tmp_path / "store.db"


@pytest.mark.parametrize("log", [UNBROKEN[:1], UNBROKEN[1:], [UNBROKEN[0], ("result", "Other.")]])
def test_a_run_that_ends_unlike_an_unbroken_one_is_lost(store, log):
    assert (audit(UNBROKEN, UNBROKEN, store)[LOST], audit(log, UNBROKEN, store)[LOST]) == (0, 1)


def test_a_truncated_store_is_damaged(store):
    store.write_bytes(store.read_bytes()[:5000])
    assert audit(UNBROKEN, UNBROKEN, store)[DAMAGED] == 1
