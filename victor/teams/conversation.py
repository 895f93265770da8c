"""Which runs belong to a conversation."""

from collections.abc import Sequence
from functools import partial

from langchain_core.messages import BaseMessage, HumanMessage

from victor.journal.pages import open_pages
from victor.memory.conversation import Conversation
from victor.memory.turns import task_id
from victor.runtime.assignment import render
from victor.runtime.run import Run
from victor.teams.state import TeamInput


async def open_conversation(run: Run, job: TeamInput) -> Sequence[BaseMessage]:
    """Give `run` its conversation, if it has one, and return the history for its assignments.

    The task is the last human one of its messages, which are empty for a plain task. This is called
    at each entry into the run, before any member starts.
    """
    journal, node, started = run.journal, run.node, run.journal.view.started
    messages = job.messages
    assert started
    if not any(message.type == "human" for message in reversed(messages)):
        if node.named_run is None or started.items:
            return []
        # A job of `Runs` may be followed up, which makes it the first turn.
        messages = [HumanMessage(render(job.task), id=task_id(journal.run))]
    place = f"{node.path}|{started.shape.id}"
    pages_of = partial(open_pages, node.saver) if node.durable else None
    run.conversation = Conversation(journal, place, messages, pages_of)
    await run.conversation.open()
    return run.conversation.history
