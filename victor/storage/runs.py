"""Lists the runs of a store without reading their journals."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from victor.journal.records import Ending, Requested
from victor.storage import index
from victor.storage.connections import Connections
from victor.storage.cursors import Cursor

RunStatus: TypeAlias = Literal[
    "queued",
    "running",
    "waiting",
    "paused",
    "crashed",
    "failed",
    "cancelled",
    "superseded",
    "finished",
]

_STATES: Mapping[Ending | None, RunStatus] = {
    None: "crashed",
    "completed": "finished",
    "waiting": "waiting",
    "paused": "paused",
    "cancelled": "cancelled",
    "superseded": "superseded",
}
_REQUESTS = "FROM victor_requests q WHERE q.thread_id = r.thread_id AND q.run_id = r.run_id"
_LIVE = "(holder IS NOT NULL AND holder NOT IN (SELECT value FROM json_each(:dead)))"
_SELECT = f"""
    SELECT thread_id, run_id, team, formation, task, created, updated,
        (SELECT count(*) {_REQUESTS}), ending, final, {_LIVE}, tokens, round(cost, 10),
        (SELECT json_group_object(name, value) FROM victor_labels l
            WHERE l.thread_id = r.thread_id AND l.run_id = r.run_id), due
    FROM victor_runs r LEFT JOIN victor_holds USING (thread_id, run_id)
"""
_HAS_PREFIX = "run_id >= :prefix AND run_id < :prefix || char(0x10FFFF)"
_HAS_LABELS = """(thread_id, run_id) IN (
    SELECT thread_id, run_id FROM json_each(:labels) wanted
    CROSS JOIN victor_labels l ON (l.name, l.value) = (wanted.key, wanted.value)
    GROUP BY thread_id, run_id HAVING count(*) = (SELECT count(*) FROM json_each(:labels)))"""


class RunSummary(Struct, frozen=True):
    """How a run stood when it was listed.

    Attributes:
        thread: The run's `thread_id`.
        id: The run's id.
        team: The team's name.
        formation: The name of its formation.
        task: The beginning of its task.
        created: When it began, in Unix time.
        updated: When it last started, resumed, ended, asked or was answered, in Unix time.
        waiting: How many of its requests the journal holds no answer for.
        ending: The status with which it last ended, such as "limit_reached", or None.
        final: Whether it is over for good. Any other run can be resumed.
        state: The state that `victor runs` shows, such as "running", "waiting" or "crashed".
        tokens: None where the store's index does not count them, as on Postgres.
        cost: None where any part of it is unknown.
        labels: The caller's, from the run's start.
        due: From when it is to be resumed unless it is live, in Unix time. For a waiting run that
            is its first deadline, or 0 once it has been answered or signalled. It is also 0
            while a run works after a request or a wait, so that it is resumed if its process dies.
    """

    thread: str
    id: str
    team: str
    formation: str
    task: str
    created: float
    updated: float
    waiting: int
    ending: Ending | None
    final: bool
    state: RunStatus
    tokens: int | None = None
    cost: float | None = None
    labels: dict[str, str] = {}
    due: float | None = None

    @property
    def cursor(self) -> str:
        """Give this as `after` to list the runs that follow."""
        return str(Cursor(self.updated, self.id))

    @property
    def is_live(self) -> bool:
        """Whether it goes on by itself: a process drives it, or it is queued for a worker."""
        return self.state in ("queued", "running")


class Waiting(Struct, frozen=True):
    """A request that nobody has answered.

    Attributes:
        run: The run that waits.
        request: Its `id`, `member` and `deadline`, and a `question` with the `name`, `args`,
            `description` and `kind` of an `ActionRequest`.
        cursor: Give this as `after` to list the requests that follow.
    """

    run: RunSummary
    request: Requested
    cursor: str = ""

    @classmethod
    def at(cls, position: int, run: RunSummary, request: Requested) -> Waiting:
        return cls(run, request, str(Cursor(run.created, run.id, position)))


class RunIndex:
    """The run index of a store. Every method blocks."""

    def __init__(self, database: Connections) -> None:
        self._database = database

    def list(
        self,
        *,
        thread: str | None = None,
        prefix: str = "",
        unfinished: bool = False,
        waiting: bool = False,
        due: bool = False,
        labels: Mapping[str, str] | None = None,
        after: str | None = None,
        limit: int | None = None,
    ) -> Sequence[RunSummary]:
        """The runs that meet every condition given, the last updated first."""
        conditions = {
            "thread_id = :thread": thread is not None,
            _HAS_PREFIX: bool(prefix),
            "NOT final": unfinished,
            f"EXISTS (SELECT 1 {_REQUESTS})": waiting,
            # Without the lower bound, SQLite would walk every run in the order of `updated`.
            f"due BETWEEN 0 AND :now AND NOT {_LIVE}": due,
            _HAS_LABELS: bool(labels),
            "(updated, run_id) < (:at, :run)": bool(after),
        }
        values = {"thread": thread, "prefix": prefix, "limit": limit or -1, "now": time.time()}
        values |= cursor._asdict() if (cursor := Cursor.of(after)) else {}
        where = " AND ".join(sql for sql, wanted in conditions.items() if wanted)
        # Holders are probed first, or a run that ends in between would look crashed.
        holders = self._read("SELECT DISTINCT holder FROM victor_holds", ())
        dead = [holder for (holder,) in holders if not self._database.locks.is_alive(holder)]
        found = self._read(
            f"{_SELECT} WHERE {where or 'TRUE'} ORDER BY updated DESC, run_id DESC LIMIT :limit",
            {**values, "dead": json.dumps(dead), "labels": json.dumps(labels)},
        )
        return [_summary(row) for row in found]

    def refresh(self) -> None:
        """Take in whatever another checkpointer has done to this file's runs."""
        self._database.writer.run(index.catch_up_all)

    def _read(self, query: str, values: Sequence[Any] | Mapping[str, Any]) -> Sequence[Any]:
        return self._database.reader.run(lambda c: c.execute(query, values).fetchall())


def state_of(ending: Ending | None, *, live: bool) -> RunStatus:
    return "running" if live else _STATES.get(ending, "failed")


def _summary(row: Sequence[Any]) -> RunSummary:
    *fields, ending, final, live, tokens, cost, labels, due = row
    fields += ending, bool(final), state_of(ending, live=live and not final), tokens, cost
    fields += json.loads(labels), due
    return RunSummary(*fields)
