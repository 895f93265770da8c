"""Runs in Postgres, driven by workers on any number of machines. Needs the extra `cluster`."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from victor.postgres import require_driver

if TYPE_CHECKING:
    from victor.cluster.runs import ClusterRuns

__all__ = ["open_runs"]


@asynccontextmanager
async def open_runs(url: str) -> AsyncIterator[ClusterRuns]:
    """Open the runs of a cluster, for `async with`. The tables are created or migrated if need be.

    Args:
        url: The database, as `postgresql://user@host/name`.

    Yields:
        A `Runs` whose jobs are driven by workers.

    Raises:
        ConfigurationError: The URL is malformed, or the extra is not installed.
        StoreError: The database cannot be reached, or is of a newer Victor.
    """
    require_driver()
    from victor.cluster.runs import ClusterRuns
    from victor.postgres.address import Address
    from victor.postgres.database import Database

    database = Database(Address(url))
    try:
        await database.open()
        yield ClusterRuns(database)
    finally:
        await database.aclose()
