"""A store that fails in the middle of a run, for real."""

import resource
import sqlite3
import subprocess
from contextlib import ExitStack, closing, contextmanager, suppress

import pytest

from tests.support.programs import need
from tests.teams.kit import CONFIG, TASK, Mail, team_of
from victor import Member, SqliteCheckpointer, StoreError, answer, approve, requests
from victor.testing import ScriptedModel, call


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store.db"


@contextmanager
def small_disk(folder):
    mount = [need("mount"), "-t", "tmpfs", "-o", "size=4m", "tmpfs", folder]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("This user may not mount a file system.")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def full(store):
    ballast = store.with_name("ballast")
    with suppress(OSError):
        ballast.write_bytes(bytes(5 << 20))
    yield
    ballast.unlink()


@contextmanager
def over_quota(store):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@contextmanager
def locked(store):
    with closing(sqlite3.connect(store, check_same_thread=False)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


@contextmanager
def read_only(store):
    subprocess.run(["mount", "-o", "remount,ro", store.parent], check=True)
    yield
    subprocess.run(["mount", "-o", "remount,rw", store.parent], check=True)


@contextmanager
def edited(store, statement):
    """Damage that SQLite cannot see, mended from a backup."""
    backup = store.read_bytes()
    with closing(sqlite3.connect(store)) as connection, connection:
        assert connection.execute(statement).rowcount
    yield
    store.write_bytes(backup)


@contextmanager
def truncated(store):
    backup = store.read_bytes()
    store.write_bytes(backup[: len(backup) // 2])
    yield
    store.write_bytes(backup)


def garbled(page):
    where = f"checkpoint_ns LIKE 'victor.{page}.%'"
    return lambda store: edited(store, f"UPDATE writes SET value = x'00ff' WHERE {where}")


def without_a_commit(store):
    second = "SELECT task_id FROM writes WHERE checkpoint_ns LIKE 'victor.run.%' ORDER BY 1"
    return edited(store, f"DELETE FROM writes WHERE task_id = ({second} LIMIT 1 OFFSET 1)")


@pytest.mark.parametrize(
    ("fault", "message"),
    [(full, "disk is full"), (over_quota, "space and any quota"), (locked, "locked by another")],
)
def test_no_effect_starts_while_its_record_cannot_be_written(store, fault, message):
    mail, faults = Mail(), [fault]

    def second_reply(messages):
        while faults:
            cause.enter_context(faults.pop()(store))
        return call("send_mail", to="b")

    model = ScriptedModel.by_turn(call("send_mail", to="a"), second_reply, "Done.")
    team = team_of(Member("m", model=model, tools=[mail.send_mail]))
    with ExitStack() as stack:
        if fault is full:
            stack.enter_context(small_disk(store.parent))
        app = team.graph(stack.enter_context(SqliteCheckpointer(store, timeout=0.05)))
        with ExitStack() as cause, pytest.raises(StoreError, match=message):
            app.invoke(TASK, CONFIG)
        assert mail.sent == ["a"]
        assert app.invoke(None, CONFIG)["result"] == "Done."
    assert mail.sent == ["a", "b"]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (full, "space"),
        (read_only, "read-only|permissions"),
        (locked, "locked by another"),
        (truncated, "damaged"),
        pytest.param(garbled("run"), "damaged", id="garbled-journal"),
        pytest.param(garbled("visits"), "damaged", id="garbled-pointer"),
        (without_a_commit, "damaged"),
    ],
)
def test_an_approval_waits_until_the_store_is_sound(store, fault, message):
    mail = Mail()

    def invoke(input):
        with SqliteCheckpointer(store, timeout=0.05) as saver:
            return mail.team().graph(saver).invoke(input, CONFIG)

    with ExitStack() as stack:
        if fault in (full, read_only):
            stack.enter_context(small_disk(store.parent))
        paused = invoke(TASK)
        approval = answer(paused, *map(approve, requests(paused)))
        with fault(store), pytest.raises(StoreError, match=message):
            invoke(approval)
        assert mail.sent == []
        assert invoke(approval)["result"] == "sent to a"
    assert mail.sent == ["a"]
