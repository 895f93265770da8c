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
    """The runs in the database at `url`, whose tables are created or migrated if need be."""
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
