"""Small journals for the tests of the store. Imports no LangGraph, so children start quickly."""

from victor.journal.journal import Journal
from victor.journal.records import Question, Requested, RunEnded, RunStarted, Shape

STARTED = RunStarted(task="Announce the outage.", shape=Shape("notice", "pipeline"))
COMPLETED = RunEnded(status="completed", final=True)


def asked(id):
    return Requested(step=id, member="sender", question=Question("send_mail"))


async def commit_each(journal, *records):
    for record in records:
        journal.append(record)
        await journal.flush()


async def drive(pages, run, *records):
    """Enter the run, commit the records one by one, and leave."""
    journal = Journal(pages, run)
    async with journal.entered():
        await commit_each(journal, *records)
    return journal


async def stored(pages, run):
    return [record for commit in await Journal(pages, run).refresh() for record in commit.records]
