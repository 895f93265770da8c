"""Rebuilds a model member's transcript from the earlier turns of its conversation."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from victor.journal.content import attachments_of
from victor.members.chat import Chat
from victor.members.entries import Change, Entry, entries_of
from victor.members.recall import OwnWork, parts_of, sees_conversation
from victor.members.steps import StepWriter
from victor.members.transcript import Compaction, Item
from victor.memory.conversation import Conversation
from victor.memory.turns import Turn
from victor.runtime.assignment import Assignment
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.excerpts import Excerpts, refs_in

_UNREAD = "[The earliest turns of this conversation are left out here to save room.]"


class _Rebuilt(NamedTuple):
    """A turn as one member is told of it."""

    items: Sequence[Item]
    """With the changes of middleware, and with every summary, whether or not it still holds."""
    summaries: Sequence[Compaction]
    ids: frozenset[str]
    least_size: int
    """Once its results are cleared."""
    cut_texts: dict[str, str]
    """By ref, the whole of each text that the entries show a part of."""


class Memory:
    """A model that is offered no tools is told of its calls as text."""

    def __init__(
        self, ctx: AssignmentContext, assignment: Assignment, chat: Chat, *, has_tools: bool
    ) -> None:
        self._ctx = ctx
        self._assignment = assignment
        self._chat = chat
        self._has_tools = has_tools
        self._sees = sees_conversation(ctx, assignment)
        self._form = ctx.path, chat.author, chat.context_tokens, has_tools, self._sees
        self.has_cuts = False
        """Whether the member may want to read on in a text that it remembers."""

    async def recent(self, room: int) -> list[Item]:
        """What comes before the prompt, back to its last summary or to `room` characters."""
        return [item for item in await self._read(room) if not isinstance(item, Change)]

    async def everything(self) -> list[Item]:
        """All that comes before the prompt, whatever its size, with the changes of middleware."""
        return await self._read(None)

    async def _read(self, room: int | None) -> list[Item]:
        items: list[Item] = []
        if conversation := self._ctx.run.conversation:
            with self._ctx.run.activity.working():
                items = await self._read_back(conversation, room)
        given = [] if self._sees else entries_of(self._assignment.history)
        for number, entry in enumerate(given):
            has_media = bool(attachments_of(entry.messages[0].content))
            items.append(replace(entry, id=f"given/{number}", is_task=has_media))
        return items

    async def _read_back(self, conversation: Conversation, room: int | None) -> list[Item]:
        turns: list[_Rebuilt] = []
        turn: _Rebuilt | None = self._rebuild(conversation.current, is_current=True)
        size, summary, notice = 0, None, []
        while turn:
            turns.append(turn)
            size += turn.least_size
            summary = summary or _latest_that_holds(turn.summaries, conversation)
            if room and summary and summary.through in turn.ids:
                break
            turn = await self._earlier(conversation, len(turns) - 1)
            if turn and room and size > room and not summary:
                notice.append(Entry.of_remark(_UNREAD, "unread"))
                break
        for turn in turns:
            self._ctx.run.excerpts.keep(turn.cut_texts)
            self.has_cuts |= bool(turn.cut_texts)
        items = (item for turn in reversed(turns) for item in turn.items)
        return [*notice, *(item for item in items if item is summary or not _is_summary(item))]

    async def _earlier(self, conversation: Conversation, back: int) -> _Rebuilt | None:
        earlier = conversation.earlier
        if back == len(earlier) and not await conversation.reach(back):
            return None
        derived = earlier[back].derived
        if self._form not in derived:
            derived[self._form] = self._rebuild(earlier[back])
        turn: _Rebuilt = derived[self._form]
        return turn

    def _rebuild(self, turn: Turn, *, is_current: bool = False) -> _Rebuilt:
        items: list[Item] = []
        cut_texts: dict[str, str] = {}
        parts = parts_of(turn, self._ctx.path, sees=self._sees, is_current=is_current)
        for number, part in enumerate(parts):
            if isinstance(part, OwnWork):
                own = [*self._own_work(part)]
                items += own
                texts = [text for entry in _entries(own) for text in entry.cut_texts]
                refs = {ref for text in texts for ref in refs_in(text)}
                cut_texts |= {ref: text for ref in refs if (text := part.run.quotes.find(ref))}
            else:
                id, is_task = f"{turn.key}/{number}", is_current and not number
                items += [replace(entry, id=id, is_task=is_task) for entry in entries_of([part])]
        if self._sees and turn.key and not is_current:
            _credit(items, turn.text)
        entries = [*_entries(items)]
        summaries = [item for item in items if isinstance(item, Compaction) and item.summary]
        ids = frozenset(entry.id for entry in entries)
        return _Rebuilt(items, summaries, ids, sum(e.cleared.size for e in entries), cut_texts)

    def _own_work(self, work: OwnWork) -> Iterator[Item]:
        chat = self._chat
        writer = StepWriter(chat.author, chat.context_tokens, Excerpts(), work.run.link.run)
        for before, key in enumerate(work.keys):
            for item in writer.recorded(work.run, key):
                if isinstance(item, Entry):
                    yield item if self._has_tools else item.without_calls()
                # A summary cannot stand for the assignments that it was written without.
                elif item.summary is None or item.summary.assignments == before:
                    yield item


def _latest_that_holds(
    summaries: Sequence[Compaction], conversation: Conversation
) -> Compaction | None:
    """One that was written after other messages may tell of what has since been forgotten."""
    for compaction in reversed(summaries):
        summary = compaction.summary
        if summary and summary.digest == conversation.digest(summary.messages):
            return compaction
    return None


def _credit(items: list[Item], text: str) -> None:
    """Mark the prompt that puts a person's `text`, unless their own message is among the items."""
    if not any(words.startswith(text) for entry in _entries(items) for words in entry.said):
        for place, item in enumerate(items):
            if isinstance(item, Entry) and item.is_prompt and not item.said:
                items[place] = replace(item, said=[text])
                return


def _entries(items: Iterable[Item]) -> Iterator[Entry]:
    return (item for item in items if isinstance(item, Entry))


def _is_summary(item: Item) -> bool:
    return isinstance(item, Compaction) and item.summary is not None
