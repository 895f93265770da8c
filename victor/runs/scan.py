"""Lists the runs of a checkpointer that has no index, by reading their journals."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from victor.journal.copies import without_inherited
from victor.journal.journal import Journal
from victor.journal.pages import open_pages, page_name, store_errors
from victor.storage.index import TASK_LENGTH
from victor.storage.runs import RunSummary, state_of
from victor.text import shorten

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig
    from langgraph.checkpoint.base import BaseCheckpointSaver


async def scan(
    saver: BaseCheckpointSaver[Any], thread: str | None, prefix: str
) -> list[RunSummary]:
    """The last updated first."""
    within: RunnableConfig | None = {"configurable": {"thread_id": thread}} if thread else None
    with store_errors():
        anchors = saver.alist(within, filter={"victor": "run"})
        places = [saved.config["configurable"] async for saved in anchors]
    every = [
        (p["thread_id"], p["checkpoint_ns"].removeprefix(page_name("run", ""))) for p in places
    ]
    found = []
    for thread, run in without_inherited(every):
        if run.startswith(prefix):
            journal = Journal(open_pages(saver, thread), run)
            await journal.refresh()
            found.append(summary_of(journal))
    return sorted(filter(None, found), key=lambda run: (run.updated, run.id), reverse=True)


def summary_of(journal: Journal) -> RunSummary | None:
    """A journal cannot tell a crash, so a run that nobody has left counts as running."""
    started, ended = journal.view.started, journal.view.ended
    if started is None:
        return None
    ending = ended.status if ended else None
    return RunSummary(
        thread=journal.pages.thread,
        id=journal.run,
        team=started.shape.id,
        formation=started.shape.kind,
        task=shorten(started.task, TASK_LENGTH),
        created=journal.commits[0].at,
        updated=journal.commits[-1].at,
        waiting=len(journal.view.requests),
        ending=ending,
        final=journal.view.is_over,
        state=state_of(ending, live=ended is None),
        tokens=journal.view.usage[""].tokens,
        cost=journal.view.usage[""].known_cost,
        labels=started.labels,
        due=ended.due if ended else None,
    )
