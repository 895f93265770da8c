"""A run's inbox: answers, grants, messages and orders, from any process. A first write wins."""

import time
from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

from msgspec.structs import replace

from victor.errors import AnswerError
from victor.journal.journal import Journal
from victor.journal.pages import Pages, named, numbered, page_name
from victor.journal.plain import decode, encode
from victor.journal.records import Data, Decided, Ordered, Requested, Sent, Signalled, Signature
from victor.journal.rules import is_same_person

StopRequest: TypeAlias = Literal["paused", "cancelled"]
_STOPS: tuple[StopRequest, ...] = ("cancelled", "paused")


class Grant(Data, frozen=True):
    """From now on, `member` may call the tool `name` without asking, or no longer may."""

    member: str
    name: str
    on: bool
    by: str = ""
    at: float = 0.0


def standing(changes: Iterable[Grant]) -> set[tuple[str, str]]:
    """The members and tools for which the last change is a grant."""
    last = {(change.member, change.name): change.on for change in changes}
    return {pair for pair, on in last.items() if on}


def _approval_keys(request: Requested) -> list[str]:
    return [named(f"{request.id}/{n}") for n in range(1, request.question.rule.approvals)]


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

    async def offer(self, request: Requested, decision: Decided) -> Decided | None:
        """Like `post`, under the request's rule. None means that it takes further approvals.

        Each approval but the last claims a numbered key, so every answer is a single write.
        Raises `AnswerError` if this person has approved before.
        """
        [own], earlier = decision.signatures, await self.approvals(request)
        while decision.type == "approve":
            if any(is_same_person(own.by, other.by) for other in earlier):
                if first := await self.decision(request):
                    return first
                raise AnswerError(
                    f"Request {request.id} ({request.question.name}) still waits: {own.by} has "
                    "approved it already, and it needs someone else."
                )
            if not (free := _approval_keys(request)[len(earlier) :]):
                break
            earlier.append(
                decode(await self._pages.claim(self._page, free[0], encode(own)), Signature)
            )
            if earlier[-1] == own:
                return await self.decision(request)
        return await self.post(replace(decision, signatures=(*earlier, own)))

    async def decision(self, request: Requested) -> Decided | None:
        decisions, _ = await self.collect([request.id])
        return decisions[0] if decisions else None

    async def approvals(self, request: Requested) -> list[Signature]:
        """Those that a request for several people got before its decision, in order."""
        keys = _approval_keys(request)
        found = await self._pages.pick(self._page, keys) if keys else {}
        return [decode(found[key], Signature) for key in keys if key in found]

    async def request_stop(self, epoch: int, how: StopRequest) -> None:
        """Ask the entrant of `epoch`, and no later one, to stop."""
        await self._pages.put(self._page, named(f"{how}/{epoch}"), b"{}")

    async def set_grant(self, member: str, name: str, on: bool, by: str = "") -> None:
        await self._append(self._grants, encode(Grant(member, name, on, by, time.time())))

    async def send(self, record: Sent | Ordered | Signalled) -> None:
        await self._append(self._mail, encode(record))

    async def posted(self, after: int = 0) -> list[Sent | Ordered | Signalled]:
        """The messages, orders and signals that follow the first `after`."""
        kinds: Any = Sent | Ordered | Signalled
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


async def decision_on(journal: Journal, request: Requested) -> Decided | None:
    """The one that counts, whether or not the run has taken it up."""
    recorded = journal.get(Decided, request.key, request.id)
    return recorded or await Inbox(journal.pages, journal.run).decision(request)
