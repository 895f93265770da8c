"""Stores that cannot keep the promises are refused before any effect. Models are scripted."""

import shutil

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from victor import Member, SqliteCheckpointer, StoreError, UnifiedTeamCoordinator
from victor.testing import ScriptedModel, call

TASK = {"task": "Pay."}


def on(thread):
    return {"configurable": {"thread_id": thread}}


def paying(saver, paid, before=lambda: None):
    def pay() -> str:
        """Pay the bill."""
        paid.append(1)
        return "paid"

    def reply(messages):
        before()
        return "Done." if messages[-1].type == "tool" else call("pay")

    member = Member("clerk", model=ScriptedModel.always(reply), tools=[pay])
    return UnifiedTeamCoordinator("pipeline", [member], checkpointer=saver)


class Overwriting(InMemorySaver):
    """Like the Redis saver, whose `put_writes` is an unconditional JSON.SET for each index."""

    def put_writes(self, config, writes, task_id, task_path=""):
        place = config["configurable"]
        stored = self.writes[place["thread_id"], place["checkpoint_ns"], place["checkpoint_id"]]
        for index in range(len(writes)):
            stored.pop((task_id, index), None)
        super().put_writes(config, writes, task_id, task_path)


class Counting(InMemorySaver):
    def __init__(self):
        super().__init__()
        self.repeats = []

    def put_writes(self, config, writes, task_id, task_path=""):
        place = config["configurable"]
        stored = self.writes[place["thread_id"], place["checkpoint_ns"], place["checkpoint_id"]]
        self.repeats.append((task_id, 0) in stored)
        super().put_writes(config, writes, task_id, task_path)


async def test_a_checkpointer_whose_later_write_wins_is_refused_every_time():
    done = []
    team = paying(Overwriting(), done, before=lambda: done.append("model"))

    with pytest.raises(StoreError, match="Overwriting lets a later write replace"):
        team.invoke(TASK, on("t"))
    with pytest.raises(StoreError, match="Overwriting lets a later write replace"):
        await team.ainvoke(None, on("t"))

    assert done == []


def test_a_checkpointer_is_probed_once_and_nothing_of_the_probe_is_stored():
    saver, paid = Counting(), []

    team = paying(saver, paid)
    for thread in "ab":
        team.invoke(TASK, on(thread))

    def stored(thread):
        pages = [key for key in saver.writes if key[0] == thread and key[1].startswith("victor.")]
        return sorted(page[1].split(".")[1] for page in pages for _ in saver.writes[page])

    assert (sum(saver.repeats), paid, set(saver.storage)) == (1, [1, 1], {"a", "b"})
    assert stored("a") == stored("b")


def replace(path):
    shutil.copy(path, path.with_name("backup"))
    path.with_name("backup").replace(path)


DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "folder deleted": lambda path: shutil.rmtree(path.parent),
    "log deleted": lambda path: path.with_name(f"{path.name}-wal").unlink(),
    "replaced": replace,
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
@pytest.mark.parametrize("when", ["between runs", "in a run"])
def test_a_file_that_goes_away_while_open_stops_the_next_effect(tmp_path, damage, when):
    path, paid = tmp_path / "data" / "project.db", []
    with SqliteCheckpointer(path) as saver:
        paying(saver, paid).invoke(TASK, on("first"))
        team = paying(saver, paid, before=lambda: damage(path))
        if when == "between runs":
            damage(path)

        with pytest.raises(StoreError, match="deleted, moved or replaced while the store was open"):
            team.invoke(TASK, on("second"))

    assert paid == [1]


def test_a_file_that_is_replaced_before_its_first_use_is_refused(path, saver):
    replace(path)

    with pytest.raises(StoreError, match="deleted, moved or replaced"):
        saver.get_tuple(on("t"))


def test_another_user_of_the_file_may_come_and_go(path, saver):
    paid = []
    for thread in "ab":
        with SqliteCheckpointer(path) as other:
            paying(other, paid).invoke(TASK, on(thread))
        assert saver.get_tuple(on(thread))

    assert paying(saver, paid).invoke(TASK, on("c"))["result"] == "Done."


FORKER = """
import os, sys
from victor.errors import StoreError
from victor.storage.database import Database
def in_a_fork(work):
    if os.fork() == 0:
        try:
            print(work())
        except StoreError as error:
            print(error)
        sys.exit()
    os.wait()
database = Database(sys.argv[1])
database.runs.list()
in_a_fork(lambda: Database(sys.argv[1]).runs.list())
in_a_fork(lambda: database.runs.refresh())
in_a_fork(lambda: Database(sys.argv[1] + "-other").runs.list())
database.close()
in_a_fork(lambda: Database(sys.argv[1]).runs.list())
"""


def test_a_fork_cannot_open_a_file_that_its_parent_has_in_use(spawn):
    anew, unused_connection, other_file, closed = spawn(FORKER).stdout.read().splitlines()

    assert "before this process forked" in anew
    assert "before this process forked" in unused_connection
    assert other_file == closed == "[]"
