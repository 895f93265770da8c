"""Lists and finds the runs of a store without reading their journals."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from msgspec import Struct

from victor.errors import ConfigurationError
from victor.journal.records import Ending
from victor.storage import index

if TYPE_CHECKING:
    from victor.storage.database import Database

RunState: TypeAlias = Literal[
    "running", "waiting", "paused", "crashed", "failed", "cancelled", "finished"
]

ORIGIN_BYTES = 64 * 1024

_STATES: Mapping[Ending | None, RunState] = {
    None: "crashed",
    "completed": "finished",
    "waiting": "waiting",
    "paused": "paused",
    "cancelled": "cancelled",
}
_REQUESTS = "FROM victor_requests q WHERE q.thread_id = r.thread_id AND q.run_id = r.run_id"
_LIVE = "(holder IS NOT NULL AND holder NOT IN (SELECT value FROM json_each(:dead)))"
_SELECT = f"""
    SELECT thread_id, run_id, team, formation, task, created, updated,
        (SELECT count(*) {_REQUESTS}), ending, final, {_LIVE}
    FROM victor_runs r LEFT JOIN victor_holds USING (thread_id, run_id)
"""
_HAS_PREFIX = "run_id >= :prefix AND run_id < :prefix || char(0x10FFFF)"


class RunSummary(Struct, frozen=True):
    thread: str
    id: str
    team: str
    formation: str
    task: str
    created: float
    updated: float
    """When the run last started, resumed, ended, asked or was answered, in Unix time."""
    waiting: int
    """The requests for which the journal holds no answer."""
    ending: Ending | None
    final: bool
    """Whether the run is over for good. Any other run can be resumed."""
    state: RunState


class Runs:
    """The run index of a store. Every method blocks."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def list(
        self,
        *,
        thread: str | None = None,
        prefix: str = "",
        unfinished: bool = False,
        waiting: bool = False,
        limit: int | None = None,
    ) -> Sequence[RunSummary]:
        """The runs that meet every condition given, the last updated first."""
        conditions = {
            "thread_id = :thread": thread is not None,
            _HAS_PREFIX: bool(prefix),
            "NOT final": unfinished,
            f"EXISTS (SELECT 1 {_REQUESTS})": waiting,
        }
        where = " AND ".join(sql for sql, wanted in conditions.items() if wanted)
        return self._select(where or "TRUE", limit, thread=thread, prefix=prefix)

    def find(self, prefix: str, *, thread: str | None = None) -> RunSummary:
        """The one run whose id begins with `prefix`."""
        match self.list(thread=thread, prefix=prefix, limit=2):
            case [run]:
                return run
            case [one, other]:
                raise ConfigurationError(
                    f"Several runs begin with {prefix!r}, such as {one.id} in thread "
                    f"{one.thread!r} and {other.id} in thread {other.thread!r}. "
                    "Give more of the id, or the thread."
                )
        raise ConfigurationError(f"No run in {self._database.path} begins with {prefix!r}.")

    def latest_unfinished(self) -> RunSummary | None:
        """The last updated run that can be resumed and that nobody is driving."""
        return next(iter(self._select(f"NOT final AND NOT {_LIVE}", 1)), None)

    def refresh(self) -> None:
        """Take in whatever another checkpointer has done to this file's runs."""
        self._database.writer.run(index.catch_up_all)

    def origin(self, thread: str) -> dict[str, Any] | None:
        """Where the thread's team was loaded from, as given to `set_origin`."""
        found = self._read("SELECT origin FROM victor_origins WHERE thread_id = ?", [thread])
        return json.loads(found[0][0]) if found else None

    def set_origin(self, thread: str, origin: Mapping[str, Any]) -> None:
        text = json.dumps(dict(origin))
        if len(text) > ORIGIN_BYTES:
            raise ConfigurationError(
                f"An origin holds up to {ORIGIN_BYTES:,} bytes of JSON, and this has {len(text):,}."
            )
        query = "INSERT OR REPLACE INTO victor_origins VALUES (?, ?)"
        self._database.writer.run(lambda c: c.execute(query, (thread, text)).rowcount)

    def _select(self, where: str, limit: int | None, **values: object) -> Sequence[RunSummary]:
        # Holders are probed first, or a run that ends in between would look crashed.
        holders = self._read("SELECT DISTINCT holder FROM victor_holds", ())
        dead = [holder for (holder,) in holders if not self._database.locks.is_alive(holder)]
        found = self._read(
            f"{_SELECT} WHERE {where} ORDER BY updated DESC, r.rowid DESC LIMIT :limit",
            {**values, "dead": json.dumps(dead), "limit": -1 if limit is None else limit},
        )
        return [_summary(row) for row in found]

    def _read(self, query: str, values: Sequence[Any] | Mapping[str, Any]) -> Sequence[Any]:
        return self._database.reader.run(lambda c: c.execute(query, values).fetchall())


def _summary(row: Sequence[Any]) -> RunSummary:
    *fields, ending, final, live = row
    state = "running" if live and not final else _STATES.get(ending, "failed")
    fields += ending, bool(final), state
    return RunSummary(*fields)
