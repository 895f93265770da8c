"""The tables of a store, and the migrations that make them."""

from __future__ import annotations

from pathlib import Path
from sqlite3 import Connection
from typing import TYPE_CHECKING

from victor.errors import StoreError

if TYPE_CHECKING:
    import sqlite_utils

_MIGRATION_SET = "victor"


def langgraph_tables(db: sqlite_utils.Database) -> None:
    """The tables of LangGraph's `SqliteSaver`, which may have made them already."""
    place = {"thread_id": str, "checkpoint_ns": str, "checkpoint_id": str}
    db.table("checkpoints").create(
        {**place, "parent_checkpoint_id": str, "type": str, "checkpoint": bytes, "metadata": bytes},
        pk=tuple(place),
        not_null=set(place),
        if_not_exists=True,
    )
    writes = db.table("writes").create(
        {**place, "task_id": str, "idx": int, "channel": str, "type": str, "value": bytes},
        pk=(*place, "task_id", "idx"),
        not_null={*place, "task_id", "idx", "channel"},
        if_not_exists=True,
    )
    if "task_path" not in writes.columns_dict:
        db.execute("ALTER TABLE writes ADD COLUMN task_path TEXT NOT NULL DEFAULT ''")


def run_index(db: sqlite_utils.Database) -> None:
    run = {"thread_id": str, "run_id": str}
    runs = db.table("victor_runs").create(
        {
            **run,
            "team": str,
            "formation": str,
            "task": str,
            "created": float,
            "updated": float,
            "ending": str,
            "final": bool,
            "head": str,
        },
        pk=tuple(run),
    )
    runs.create_index(["run_id"])
    runs.create_index(["updated"])
    db.table("victor_requests").create({**run, "request_id": str}, pk=(*run, "request_id"))
    db.table("victor_holds").create({**run, "holder": int}, pk=tuple(run))


def run_spending(db: sqlite_utils.Database) -> None:
    """Without its `head`, each run is indexed afresh after the migrations."""
    db.table("victor_runs").add_column("tokens", int).add_column("cost", float)
    db.execute("UPDATE victor_runs SET head = NULL")


def run_labels(db: sqlite_utils.Database) -> None:
    columns = {"thread_id": str, "run_id": str, "name": str, "value": str}
    labels = db.table("victor_labels").create(columns, pk=("thread_id", "run_id", "name"))
    labels.create_index(["name", "value"])
    db.table("victor_runs").add_column("due", float).create_index(["due"])


def run_nudges(db: sqlite_utils.Database) -> None:
    """`nudged` says that a message, a signal or a grant has come since the run was last entered."""
    db.table("victor_runs").add_column("nudged", bool)


MIGRATIONS = (langgraph_tables, run_index, run_spending, run_labels, run_nudges)
"""Append only: a store records the names of those applied to it."""


def is_current(connection: Connection, path: Path) -> bool:
    """Whether no migration is due. Refuses a file that is not ours to change."""
    tables = {name for (name,) in connection.execute("SELECT tbl_name FROM sqlite_master")}
    applied = set()
    if "_sqlite_migrations" in tables:
        query = "SELECT name FROM _sqlite_migrations WHERE migration_set = ?"
        applied = {name for (name,) in connection.execute(query, [_MIGRATION_SET])}
    known = {migration.__name__ for migration in MIGRATIONS}
    if applied - known:
        raise StoreError(
            f"The store {path} was written by a newer Victor. Upgrade victor-teams to open it."
        )
    if tables and not applied and not _has_langgraph_tables(connection):
        raise StoreError(
            f"{path} is another program's database, not a store of Victor or LangGraph. "
            "Choose another path."
        )
    return applied == known


def migrate(connection: Connection) -> None:
    """Apply the migrations that are due, within the caller's transaction."""
    import sqlite_utils  # Slow to import, and seldom needed.

    migrations = sqlite_utils.Migrations(_MIGRATION_SET)
    for migration in MIGRATIONS:
        migrations()(migration)
    migrations.apply(sqlite_utils.Database(connection, execute_plugins=False))


def _has_langgraph_tables(connection: Connection) -> bool:
    query = "SELECT 1 FROM pragma_table_info(?) WHERE name = 'checkpoint_ns'"
    return all(connection.execute(query, [table]).fetchall() for table in ("checkpoints", "writes"))
