"""The tables and functions of LangGraph and DBOS that Victor's own SQL relies on."""

from typing import Any, NamedTuple

from psycopg import AsyncConnection

from victor.compat.check import unsupported

_SAVER = "langgraph-checkpoint-postgres"
_PLACE = frozenset({"thread_id", "checkpoint_ns", "checkpoint_id"})


class _Table(NamedTuple):
    library: str
    key: frozenset[str]
    others: frozenset[str]
    is_written: bool


_TABLES = {
    "checkpoints": _Table(_SAVER, _PLACE, frozenset({"checkpoint", "metadata"}), True),
    "checkpoint_writes": _Table(
        _SAVER, _PLACE | {"task_id", "idx"}, frozenset({"channel", "type", "blob"}), True
    ),
}
_WORKFLOWS = _Table(
    "dbos", frozenset({"workflow_uuid"}), frozenset({"status", "name", "executor_id"}), False
)
_ENQUEUE_ARGUMENTS = [
    "workflow_name",
    "queue_name",
    "positional_args",
    "priority",
    "application_name",
    "app_version",
]

_COLUMNS = """SELECT attname, coalesce(attnum = ANY(conkey), false), attnotnull AND NOT atthasdef
    FROM pg_attribute LEFT JOIN pg_constraint ON conrelid = attrelid AND contype = 'p'
    WHERE attrelid = to_regclass(%s) AND attnum > 0 AND NOT attisdropped"""
_ENQUEUE = """SELECT FROM pg_proc WHERE pronamespace = to_regnamespace('dbos')
    AND proname = 'enqueue_workflow' AND proargnames @> %s::text[]"""


async def require_known_tables(connection: AsyncConnection[Any]) -> None:
    """Check the database itself, which another machine's newer library may have migrated.

    Claims and fences rest on the primary keys, so those must match exactly.

    Raises:
        ConfigurationError: A table is not as Victor's SQL expects.
    """
    for name, table in _TABLES.items():
        await _require(connection, name, table)


async def require_known_queues(connection: AsyncConnection[Any]) -> None:
    """The same for what a cluster needs of DBOS."""
    await _require(connection, "dbos.workflow_status", _WORKFLOWS)
    if not (await connection.execute(_ENQUEUE, [_ENQUEUE_ARGUMENTS])).rowcount:
        raise unsupported("dbos", "the function dbos.enqueue_workflow in this database has changed")


async def _require(connection: AsyncConnection[Any], name: str, table: _Table) -> None:
    columns = await (await connection.execute(_COLUMNS, [name])).fetchall()
    key = {column for column, is_key, _ in columns if is_key}
    others = {column for column, is_key, _ in columns if not is_key}
    required = {column for column, _, is_required in columns if is_required} - key
    can_write = not table.is_written or required <= table.others
    if not (key == table.key and others >= table.others and can_write):
        raise unsupported(table.library, f"the table {name} in this database has changed")
