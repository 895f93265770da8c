"""Adds the tables of DBOS to a store, once a run is queued there or a worker starts."""

import asyncio
import logging
from contextlib import suppress
from importlib.util import find_spec

from victor.compat.postgres_tables import require_known_queues
from victor.errors import ConfigurationError
from victor.postgres.address import Address
from victor.postgres.schema import connected, lock
from victor.text import install_command


async def prepare(address: Address, *, upgrade: bool = False) -> None:
    """With `upgrade`, migrate them even where they would do as they are."""
    require_dbos()
    async with connected(address) as connection:
        if not upgrade:
            with suppress(ConfigurationError):
                await require_known_queues(connection)
                return
        await lock(connection)
        await asyncio.to_thread(_migrate, address)
        await require_known_queues(connection)


def require_dbos() -> None:
    if not find_spec("dbos"):
        raise ConfigurationError(f"Workers and their queues need: {install_command('cluster')}")


def dbos_url(address: Address) -> str:
    from sqlalchemy import URL

    query = dict(address.settings)
    parts = (query.pop("user", None), query.pop("password", None))
    # SQLAlchemy drops a password that comes without a user.
    if parts[1] and not parts[0]:
        query["password"] = parts[1]
    url = URL.create("postgresql", *parts, database=query.pop("dbname"), query=query)
    return url.render_as_string(hide_password=False)


def _migrate(address: Address) -> None:
    from dbos import DBOS
    from sqlalchemy.exc import DBAPIError

    # DBOS warns of any role that may not enter the server's `postgres` database.
    logging.getLogger("dbos").setLevel(logging.ERROR)
    try:
        DBOS.migrate(dbos_url(address))
    except DBAPIError as error:
        raise error.orig or error from None
