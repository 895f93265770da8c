"""Lists runs and open requests, without reading a journal."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from psycopg.types.json import Jsonb

from victor.journal.plain import decode
from victor.journal.records import Requested
from victor.postgres.adoption import catch_up
from victor.postgres.database import Database
from victor.storage.cursors import Cursor
from victor.storage.runs import RunSummary, Waiting, state_of

_REQUESTS = "FROM victor_requests WHERE thread = r.thread AND run = r.id"
# Nobody vouches for a run on another checkpointer: it counts as running until it leaves.
_IS_LIVE = """(victor_is_due(workflow) OR token IS NOT NULL AND victor_is_connected(session)
    OR queue IS NULL AND ending IS NULL AND session IS NULL)"""
_SUMMARY = f"""r.thread, r.id, team, formation, task,
    extract(epoch FROM created)::float8, extract(epoch FROM updated)::float8,
    (SELECT count(*) {_REQUESTS}), ending, final, {_IS_LIVE} AND NOT final,
    victor_is_due(workflow) AND NOT victor_is_alive(holder),
    labels, extract(epoch FROM due)::float8"""
_PLACE = "(to_timestamp(%(at)s), %(run)s)"


async def runs(
    database: Database,
    *,
    thread: str | None = None,
    prefix: str = "",
    unfinished: bool = False,
    waiting: bool = False,
    due: bool = False,
    labels: Mapping[str, str] | None = None,
    after: str | None = None,
    limit: int | None = None,
) -> list[RunSummary]:
    conditions = {
        "created IS NOT NULL": True,
        "thread = %(thread)s": thread is not None,
        "id >= %(prefix)s AND id < %(prefix)s || '~'": bool(prefix),
        "NOT final": unfinished,
        f"EXISTS (SELECT {_REQUESTS})": waiting,
        f"due <= to_timestamp(%(now)s) AND {_IS_LIVE} IS NOT TRUE": due,
        "labels @> %(labels)s": bool(labels),
        f"(updated, id) < {_PLACE}": bool(after),
    }
    query = f"""SELECT {_SUMMARY} FROM victor_runs r WHERE {_all(conditions)}
        ORDER BY updated DESC, id DESC LIMIT %(limit)s"""
    values = {"thread": thread, "prefix": prefix, "now": time.time(), **_page(labels, after, limit)}
    await catch_up(database, thread)
    return [_summary(row) for row in await database.run((query, values))]


async def requests(
    database: Database,
    run: RunSummary | None,
    labels: Mapping[str, str],
    after: str | None,
    limit: int | None,
) -> list[Waiting]:
    """The unanswered requests of `run`, or of all runs that have not been cancelled."""
    conditions = {
        """NOT final AND NOT EXISTS (SELECT FROM victor_answered a
            WHERE (a.thread, a.run, a.key) = (q.thread, q.run, q.key))""": True,
        "r.thread = %(thread)s AND id = %(id)s": run is not None,
        f"(ending IS DISTINCT FROM 'cancelled' OR {_IS_LIVE})": run is None,
        "labels @> %(labels)s": bool(labels),
        f"(created, id) <= {_PLACE}": bool(after),
        f"((created, id) < {_PLACE} OR position > %(position)s)": bool(after),
    }
    query = f"""SELECT position, record, {_SUMMARY}
        FROM victor_requests q JOIN victor_runs r ON (r.thread, r.id) = (q.thread, q.run)
        WHERE {_all(conditions)} ORDER BY created DESC, id DESC, position LIMIT %(limit)s"""
    values = {"thread": run and run.thread, "id": run and run.id, **_page(labels, after, limit)}
    if run is None:
        await catch_up(database)
    return [
        Waiting.at(position, _summary(row), decode(record, Requested))
        for position, record, *row in await database.run((query, values))
    ]


def _all(conditions: Mapping[str, bool]) -> str:
    return " AND ".join(sql for sql, wanted in conditions.items() if wanted)


def _page(labels: Mapping[str, str] | None, after: str | None, limit: int | None) -> dict[str, Any]:
    cursor = Cursor.of(after)
    return {"labels": Jsonb(labels), "limit": limit, **(cursor._asdict() if cursor else {})}


def _summary(row: Sequence[Any]) -> RunSummary:
    *fields, ending, final, live, queued, labels, due = row
    fields += ending, final, "queued" if queued else state_of(ending, live=bool(live))
    fields += None, None, labels, due
    return RunSummary(*fields)
