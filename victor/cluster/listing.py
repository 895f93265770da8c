"""Lists runs and open requests, without reading a journal."""

from collections.abc import Sequence
from typing import Any

from victor.cluster.database import Database
from victor.journal.plain import decode
from victor.journal.records import Requested
from victor.runs import RunSummary, Waiting
from victor.storage.runs import state_of

_REQUESTS = "FROM victor_requests WHERE thread = r.thread AND run = r.id"
# Nobody vouches for a run inside a user's own graph: it counts as running until it leaves.
_SUMMARY = f"""r.thread, r.id, team, formation, task,
    extract(epoch FROM created)::float8, extract(epoch FROM updated)::float8,
    (SELECT count(*) {_REQUESTS}), ending, final,
    victor_is_due(workflow) OR queue IS NULL AND ending IS NULL,
    victor_is_due(workflow) AND NOT victor_is_alive(holder)"""


async def runs(
    database: Database,
    *,
    thread: str | None = None,
    prefix: str = "",
    unfinished: bool = False,
    waiting: bool = False,
    limit: int | None = None,
) -> list[RunSummary]:
    conditions = {
        "created IS NOT NULL": True,
        "thread = %(thread)s": thread is not None,
        "id >= %(prefix)s AND id < %(prefix)s || '~'": bool(prefix),
        "NOT final": unfinished,
        f"EXISTS (SELECT {_REQUESTS})": waiting,
    }
    where = " AND ".join(sql for sql, wanted in conditions.items() if wanted)
    query = f"SELECT {_SUMMARY} FROM victor_runs r WHERE {where} ORDER BY updated DESC LIMIT %(n)s"
    rows = await database.run((query, {"thread": thread, "prefix": prefix, "n": limit}))
    return [_summary(row) for row in rows]


async def requests(database: Database, run: RunSummary | None) -> list[Waiting]:
    """The unanswered requests of `run`, or of all runs that have not been cancelled."""
    of_run = "q.thread = %s AND q.run = %s" if run else "true"
    query = f"""SELECT thread, run, record FROM victor_requests q WHERE {of_run} AND NOT EXISTS (
        SELECT FROM victor_answered a WHERE (a.thread, a.run, a.key) = (q.thread, q.run, q.key)
    ) ORDER BY position"""
    rows = await database.run((query, (run.thread, run.id) if run else ()))
    listed = [run] if run else await runs(database, waiting=True)
    found: dict[tuple[str, str], list[Requested]] = {(r.thread, r.id): [] for r in listed}
    for thread, id, record in rows:
        found.get((thread, id), []).append(decode(record, Requested))
    shown = (r for r in listed if run or r.state != "cancelled")
    return [Waiting(r, request) for r in shown for request in found[r.thread, r.id]]


def _summary(row: Sequence[Any]) -> RunSummary:
    *fields, ending, final, live, queued = row
    fields += ending, final, "queued" if queued else state_of(ending, live=bool(live))
    return RunSummary(*fields)
