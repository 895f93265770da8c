"""Pages as rows of LangGraph's tables: the very rows that its `SqliteSaver` writes for them."""

import json
from collections.abc import Collection
from sqlite3 import Connection

import msgspec

from victor.journal import pages
from victor.journal.pages import ANCHOR, CHANNEL

_IN_PAGE = f"FROM writes WHERE thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = '{ANCHOR}'"
_LAST_KEY = f"SELECT max(task_id) {_IN_PAGE}"
_INSERT = f"""
    INSERT OR IGNORE INTO writes
        (thread_id, checkpoint_ns, checkpoint_id, task_id, idx, channel, type, value)
    SELECT ?, ?, '{ANCHOR}', ?, 0, '{CHANNEL}', 'bytes', ?
"""
_INSERT_FENCED = f"{_INSERT} WHERE ({_LAST_KEY}) = ?"


def read(connection: Connection, thread: str, page: str, after: str = "") -> dict[str, bytes]:
    query = f"SELECT task_id, value {_IN_PAGE} AND task_id > ? ORDER BY task_id"
    return dict(connection.execute(query, (thread, page, after)))


def pick(connection: Connection, thread: str, page: str, keys: Collection[str]) -> dict[str, bytes]:
    query = f"SELECT task_id, value {_IN_PAGE} AND task_id IN (SELECT value FROM json_each(?))"
    return dict(connection.execute(query, (thread, page, json.dumps(list(keys)))))


def last(connection: Connection, thread: str, page: str) -> bytes | None:
    query = f"SELECT value {_IN_PAGE} ORDER BY task_id DESC LIMIT 1"
    return next((value for (value,) in connection.execute(query, (thread, page))), None)


def last_key(connection: Connection, thread: str, page: str) -> str | None:
    key: str | None = connection.execute(_LAST_KEY, (thread, page)).fetchone()[0]
    return key


def count(connection: Connection, thread: str, page: str) -> int:
    return int(connection.execute(f"SELECT count(*) {_IN_PAGE}", (thread, page)).fetchone()[0])


def put(connection: Connection, thread: str, page: str, key: str, value: bytes) -> None:
    anchor(connection, thread, page)
    connection.execute(_INSERT, (thread, page, key, value))


def put_fenced(
    connection: Connection, thread: str, page: str, key: str, value: bytes, fence: tuple[str, str]
) -> bool:
    """Write only if `fence`, a page and a key, names that page's last key. Adds no anchor."""
    arguments = (thread, page, key, value, thread, *fence)
    return connection.execute(_INSERT_FENCED, arguments).rowcount == 1


def anchor(connection: Connection, thread: str, page: str) -> None:
    """Give a page the empty checkpoint through which other savers find its values."""
    checkpoint, metadata = pages.anchor(page)
    connection.execute(
        """INSERT OR IGNORE INTO checkpoints
            (thread_id, checkpoint_ns, checkpoint_id, type, checkpoint, metadata)
        VALUES (?, ?, ?, 'msgpack', ?, ?)""",
        (thread, page, ANCHOR, msgspec.msgpack.encode(checkpoint), json.dumps(metadata).encode()),
    )
