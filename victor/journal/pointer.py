"""Which journal a visit to the team's node continues.

LangGraph's task and checkpoint ids change whenever a thread is updated or started again, so they
cannot name a journal. The node's place and its task name a page of pointers instead.
"""

import secrets
from collections.abc import Awaitable, Callable

from victor.journal.journal import Journal
from victor.journal.pages import Pages, numbered, page_name
from victor.journal.plain import decode, encode
from victor.journal.records import Data, Visit


class _Pointer(Data, frozen=True):
    """`visit` took up `run`, having found that the graph had used the results of `spent`."""

    run: str
    visit: Visit
    spent: tuple[str, ...] = ()


async def find_journal(
    pages: Pages, place: str, visit: Visit, delivered: Callable[[Visit], Awaitable[bool]]
) -> Journal:
    """The journal at `place` whose result the graph has yet to use, or else a new one."""
    page = page_name("place", place)
    while True:
        stored = (await pages.read(page)).values()
        pointers = [decode(data, _Pointer) for data in stored]
        for pointer in pointers:
            if pointer.visit == visit:
                return await _read(pages, pointer.run)
        holders = {pointer.run: pointer.visit for pointer in pointers}
        for run in (run for pointer in pointers for run in pointer.spent):
            holders.pop(run, None)

        journal, spent = Journal(pages, secrets.token_hex(8)), []
        for run in (run for run, holder in holders.items() if not holder.is_beside(visit)):
            earlier = await _read(pages, run)
            ended = earlier.view.ended
            if not (ended and ended.final) or (ended.by and not await delivered(ended.by)):
                journal = earlier
                break
            spent.append(run)
        offer = encode(_Pointer(journal.run, visit, tuple(spent)))
        if await pages.claim(page, numbered(len(pointers) + 1), offer) == offer:
            return journal


async def _read(pages: Pages, run: str) -> Journal:
    journal = Journal(pages, run)
    await journal.refresh()
    return journal
