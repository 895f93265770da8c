"""Runs in Postgres, driven by workers on any number of machines. Needs the extra `cluster`."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

from victor.errors import ConfigurationError
from victor.text import install_command

if TYPE_CHECKING:
    from victor.cluster.runs import ClusterRuns

__all__ = ["open_runs"]


@asynccontextmanager
async def open_runs(url: str) -> AsyncIterator[ClusterRuns]:
    """The runs in the database at `url`, whose tables are created or migrated if need be."""
    if not all(map(find_spec, ("dbos", "psycopg", "psycopg_pool"))):
        raise ConfigurationError(f"A Postgres store needs: {install_command('cluster')}")
    from victor.cluster import schema
    from victor.cluster.address import Address
    from victor.cluster.database import Database
    from victor.cluster.runs import ClusterRuns

    address = Address(url)
    await schema.prepare(address)
    database = Database(address)
    async with database.pool:
        yield ClusterRuns(database)
