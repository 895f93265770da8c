"""Ends an unfinished run for good, since its input is no longer the thread's."""

import logging
from collections.abc import Collection

from victor.journal.inbox import Inbox
from victor.journal.journal import Journal
from victor.journal.pages import Pages, named, page_name
from victor.journal.records import Noted, RunEnded, Withdrawn

BY_INPUT = "a later input to its thread superseded it."
BY_HAND = "it was abandoned on request."
UNDELIVERED = "undelivered"
"""The step of the note that says that a run's answer may never have reached the graph's state."""

_WITHDRAWN = page_name("withdrawn", "requests")
_log = logging.getLogger("victor")


async def supersede(journal: Journal, *, abandoned: bool = False) -> None:
    """Withdraw the run's requests and end it, unless it is over. Its records stay.

    Raises:
        RunBusyError: The store knows of a live caller that drives the run.
    """
    await journal.refresh()
    if journal.view.is_over:
        return
    reason = BY_HAND if abandoned else BY_INPUT
    async with journal.entered():
        if journal.view.is_over:
            return
        for request in [*journal.view.requests.values()]:
            refusal = refusal_of(request.id, journal.run, reason)
            await journal.pages.put(_WITHDRAWN, named(request.id), refusal.encode())
            journal.append(Withdrawn(key=request.key, step=request.id))
        journal.append(RunEnded(status="superseded", text=reason, final=True, abandoned=abandoned))
        await journal.flush()


async def report_unread(journal: Journal) -> None:
    """Warn of the messages that a superseded run never read, since it has no output for them."""
    posted = await Inbox(journal.pages, journal.run).posted()
    if unread := sum(not m.readers for m in journal.view.steering.messages(posted, is_over=True)):
        _log.warning("Run %s was superseded before it read %d message(s).", journal.run, unread)


async def mark_undelivered(journal: Journal) -> None:
    """Note that the answer of a finished run was lost, so that it does not count as removed."""
    if not journal.get(Noted, "", UNDELIVERED):
        async with journal.entered():
            journal.append(Noted(step=UNDELIVERED, value=True))
            await journal.flush()


def refusal_of(request: str, run: str, reason: str) -> str:
    return f"Request {request} takes no answer. It was withdrawn with run {run}, since {reason}"


async def refusals(pages: Pages, requests: Collection[str]) -> dict[str, str]:
    """For each of `requests` that a superseded run of the thread waited for, why it is too late."""
    keys = {named(request): request for request in requests}
    found = await pages.pick(_WITHDRAWN, keys) if keys else {}
    return {keys[key]: refusal.decode() for key, refusal in found.items()}
