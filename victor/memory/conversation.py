"""Finds the runs behind a conversation's messages. `adr/memory.md` gives the reasons."""

import asyncio
import itertools
from collections.abc import Callable, Sequence

import msgspec
from langchain_core.messages import BaseMessage, HumanMessage

from victor.journal.content import attachments_of, text_of
from victor.journal.journal import Journal
from victor.journal.pages import Pages, named, page_name
from victor.journal.plain import plain
from victor.journal.records import Noted
from victor.memory.past import LINKS, OPENING, Link, Opening, PastRun, cached, keep
from victor.memory.quotes import Quotes
from victor.memory.turns import Turn, is_team_id, turns_backwards
from victor.text import digest


class Conversation:
    """The turns that lead up to the run in `journal`, whose task is the last human message.

    `place` names the team's node the same way in every turn, and `pages_of` opens another thread,
    where a fork finds the runs before it. Whatever is looked up in the store is noted in the
    journal, so that every replay remembers the same.
    """

    def __init__(
        self,
        journal: Journal,
        place: str,
        messages: Sequence[BaseMessage],
        pages_of: Callable[[str], Pages],
    ) -> None:
        self._journal = journal
        self._place = place
        self._pages_of = pages_of
        self._unread = turns_backwards(messages)
        self._reading = asyncio.Lock()
        self._links: dict[str, list[Link]] = {}
        self._later: dict[str | None, BaseMessage] = {}
        """By id, the messages of the turns that have been read."""
        self._taken = {journal.run}
        """The runs that have a turn, or that a copy has replaced."""
        self.current = next(self._unread)
        self.earlier: list[Turn] = []
        """Newest first, as far back as anyone has asked to `reach`."""
        self.history = _history(messages)
        """What `Assignment.history` holds, unless a formation gives a member something else."""
        self.system = [message for message in messages if message.type == "system"]
        self.quotes = Quotes(journal.records)

    async def open(self) -> None:
        """Put the run on record as one of its turn's, before any member starts."""
        journal, turn = self._journal, self.current
        if not journal.get(Noted, "", OPENING):
            opening = Opening(self._place, len(turn.messages) - 1, turn.attached)
            journal.append(Noted(step=OPENING, value=plain(opening)))
        if journal.run not in turn.named_runs:
            await journal.pages.put(self._page(turn), named(journal.run), journal.run.encode())
        await self._find_runs(turn)
        # A fork keeps this link, through which it finds all the others.
        await self.reach(0)

    async def reach(self, back: int) -> bool:
        """Read as far as `earlier[back]`. False if the conversation is not that long."""
        async with self._reading:
            while len(self.earlier) <= back and (turn := next(self._unread, None)):
                if turn.key:
                    try:
                        await self._find_runs(turn)
                    except BaseException:
                        # One member may be cancelled here while the others go on reading.
                        self._unread = itertools.chain([turn], self._unread)
                        raise
                self.earlier.append(turn)
        return back < len(self.earlier)

    async def _find_runs(self, turn: Turn) -> None:
        links = self._links.get(turn.key)
        if links is None:
            links = await self._look_up(turn)
        runs = [run for link in links if (run := cached(link) or await self._load(link))]
        for message in turn.messages:
            self._later[message.id] = message
        for run in runs:
            self._links.update(run.links)
            if run.link.run not in self._taken and self._stands(run, turn):
                self._taken.add(run.link.run)
                turn.runs.append(run)

    def _stands(self, run: PastRun, turn: Turn) -> bool:
        """Whether the messages still show the run's task and its answer as they were."""
        if run.started.task != turn.text or (run.opening and run.opening.attached != turn.attached):
            return False
        if not (run.ended and run.has_answered):
            return True
        answer, text = self._later.get(run.answer_id), run.ended.text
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
        ids = sorted({*listed, *turn.named_runs} - {journal.run})
        runs = [run for id in ids if (run := await self._read(journal.pages, id))]
        starts = [journal.view.started, *(run.started for run in runs)]
        copied = {getattr(started, "forked_from", None) for started in starts}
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
        pages = self._journal.pages
        run = await self._read(pages, link.run, link)
        if run is None and link.thread != pages.thread:
            run = await self._read(self._pages_of(link.thread), link.run, link)
        return run

    async def _read(self, pages: Pages, id: str, link: Link | None = None) -> PastRun | None:
        commits = await Journal(pages, id).refresh()
        if not commits:
            return None
        link = link or Link(pages.thread, id, commits[-1].seq, commits[-1].at)
        return keep(PastRun(link, commits[: link.seq]))

    def _page(self, turn: Turn) -> str:
        return page_name("turn", digest(self._place, turn.key))


def _history(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    index = next(n for n in reversed(range(len(messages))) if messages[n].type == "human")
    if index < len(messages) - 1:
        # Earlier nodes have worked on the request, which is put again after their work.
        return list(messages)
    media = attachments_of(messages[index].content)
    return [*messages[:index], *([HumanMessage(media)] if media else [])]
