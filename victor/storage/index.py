"""Keeps the run index: a summary of each journal, written in the journal's own transactions."""

from collections.abc import Iterable
from contextlib import suppress
from sqlite3 import Connection

from victor.errors import StoreError
from victor.journal.codec import decode_commit
from victor.journal.copies import without_inherited
from victor.journal.journal import lineage
from victor.journal.pages import commit_key, named, page_name
from victor.journal.records import (
    AnyRecord,
    Commit,
    Decided,
    Replied,
    Requested,
    RunEnded,
    RunEntered,
    RunStarted,
    Withdrawn,
)
from victor.storage import rows
from victor.text import shorten

TASK_LENGTH = 200
TABLES = ("victor_runs", "victor_requests", "victor_labels")

_INDEXED = frozenset({RunStarted, RunEntered, RunEnded, Requested, Decided, Withdrawn})
_OF_RUN = "WHERE thread_id = ? AND run_id = ?"


def note(connection: Connection, thread: str, run: str, commit: Commit) -> None:
    """Apply a commit to the index. One that holds nothing for it costs no statement."""
    if records := [record for record in commit.records if type(record) in _INDEXED]:
        for record in records:
            _apply(connection, (thread, run), record, commit.at)
        connection.execute(
            f"UPDATE victor_runs SET updated = ?, head = ? {_OF_RUN}",
            (commit.at, commit_key(commit), thread, run),
        )
    if replies := [record for record in commit.records if isinstance(record, Replied)]:
        # One unknown cost is a NULL, which makes the sum unknown.
        connection.executemany(
            f"UPDATE victor_runs SET tokens = tokens + ?, cost = cost + ? {_OF_RUN}",
            [(sum(reply.tokens), reply.known_cost, thread, run) for reply in replies],
        )


def note_post(connection: Connection, thread: str, page: str) -> None:
    """Make a waiting run due, if `page` is one on which others post to it."""
    _, kind, run = page.split(".", 2)
    if kind in ("grants", "mail"):
        connection.execute(f"UPDATE victor_runs SET nudged = TRUE {_OF_RUN}", (thread, run))
    if kind in ("inbox", "grants", "mail"):
        _wake(connection, (thread, run))


def note_entry(connection: Connection, thread: str, run: str) -> None:
    """The entrant is going to read all that has been posted."""
    connection.execute(f"UPDATE victor_runs SET nudged = FALSE {_OF_RUN}", (thread, run))


def _wake(connection: Connection, run: tuple[str, str]) -> None:
    """A run that is driven or due already is left at once, or each answer would cost them all."""
    query = f"SELECT 1 FROM victor_runs {_OF_RUN} AND ending = 'waiting' AND due IS NOT 0"
    if not connection.execute(query, run).fetchone():
        return
    query = f"SELECT request_id FROM victor_requests {_OF_RUN}"
    keys = [named(id) for (id,) in connection.execute(query, run)]
    is_answered = bool(rows.pick(connection, run[0], page_name("inbox", run[1]), keys))
    query = f"UPDATE victor_runs SET due = 0 {_OF_RUN} AND (nudged OR ?)"
    connection.execute(query, (*run, is_answered))


def catch_up(connection: Connection, thread: str, run: str) -> None:
    """Index a run afresh if its journal has moved on, as it does under another checkpointer."""
    page = page_name("run", run)
    found = connection.execute(f"SELECT head FROM victor_runs {_OF_RUN}", (thread, run)).fetchone()
    if (found and found[0]) == rows.last_key(connection, thread, page):
        return
    commits = commits_of(connection, thread, run)
    for table in TABLES:
        connection.execute(f"DELETE FROM {table} {_OF_RUN}", (thread, run))
    for commit in commits:
        note(connection, thread, run, commit)


def commits_of(connection: Connection, thread: str, run: str) -> list[Commit]:
    stored = rows.read(connection, thread, page_name("run", run))
    return lineage([decode_commit(data) for data in stored.values()])


def catch_up_all(connection: Connection) -> None:
    prefix = page_name("run", "")
    runs = connection.execute(
        """SELECT thread_id, substr(checkpoint_ns, ?) FROM checkpoints WHERE checkpoint_ns GLOB ?
        UNION SELECT thread_id, run_id FROM victor_runs""",
        (len(prefix) + 1, f"{prefix}*"),
    )
    for thread, run in without_inherited(runs.fetchall()):
        # One unreadable journal must not hide the others. Opening that run reports it.
        with suppress(StoreError):
            catch_up(connection, thread, run)


def _apply(connection: Connection, run: tuple[str, str], record: AnyRecord, at: float) -> None:
    match record:
        case RunStarted(shape=shape):
            task = shorten(record.task, TASK_LENGTH).encode(errors="replace").decode()
            connection.execute(
                """INSERT OR REPLACE INTO victor_runs
                    (thread_id, run_id, team, formation, task, created, final, tokens, cost)
                VALUES (?, ?, ?, ?, ?, ?, FALSE, 0, 0)""",
                (*run, shape.id, shape.kind, task, at),
            )
            connection.executemany(
                "INSERT OR REPLACE INTO victor_labels VALUES (?, ?, ?, ?)",
                [(*run, *label) for label in record.labels.items()],
            )
        case RunEntered():
            query = f"""UPDATE victor_runs SET ending = NULL, final = FALSE,
                due = CASE ending WHEN 'waiting' THEN 0 ELSE due END {_OF_RUN}"""
            connection.execute(query, run)
        case RunEnded():
            query = f"UPDATE victor_runs SET ending = ?, final = ?, due = ? {_OF_RUN}"
            connection.execute(query, (record.status, record.final, record.due, *run))
            if record.final or record.status == "waiting":
                connection.execute(f"DELETE FROM victor_requests {_OF_RUN}", run)
                _add_requests(connection, run, record.waiting)
            if record.status == "waiting":
                _wake(connection, run)
        case Requested():
            connection.execute(f"UPDATE victor_runs SET due = 0 {_OF_RUN}", run)
            _add_requests(connection, run, [] if record.is_wait else [record.id])
        case Decided() | Withdrawn():
            query = f"DELETE FROM victor_requests {_OF_RUN} AND request_id = ?"
            connection.execute(query, (*run, str(record.step)))


def _add_requests(connection: Connection, run: tuple[str, str], ids: Iterable[str]) -> None:
    query = "INSERT OR IGNORE INTO victor_requests VALUES (?, ?, ?)"
    connection.executemany(query, [(*run, id) for id in ids])
