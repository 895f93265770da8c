"""Keeps a run's row and its open requests in step with its journal."""

from collections.abc import Iterator

from psycopg.types.json import Jsonb

from victor.journal.pages import named
from victor.journal.plain import encode
from victor.journal.records import Commit
from victor.journal.view import RunView
from victor.postgres.database import OF_RUN, Statement
from victor.storage.index import TASK_LENGTH
from victor.text import shorten

_SUMMARY = f"""UPDATE victor_runs
    SET team = coalesce(%s, team), formation = coalesce(%s, formation), task = coalesce(%s, task),
        labels = coalesce(%s, labels), ending = %s, final = %s, due = to_timestamp(%s),
        updated = now(), unread = NULL
    {OF_RUN}"""
_KEEP = "DELETE FROM victor_requests WHERE thread = %s AND run = %s AND key <> ALL(%s::text[])"
_ADD = """INSERT INTO victor_requests (thread, run, key, record) VALUES (%s, %s, %s, %s)
    ON CONFLICT DO NOTHING"""


def title(task: str) -> str:
    """The start of a task, without what Postgres text cannot hold."""
    return shorten(task, TASK_LENGTH).encode(errors="replace").decode().replace("\0", "?")


class RunIndexer:
    """One entrant's. `view` is the run as that entrant found it."""

    def __init__(self, thread: str, run: str, view: RunView) -> None:
        self.view = view
        self._place = thread, run
        self._written: object = None
        self._requests: set[str] = set()

    def note(self, commit: Commit) -> Iterator[Statement]:
        """What belongs in the transaction of `commit`. For most commits, that is nothing."""
        for record in commit.records:
            self.view.apply(record)
        return self.changes()

    def changes(self) -> Iterator[Statement]:
        """What the index lacks of `view`. The first time, that is all of it."""
        view = self.view
        started, ended = view.started, view.ended
        if (started, ended, view.due) == self._written and view.requests.keys() == self._requests:
            return
        about: tuple[object, ...] = (None,) * 4
        if started:
            shape = started.shape
            about = title(shape.id), shape.kind, title(started.task), Jsonb(started.labels)
        ending = (ended.status, ended.final) if ended else (None, False)
        yield _SUMMARY, (*about, *ending, view.due, *self._place)
        yield _KEEP, (*self._place, [named(id) for id in view.requests])
        for id, request in view.requests.items():
            if id not in self._requests:
                yield _ADD, (*self._place, named(id), encode(request))
        self._written, self._requests = (started, ended, view.due), set(view.requests)
