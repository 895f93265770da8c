"""Finds the runs behind a conversation's messages. `adr/memory.md` gives the reasons."""

import asyncio
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import msgspec
from cachetools import LRUCache
from langchain_core.messages import BaseMessage, HumanMessage

from victor.journal.content import attachments_of, text_of
from victor.journal.journal import Journal
from victor.journal.pages import Pages, named, page_name
from victor.journal.plain import plain
from victor.journal.records import Commit, Noted
from victor.journal.superseding import UNDELIVERED
from victor.memory.past import CACHED_BYTES, LINKS, OPENING, Link, Opening, PastRun, cached, keep
from victor.memory.quotes import Quotes
from victor.memory.turns import Turn, is_team_id, runs_named_in, turn_before
from victor.text import digest, text_ref

_AT_ONCE = 64


class _Read(NamedTuple):
    size: int
    turns: Sequence[Turn]


_recent: LRUCache[str, _Read] = LRUCache(CACHED_BYTES, getsizeof=lambda read: read.size)
"""By run, the turns before it. The next run takes them over, and need only compare messages."""
_caching = threading.Lock()


class Conversation:
    """The turns that lead up to the run in `journal`, whose task is the last human message.

    `place` names the team's node the same way in every turn. `pages_of` opens another thread, where
    a fork finds the runs before it, and is None where no run outlives its call. Whatever is looked
    up in the store is noted in the journal, so that every replay remembers the same.
    """

    def __init__(
        self,
        journal: Journal,
        place: str,
        messages: Sequence[BaseMessage],
        pages_of: Callable[[str], Pages] | None,
    ) -> None:
        self._journal = journal
        self._place = place
        self._pages_of = pages_of
        self._messages = messages
        self._reading = asyncio.Lock()
        self.current = turn_before(messages, len(messages))
        self.earlier: list[Turn] = []
        """Newest first, as far back as anyone has asked to `reach`."""
        self._unread = len(messages) - len(self.current.source)
        """How many messages come before those turns."""
        self._size = 0
        self._inherited: Iterator[Turn] = iter(())
        """The earlier turns as the last run read them, if it ran in this process."""
        self._ahead: dict[str, list[Commit]] = {}
        """By run, the journals that were read before their turn was reached."""
        self._absorbed = 0
        """How many of the earlier turns the next three attributes account for."""
        self._links: dict[str, list[Link]] = {}
        self._later: dict[str | None, BaseMessage] = {}
        self._taken = {journal.run}
        self.history = _history(messages)
        """What `Assignment.history` holds, unless a formation gives a member something else."""
        self.system = [message for message in messages if message.type == "system"]
        self._digests: dict[int, str] = {0: ""}
        self.quotes = Quotes(journal.records)

    @property
    def length(self) -> int:
        """How many messages there are, other than system ones."""
        return len(self._messages) - len(self.system)

    def digest(self, length: int) -> str | None:
        """Changes if any of the first `length` messages is edited or removed."""
        if length not in self._digests and length <= self.length:
            contents = [m.content for m in self._messages if m.type != "system"][:length]
            texts = (c if isinstance(c, str) else digest(c) for c in contents)
            self._digests[length] = text_ref("\0".join(texts))
        return self._digests.get(length)

    async def open(self) -> None:
        """Put the run on record as one of its turn's, before any member starts."""
        journal, turn = self._journal, self.current
        if not journal.get(Noted, "", OPENING):
            opening = Opening(self._place, len(turn.messages) - 1, turn.attached)
            journal.append(Noted(step=OPENING, value=plain(opening)))
        if journal.run not in runs_named_in(turn.messages):
            await journal.pages.put(self._page(turn), named(journal.run), journal.run.encode())
        await self._find_runs(turn)
        # A fork keeps this link, through which it finds all the others.
        if await self.reach(0) and (runs := self.earlier[0].runs):
            with _caching:
                self._inherited = iter(_recent.pop(runs[-1].link.run, _Read(0, [])).turns)

    async def reach(self, back: int) -> bool:
        """Read as far as `earlier[back]`. False if the conversation is not that long."""
        async with self._reading:
            while len(self.earlier) <= back and self._unread:
                if not self._inherit():
                    turn = turn_before(self._messages, self._unread)
                    await self._find_runs(turn)
                    self._add(turn)
                with _caching:
                    _recent[self._journal.run] = _Read(min(self._size, CACHED_BYTES), self.earlier)
        return back < len(self.earlier)

    async def last_note(self, key: str, prefix: str) -> object:
        """The last value that an earlier run noted at `key`, in a step with that `prefix`."""
        turn, back = self.current, 0
        while True:
            for run in reversed(turn.runs):
                for note in (r for r in reversed(run.records) if isinstance(r, Noted)):
                    if note.key == key and str(note.step).startswith(prefix):
                        return note.value
            if not await self.reach(back):
                return None
            turn, back = self.earlier[back], back + 1

    def _inherit(self) -> bool:
        """Take over some turns that are still as the last run saw them. False if there is none."""
        before = len(self.earlier)
        for turn in itertools.islice(self._inherited, _AT_ONCE):
            if not turn.ends_at(self._messages, self._unread):
                self._inherited = iter(())
                break
            self._add(turn)
        return len(self.earlier) > before

    def _add(self, turn: Turn) -> None:
        self.earlier.append(turn)
        self._unread -= len(turn.source)
        self._size += turn.size

    async def _find_runs(self, turn: Turn) -> None:
        if not turn.key or self._pages_of is None:
            return
        for later in (self.current, *self.earlier[self._absorbed :]):
            self._links.update(later.links)
            self._later.update((message.id, message) for message in later.messages)
            self._taken.update(run.link.run for run in later.runs)
        self._absorbed = len(self.earlier)
        links = self._links.get(turn.key)
        if links is None:
            links = await self._look_up(turn)
        for link in links:
            if run := cached(link) or await self._load(link):
                turn.links.update(run.links)
                if link.run not in self._taken and self._stands(run, turn):
                    turn.runs.append(run)
                    turn.size += run.size

    def _stands(self, run: PastRun, turn: Turn) -> bool:
        """Whether the messages still show the run's task and its answer as they were."""
        if not run.started.has_task(turn.text) or (
            run.opening and run.opening.attached != turn.attached
        ):
            return False
        if not (run.ended and run.has_answered):
            return True
        own = (message for message in turn.messages if message.id == run.answer_id)
        answer, text = next(own, self._later.get(run.answer_id)), run.ended.text
        if answer is None and run.get(Noted, "", UNDELIVERED):
            return True
        if run.ended.status != "completed" or not text:
            return answer is not None
        if answer:
            return text_of(answer.content) == text
        # A node that calls the team may have put the answer into a message of its own.
        others = [m for m in turn.messages if m.type == "ai" and not is_team_id(m.id)]
        return any(text_of(message.content) == text for message in others)

    async def _look_up(self, turn: Turn) -> list[Link]:
        journal, step = self._journal, LINKS + turn.key
        if noted := journal.get(Noted, "", step):
            return msgspec.convert(noted.value, list[Link])
        listed = [id.decode() for id in (await journal.pages.read(self._page(turn))).values()]
        ids = sorted({*listed, *runs_named_in(turn.messages)} - {journal.run})
        runs = [run for id in ids if (run := await self._read(id))]
        starts = [journal.view.started, *(run.started for run in runs)]
        copied = {started.forked_from for started in starts if started}
        runs = [run for run in runs if run.link.run not in copied and self._is_ours(run)]
        if turn is self.current:
            # One that may yet go on is at work beside this one, as under `Send`.
            runs = [run for run in runs if run.ended and run.ended.final]
        links = [run.link for run in sorted(runs, key=lambda run: run.began)]
        journal.append(Noted(step=step, value=plain(links)))
        return links

    def _is_ours(self, run: PastRun) -> bool:
        if run.opening:
            return run.opening.place == self._place
        started = self._journal.view.started
        return started is not None and run.started.shape == started.shape

    async def _load(self, link: Link) -> PastRun | None:
        """A copied thread has the journal itself, and a fork finds it where the link says."""
        if link.run not in self._ahead:
            await self._read_ahead(link.run)
        commits = self._ahead.pop(link.run)
        if not commits and self._pages_of and link.thread != self._journal.pages.thread:
            commits = await Journal(self._pages_of(link.thread), link.run).refresh()
        return keep(PastRun(link, commits[: link.seq])) if commits else None

    async def _read_ahead(self, run: str) -> None:
        """Read the journals of the next few turns with that of `run`, so that they share a trip.

        The batch grows with the turns read so far, so little is read beyond a member's context.
        """
        span = min(len(self.earlier) // 2, 2 * _AT_ONCE)
        coming = self._messages[max(self._unread - span, 0) : self._unread]
        ids = [*{run, *runs_named_in(coming)} - self._ahead.keys()]
        read = await asyncio.gather(*(Journal(self._journal.pages, id).refresh() for id in ids))
        self._ahead.update(zip(ids, read, strict=True))

    async def _read(self, id: str) -> PastRun | None:
        """The run as it stands now."""
        pages = self._journal.pages
        if not (commits := await Journal(pages, id).refresh()):
            return None
        return keep(PastRun(Link(pages.thread, id, commits[-1].seq, commits[-1].at), commits))

    def _page(self, turn: Turn) -> str:
        return page_name("turn", digest(self._place, turn.key))


def _history(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    index = next(n for n in reversed(range(len(messages))) if messages[n].type == "human")
    if index < len(messages) - 1:
        # Earlier nodes have worked on the request, which is put again after their work.
        return list(messages)
    media = attachments_of(messages[index].content)
    return [*messages[:index], *([HumanMessage(media)] if media else [])]
