"""Keeps a run's row and its open requests in step with its journal."""

from collections.abc import Iterator

from victor.cluster.database import OF_RUN, Statement
from victor.journal.pages import named
from victor.journal.plain import encode
from victor.journal.records import Commit
from victor.journal.view import RunView
from victor.storage.index import TASK_LENGTH
from victor.text import shorten

_SUMMARY = f"""UPDATE victor_runs
    SET team = coalesce(%s, team), formation = coalesce(%s, formation), task = coalesce(%s, task),
        ending = %s, final = %s, updated = now()
    {OF_RUN}"""
_KEEP = "DELETE FROM victor_requests WHERE thread = %s AND run = %s AND key <> ALL(%s::text[])"
_ADD = """INSERT INTO victor_requests (thread, run, key, record) VALUES (%s, %s, %s, %s)
    ON CONFLICT DO NOTHING"""


def title(task: str) -> str:
    """The start of a task, without what Postgres text cannot hold."""
    return shorten(task, TASK_LENGTH).encode(errors="replace").decode().replace("\0", "?")


class Index:
    """One entrant's. `view` is the run as that entrant found it."""

    def __init__(self, thread: str, run: str, view: RunView) -> None:
        self.view = view
        self._place = thread, run
        self._written: object = None
        self._requests: set[str] = set()

    def note(self, commit: Commit) -> Iterator[Statement]:
        """What belongs in the transaction of `commit`. For most commits, that is nothing."""
        view = self.view
        for record in commit.records:
            view.apply(record)
        started, ended = view.started, view.ended
        if (started, ended) == self._written and view.requests.keys() == self._requests:
            return
        about = (started.shape.id, started.shape.kind, title(started.task)) if started else None
        ending = (ended.status, ended.final) if ended else (None, False)
        yield _SUMMARY, (*(about or (None, None, None)), *ending, *self._place)
        yield _KEEP, (*self._place, [named(id) for id in view.requests])
        for id, request in view.requests.items():
            if id not in self._requests:
                yield _ADD, (*self._place, named(id), encode(request))
        self._written, self._requests = (started, ended), set(view.requests)
