"""Deletes, copies and prunes LangGraph threads, together with their part of the run index."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from sqlite3 import Connection
from typing import Any, TypeAlias

from victor.errors import ConfigurationError
from victor.journal.codec import encode_commit
from victor.journal.copies import copied_records, copy_id
from victor.journal.pages import commit_key, page_name
from victor.journal.records import Commit
from victor.storage import index, rows

Load: TypeAlias = Callable[[tuple[str, bytes]], Mapping[str, Any]]
"""Turns a stored type and value into a checkpoint."""

_COPIED = ("checkpoints", "writes")
_IN_NAMESPACE = "thread_id = ? AND checkpoint_ns = ?"
_CHECKPOINT = f"{_IN_NAMESPACE} AND checkpoint_id = ?"
_PLACES = "SELECT thread_id, checkpoint_ns, checkpoint_id FROM checkpoints"


def delete(connection: Connection, thread: str) -> None:
    for table in (*_COPIED, *index.TABLES, "victor_holds"):
        connection.execute(f"DELETE FROM {table} WHERE thread_id = ?", [str(thread)])


def copy(connection: Connection, source: str, target: str) -> None:
    query = "SELECT 1 FROM checkpoints WHERE thread_id = ? LIMIT 1"
    if connection.execute(query, [str(target)]).fetchall():
        raise ConfigurationError(
            f"Thread {target!r} exists already, and a copy would mix two histories. "
            "Copy to a new thread, or delete that one first."
        )
    for table in _COPIED:
        query = "SELECT name FROM pragma_table_info(?) WHERE name != 'thread_id'"
        columns = ", ".join(_quoted(name) for (name,) in connection.execute(query, [table]))
        connection.execute(
            f"""INSERT OR IGNORE INTO {table} (thread_id, {columns})
            SELECT ?, {columns} FROM {table} WHERE thread_id = ?""",
            (str(target), str(source)),
        )
    listed = connection.execute("SELECT run_id FROM victor_runs WHERE thread_id = ?", [str(source)])
    for (run,) in listed.fetchall():
        _fork(connection, str(target), run)


def _fork(connection: Connection, thread: str, run: str) -> None:
    """Give an inherited run its copy now, so that it is listed before the thread is resumed."""
    own, inherited = copy_id(thread, run), index.commits_of(connection, thread, run)
    last = inherited[-1]
    commit = Commit(0, 1, 0, last.at, last.active, copied_records(run, inherited))
    rows.put(connection, thread, page_name("run", own), commit_key(commit), encode_commit(commit))
    index.note(connection, thread, own, commit)
    for key, job in rows.read(connection, thread, page_name("job", run)).items():
        rows.put(connection, thread, page_name("job", own), key, job)


def delete_for_runs(connection: Connection, run_ids: Sequence[str]) -> None:
    """These are LangGraph's run ids, from checkpoint metadata. No journal carries one."""
    found = connection.execute(
        f"""{_PLACES} WHERE json_extract(CAST(metadata AS TEXT), '$.run_id')
            IN (SELECT value FROM json_each(?))""",
        [json.dumps(_ids(run_ids))],
    )
    _delete_checkpoints(connection, found.fetchall())


def prune(connection: Connection, threads: Sequence[str], strategy: str, load: Load) -> None:
    if strategy not in ("keep_latest", "delete"):
        raise ConfigurationError(
            f"There is no prune strategy {strategy!r}. Choose 'keep_latest' or 'delete'."
        )
    for thread in _ids(threads):
        if strategy == "delete":
            delete(connection, thread)
        else:
            _keep_latest(connection, thread, load)


def _keep_latest(connection: Connection, thread: str, load: Load) -> None:
    heads = connection.execute(
        """SELECT checkpoint_ns, max(checkpoint_id) FROM checkpoints
        WHERE thread_id = ? AND checkpoint_ns NOT GLOB 'victor.*'
        GROUP BY checkpoint_ns HAVING count(*) > 1""",
        [thread],
    )
    for namespace, head in heads.fetchall():
        kept = set(_needed(connection, (thread, namespace), head, load))
        places = connection.execute(f"{_PLACES} WHERE {_IN_NAMESPACE}", (thread, namespace))
        _delete_checkpoints(connection, [place for place in places if place[2] not in kept])


def _needed(
    connection: Connection, namespace: tuple[str, str], head: str, load: Load
) -> Iterator[str]:
    """`head`, and its ancestors back to a stored value of each `DeltaChannel` that it uses."""
    counted = connection.execute(
        f"""SELECT DISTINCT key
        FROM checkpoints, json_each(CAST(metadata AS TEXT), '$.counters_since_delta_snapshot')
        WHERE {_IN_NAMESPACE}""",
        namespace,
    )
    channels = {name for (name,) in counted}
    query = f"SELECT parent_checkpoint_id, type, checkpoint FROM checkpoints WHERE {_CHECKPOINT}"
    seen: set[str] = set()
    id = head
    while id not in seen and (row := connection.execute(query, (*namespace, id)).fetchone()):
        yield id
        seen.add(id)
        checkpoint = load(row[1:])
        if id == head:
            channels &= checkpoint["channel_versions"].keys()
        channels -= checkpoint["channel_values"].keys()
        if not channels:
            return
        id = row[0]


def _delete_checkpoints(connection: Connection, places: Sequence[tuple[str, str, str]]) -> None:
    for table in ("checkpoints", "writes"):
        connection.executemany(f"DELETE FROM {table} WHERE {_CHECKPOINT}", places)


def _ids(ids: Iterable[object]) -> list[str]:
    if isinstance(ids, str):
        raise ConfigurationError(f"Give a list of ids, such as [{ids!r}], and not one string.")
    return [str(id) for id in ids]


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
