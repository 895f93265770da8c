"""A run's inbox: answers, grants, messages and orders, from any process. A first write wins."""

from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

from victor.journal.pages import Pages, named, numbered, page_name
from victor.journal.plain import decode, encode
from victor.journal.records import Data, Decided, Ordered, Sent

StopRequest: TypeAlias = Literal["paused", "cancelled"]
_STOPS: tuple[StopRequest, ...] = ("cancelled", "paused")


class Grant(Data, frozen=True):
    """From now on, `member` may call the tool `name` without asking, or no longer may."""

    member: str
    name: str
    on: bool


def standing(changes: Iterable[Grant]) -> set[tuple[str, str]]:
    """The members and tools for which the last change is a grant."""
    last = {(change.member, change.name): change.on for change in changes}
    return {pair for pair, on in last.items() if on}


class Inbox:
    def __init__(self, pages: Pages, run: str) -> None:
        self._pages = pages
        self._page = page_name("inbox", run)
        self._grants = page_name("grants", run)
        self._mail = page_name("mail", run)

    async def post(self, decision: Decided) -> Decided:
        """Offer a decision, and return the one that counts for its request."""
        first = await self._pages.claim(self._page, named(str(decision.step)), encode(decision))
        return decode(first, Decided)

    async def request_stop(self, epoch: int, how: StopRequest) -> None:
        """Ask the entrant of `epoch`, and no later one, to stop."""
        await self._pages.put(self._page, named(f"{how}/{epoch}"), b"{}")

    async def set_grant(self, member: str, name: str, on: bool) -> None:
        await self._append(self._grants, encode(Grant(member, name, on)))

    async def send(self, record: Sent | Ordered) -> None:
        await self._append(self._mail, encode(record))

    async def posted(self, after: int = 0) -> list[Sent | Ordered]:
        """The messages and orders that follow the first `after`."""
        kinds: Any = Sent | Ordered
        stored = await self._pages.read(self._mail, numbered(after))
        return [decode(data, kinds) for data in stored.values()]

    async def grant_changes(self) -> list[Grant]:
        stored = await self._pages.read(self._grants)
        return [decode(data, Grant) for data in stored.values()]

    async def grants(self) -> set[tuple[str, str]]:
        return standing(await self.grant_changes())

    async def collect(
        self, requests: Iterable[str], epoch: int = 0
    ) -> tuple[list[Decided], StopRequest | None]:
        """The decisions posted for these requests, and any stop asked of this epoch."""
        stops = {named(f"{how}/{epoch}"): how for how in _STOPS}
        found = await self._pages.pick(self._page, [*map(named, requests), *stops])
        asked = [how for key, how in stops.items() if found.pop(key, None)]
        decisions = [decode(data, Decided) for data in found.values()]
        return decisions, asked[0] if asked else None

    async def _append(self, page: str, value: bytes) -> None:
        """Numbers are claimed in order and without gaps, so a reader can go on from its last."""
        while True:
            key = numbered(len(await self._pages.read(page)) + 1)
            if await self._pages.claim(page, key, value) == value:
                return
