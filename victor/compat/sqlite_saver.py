"""LangGraph's SQLite saver inside our transactions, and the layout of its tables."""

import functools
import sqlite3
from collections.abc import Generator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.sqlite import SqliteSaver

from victor.compat.check import private, unsupported

_LIBRARY = "langgraph-checkpoint-sqlite"
_PLACE = ("thread_id", "checkpoint_ns", "checkpoint_id")
_TABLES = {
    "checkpoints": (_PLACE, {"parent_checkpoint_id", "type", "checkpoint", "metadata"}),
    "writes": ((*_PLACE, "task_id", "idx"), {"task_path", "channel", "type", "value"}),
}
"""Each table's primary key and other columns, as `victor.storage` reads and writes them."""


class SaverInTransaction(SqliteSaver):
    """The stock saver inside a transaction that is not its own to commit."""

    @contextmanager
    def cursor(self, transaction: bool = True) -> Generator[sqlite3.Cursor, None, None]:
        with closing(self.conn.cursor()) as cursor:
            yield cursor


def search_where(
    config: RunnableConfig | None, filter: dict[str, Any] | None, before: RunnableConfig | None
) -> tuple[str, Sequence[Any]]:
    """The WHERE clause of the stock saver's `list`, and its values."""
    path = "langgraph.checkpoint.sqlite.utils:search_where"
    where, values = private(_LIBRARY, path, "config", "filter", "before")(config, filter, before)
    return where, values


@functools.cache
def checked_saver() -> SqliteSaver:
    """A stock saver that was seen to store as Victor expects. Its own database is gone.

    Raises:
        ConfigurationError: The installed saver has other tables or rows, or commits by itself.
    """
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
        stock = SqliteSaver(connection)
        stock.setup()
        if difference := _table_difference(connection) or _write_difference(connection):
            raise unsupported(_LIBRARY, difference)
    return stock


def _table_difference(connection: sqlite3.Connection) -> str | None:
    query = """SELECT t.name, c.name, c.pk FROM sqlite_master t, pragma_table_info(t.name) c
        WHERE t.type = 'table' ORDER BY c.pk"""
    columns = connection.execute(query).fetchall()
    for table in {*_TABLES, *(table for table, _, _ in columns)}:
        key = tuple(name for owner, name, pk in columns if owner == table and pk)
        others = {name for owner, name, pk in columns if owner == table and not pk}
        if (key, others) != _TABLES.get(table):
            return f"its table {table} has changed"
    return None


def _write_difference(connection: sqlite3.Connection) -> str | None:
    saver = SaverInTransaction(connection)
    place: RunnableConfig = {"configurable": {"thread_id": "thread", "checkpoint_ns": "page"}}
    connection.execute("BEGIN")
    saver.get_tuple(place)
    place = saver.put(place, empty_checkpoint(), {}, {})
    for value in (b"first", b"second"):
        saver.put_writes(place, [("channel", value)], "key")
    if not connection.in_transaction:
        return "its saver commits a transaction that is not its own"
    rows = connection.execute("SELECT task_id, idx, channel, type, value FROM writes").fetchall()
    if rows != [("key", 0, "channel", "bytes", b"first")]:
        return "its saver stores writes in another form"
    return None
