"""Who is alive. All times are the database's, so the workers' clocks do not matter."""

import logging
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import psycopg

from victor.postgres.address import Address
from victor.postgres.database import Database
from victor.postgres.schema import WORKFLOW

BEAT = 0.5
LIFETIME = 5.0
"""The seconds without a heartbeat after which a worker's runs are taken over."""

_log = logging.getLogger(__name__)
_LIFETIME = f"interval '{LIFETIME} seconds'"
_IS_STEADY = f"me.expires > now() + {_LIFETIME} / 2"
_BEAT = f"""INSERT INTO victor_workers AS me VALUES (%s, %s, now(), now() + {_LIFETIME}, %s)
    ON CONFLICT (id) DO UPDATE SET
        expires = excluded.expires, since = CASE WHEN {_IS_STEADY} THEN me.since ELSE now() END"""
# The suspects come from DBOS, so that none is missed for want of a row in victor_workers.
_DEAD = f"""SELECT DISTINCT executor_id FROM dbos.workflow_status, victor_workers me
    WHERE status = 'PENDING' AND name = '{WORKFLOW}'
    AND executor_id NOT IN (SELECT id FROM victor_workers WHERE expires > now())
    AND me.id = %s AND {_IS_STEADY} AND me.since < now() - {_LIFETIME}"""


async def find_dead(database: Database, judge: str) -> list[str]:
    """The workers that hold runs, and were silent for a whole lifetime in which `judge` was not.

    An outage silences the judge too, so everyone gets a lifetime to come back from it.
    """
    return [worker for (worker,) in await database.run((_DEAD, [judge]))]


@contextmanager
def beating(address: Address, worker: str, versions: Mapping[str, str]) -> Iterator[None]:
    """In a thread, so that a tool that blocks the event loop does not lose the worker its runs."""
    stop = threading.Event()
    row = worker, [*versions], [*versions.values()]
    thread = threading.Thread(
        target=_beat, args=(address, row, stop), name="victor-beat", daemon=True
    )
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(2 * BEAT)


def _beat(address: Address, row: tuple[str, list[str], list[str]], stop: threading.Event) -> None:
    is_cut_off = False
    while not stop.is_set():
        try:
            with psycopg.connect(address.conninfo, autocommit=True) as connection:
                connection.execute(_BEAT, row)
                if is_cut_off:
                    is_cut_off = False
                    _log.info("The database is back.")
                while not stop.wait(BEAT):
                    connection.execute(_BEAT, row)
                connection.execute("DELETE FROM victor_workers WHERE id = %s", row[:1])
        except psycopg.Error as error:
            if not is_cut_off:
                is_cut_off = True
                _log.warning("Runs wait for the database: %s", address.reason(error))
            stop.wait(BEAT)
