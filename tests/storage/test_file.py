import os
import secrets
import sqlite3
from contextlib import closing

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver

from tests.storage.graphs import CONFIG, counting
from tests.storage.journals import STARTED, drive, stored
from victor.errors import ConfigurationError, StoreError
from victor.journal.pages import page_name
from victor.journal.records import Noted
from victor.storage import schema
from victor.storage.checkpointer import SqliteCheckpointer
from victor.storage.database import Database

INBOX = page_name("inbox", "run")


def execute(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def files(folder):
    return {f: (f.read_bytes(), f.stat().st_mode) for f in folder.rglob("*") if f.is_file()}


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def from_a_newer_version(path):
    Database(path).close()
    execute(path, "INSERT INTO _sqlite_migrations (migration_set, name) VALUES ('victor', 'later')")


def from_the_stock_saver(path):
    with SqliteSaver.from_conn_string(path) as saver:
        counting(saver).invoke({"log": []}, CONFIG)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (from_a_newer_version, "newer Victor. Upgrade"),
        (lambda path: path.write_text("Notes, and no database.\n" * 50), "not a SQLite file"),
        (lambda path: path.write_text("ab"), "not a SQLite file"),
        (lambda path: path.write_text("a"), "not a SQLite file"),
        (lambda path: execute(path, "CREATE TABLE orders (id)"), "another program's"),
        (lambda path: execute(path, "PRAGMA journal_mode=WAL; CREATE TABLE t (a)"), "another"),
        (lambda p: execute(p, "CREATE TABLE checkpoints (a); CREATE TABLE writes (a)"), "another"),
        (lambda path: path.mkdir(), "no store at"),
    ],
)
def test_a_file_that_is_not_ours_is_refused_untouched(path, make, message):
    make(path)
    before = files(path.parent)

    with pytest.raises(StoreError, match=message):
        SqliteCheckpointer(path)

    assert files(path.parent) == before


@pytest.mark.parametrize("name", ["", ":memory:"])
def test_a_store_needs_a_file(name):
    with pytest.raises(ConfigurationError, match="InMemorySaver"):
        SqliteCheckpointer(name)


def test_a_reader_creates_nothing(path):
    with pytest.raises(StoreError, match="no store at"):
        Database(path, create=False)

    assert not path.exists()


async def test_a_path_is_taken_as_typed_and_fixed_on_opening(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Database("new/a b?mode=ro#%41.db") as database:
        monkeypatch.chdir(tmp_path.parent)
        await drive(database.pages("t"), "run", STARTED)

    with Database(tmp_path / "new/a b?mode=ro#%41.db", create=False) as database:
        assert database.runs.list(prefix="run")[0].thread == "t"


@pytest.mark.parametrize("make", [lambda path: None, from_the_stock_saver])
async def test_every_file_is_private(path, make):
    umask = os.umask(0)
    try:
        make(path)
        with Database(path) as database:
            await database.pages("t").enter("run")
            modes = [file.stat().st_mode & 0o777 for file in path.parent.rglob("*")]
    finally:
        os.umask(umask)

    assert sorted(modes) == [0o600] * 5 + [0o700]


def test_commits_are_synced(database):
    query = "SELECT * FROM pragma_synchronous, pragma_journal_mode"

    assert database.writer.run(lambda c: c.execute(query).fetchall()) == [(2, "wal")]


def test_a_failed_migration_changes_nothing_and_a_good_one_keeps_the_data(path, monkeypatch):
    def later(db):
        db.table("victor_later").create({"id": int})

    def broken(db):
        db.execute("DELETE FROM checkpoints")
        db.execute("not SQL")

    from_the_stock_saver(path)
    Database(path).close()
    current = schema.MIGRATIONS
    monkeypatch.setattr(schema, "MIGRATIONS", (*current, later, broken))
    with pytest.raises(StoreError, match="syntax error"):
        Database(path)
    monkeypatch.setattr(schema, "MIGRATIONS", current)
    Database(path).close()

    monkeypatch.setattr(schema, "MIGRATIONS", (*current, later))
    with SqliteCheckpointer(path) as saver:
        assert counting(saver).get_state(CONFIG).values == {"log": ["0"]}
    execute(path, "SELECT id FROM victor_later")


async def test_a_full_disk_is_named_and_the_run_resumes_once_there_is_room(database):
    def allow(pages):
        database.writer.run(lambda c: c.execute(f"PRAGMA max_page_count = {pages}").fetchall())

    large = Noted(value=secrets.token_hex(100_000))
    allow(1)
    with pytest.raises(StoreError, match="disk is full"):
        await drive(database.pages("t"), "run", STARTED, large)

    allow(10_000)
    await drive(database.pages("t"), "run", large)

    assert await stored(database.pages("t"), "run") == [STARTED, large]


async def test_a_locked_store_is_named_and_can_still_be_read(path):
    with Database(path, timeout=0.01) as database, closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreError, match="locked by another program"):
            await database.pages("t").enter("run")
        assert database.runs.list() == []

        other.rollback()

        assert await database.pages("t").enter("run") == 1


async def test_a_read_only_store_is_named_and_can_still_be_read(path):
    with Database(path) as database:
        await drive(database.pages("t"), "run", STARTED)
    # Unlike a file mode, the header's write version binds root too.
    overwrite(path, 18, b"\x03")

    with Database(path) as database:
        assert await stored(database.pages("t"), "run") == [STARTED]
        with pytest.raises(StoreError, match="is read-only"):
            await database.pages("t").put(INBOX, "key", b"")


def test_a_damaged_store_is_named(path):
    from_the_stock_saver(path)
    Database(path).close()
    overwrite(path, 4096, b"\xff" * 8192)

    with SqliteCheckpointer(path) as saver, pytest.raises(StoreError, match="is damaged"):
        saver.get_tuple(CONFIG)
