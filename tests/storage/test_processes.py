import pytest

from tests.storage.journals import COMPLETED, STARTED, drive, stored
from victor.errors import RunBusyError
from victor.journal.pages import page_name
from victor.storage.checkpointer import SqliteCheckpointer
from victor.storage.database import Database

PRELUDE = """
import asyncio, os, sys
from tests.storage.journals import *
from victor.journal.records import Noted
from victor.storage.database import Database
"""

WRITER = f"""{PRELUDE}
import filelock, sqlite_utils
name = sys.argv[2]
input("ready\\n")
with Database(sys.argv[1]) as database:
    asyncio.run(drive(database.pages(name), name, STARTED))
    input("started\\n")
    asyncio.run(drive(database.pages(name), name, *[Noted()] * 50, COMPLETED))
"""

HOLDER = f"""{PRELUDE}
async def main():
    journal = Journal(Database(sys.argv[1]).pages("t"), "run")
    async with journal.entered():
        await commit_each(journal, STARTED)
        input("holding\\n")
asyncio.run(main())
"""

THOUSAND = f"""{PRELUDE}
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
async def run(database, name, together):
    journal = Journal(database.pages(name), name)
    async with journal.entered():
        await commit_each(journal, STARTED)
        await together.wait()
        await commit_each(journal, COMPLETED)
async def main():
    database, together = Database(sys.argv[1]), asyncio.Barrier(1000)
    await asyncio.gather(*(run(database, str(n), together) for n in range(1000)))
asyncio.run(main())
"""

READER = f"""{PRELUDE}
database = Database(sys.argv[1], create=False)
[run] = database.runs.list(unfinished=True)
asyncio.run(stored(database.pages(run.thread), run.id))
asyncio.run(database.pages(run.thread).claim(sys.argv[2], "key", b"answer"))
heavy = ("langgraph", "langchain", "pydantic", "sqlite_utils", "filelock")
print([name for name in sys.modules if name.startswith(heavy)])
"""

FORKER = f"""{PRELUDE}
from victor.errors import StoreError
def in_a_fork():
    if os.fork() == 0:
        try:
            print(database.runs.list())
        except StoreError as error:
            print(error)
        sys.exit()
    os.wait()
database = Database(sys.argv[1])
in_a_fork()
asyncio.run(database.pages("t").enter("run"))
database.runs.list()
in_a_fork()
input("holding\\n")
"""


def expect(children, line):
    assert [child.stdout.readline().strip() for child in children] == [line] * len(children)


def release(children):
    for child in children:
        child.stdin.write("\n")


def test_four_processes_open_a_new_file_while_a_reader_stalls_in_history(path, spawn):
    children = [spawn(WRITER, name) for name in "abcd"]
    expect(children, "ready")
    release(children)
    with SqliteCheckpointer(path) as saver:
        expect(children, "started")
        history = saver.list(None)
        read = [next(history) for _ in range(4)]

        release(children)

        assert [child.wait() for child in children] == [0] * 4
        assert [run.state for run in saver.database.runs.list()] == ["finished"] * 4
        assert len([*read, *history]) == 8


async def test_a_killed_holder_frees_its_run_at_once(path, database, spawn):
    child = spawn(HOLDER)
    expect([child], "holding")
    assert database.runs.list(prefix="run")[0].state == "running"
    with pytest.raises(RunBusyError):
        await database.pages("t").enter("run")

    child.kill()
    child.wait()

    assert database.runs.list(prefix="run")[0].state == "crashed"
    await drive(database.pages("t"), "run", COMPLETED)
    assert await stored(database.pages("t"), "run") == [STARTED, COMPLETED]
    assert [file.name for file in path.with_name("project.db-locks").iterdir()] == ["guard"]


async def test_a_store_opens_after_its_only_user_was_killed(path, spawn):
    child = spawn(HOLDER)
    expect([child], "holding")
    child.kill()
    child.wait()

    with Database(path) as database:
        assert (await drive(database.pages("t"), "run")).view.started == STARTED


def test_a_thousand_runs_at_once_need_few_descriptors(database, spawn):
    assert spawn(THOUSAND).wait() == 0

    assert [run.state for run in database.runs.list()] == ["finished"] * 1000


async def test_reading_and_answering_import_nothing_heavy(database, spawn):
    inbox = page_name("inbox", "run")
    await drive(database.pages("t"), "run", STARTED)

    expect([spawn(READER, inbox)], "[]")

    assert await database.pages("t").read(inbox) == {"key": b"answer"}


async def test_a_fork_may_use_an_unused_store_and_is_refused_a_used_one(database, spawn):
    child = spawn(FORKER)

    expect([child], "[]")
    assert "before this process forked" in child.stdout.readline()
    expect([child], "holding")
    with pytest.raises(RunBusyError):
        await database.pages("t").enter("run")
