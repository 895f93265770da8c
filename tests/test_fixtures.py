"""The suite's own Postgres server and its guard on checkpoint types."""

from dataclasses import dataclass

import psycopg
import pytest
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from tests.support.postgres import Postgres


@dataclass
class Unlisted:
    value: int


def test_strict_serde_is_on_and_its_warnings_are_caught(serde_warnings):
    serde = JsonPlusSerializer()
    assert not isinstance(serde.loads_typed(serde.dumps_typed(Unlisted(1))), Unlisted)
    assert "Unlisted" in serde_warnings.pop().getMessage()


@pytest.mark.parametrize("crash", [False, True])
def test_a_fresh_database_is_empty_and_outlives_a_restart(postgres, fresh_postgres_url, crash):
    with psycopg.connect(fresh_postgres_url, autocommit=True) as connection:
        connection.execute("CREATE TABLE kept AS SELECT 'é' AS value")
        postgres.restart(crash=crash)
        with pytest.raises(psycopg.OperationalError):
            connection.execute("SELECT 1")
    with psycopg.connect(fresh_postgres_url) as connection:
        assert connection.execute("SELECT value FROM kept").fetchall() == [("é",)]


def test_a_missing_postgres_is_an_error_that_names_the_fix(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("tests.support.postgres.DEBIAN_VERSIONS", tmp_path)
    monkeypatch.delenv("VICTOR_TESTS_NEED_ALL", raising=False)
    with pytest.raises(pytest.skip.Exception, match="Not installed: postgresql"):
        Postgres()
