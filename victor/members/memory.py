"""Rebuilds a model member's transcript from the earlier turns that fit its context."""

from collections.abc import Sequence
from typing import NamedTuple

from victor.journal.records import Noted
from victor.members.chat import Chat
from victor.members.recall import OwnWork, parts_of, sees_conversation
from victor.members.steps import StepWriter
from victor.members.transcript import Change, Entry, Transcript, entries_of
from victor.memory.conversation import Conversation
from victor.memory.turns import Turn
from victor.runtime.assignment import Assignment
from victor.runtime.excerpts import Excerpts, refs_in
from victor.runtime.seat import Seat

_WINDOW = "window"


class _Rebuilt(NamedTuple):
    """A turn as one member is told of it."""

    key: str
    entries: Sequence[Entry]
    with_changes: Sequence[Entry]
    size: int
    cut_texts: dict[str, str]
    """By ref, the whole of each text that the entries show a part of."""
    window: tuple[str, int] | None
    """Where the member's last request in the turn began, if it had left anything out."""


class Memory:
    """`room` is in characters. A model that is offered no tools is told of its calls as text."""

    def __init__(
        self, seat: Seat, assignment: Assignment, chat: Chat, *, room: int, has_tools: bool
    ) -> None:
        self._seat = seat
        self._assignment = assignment
        self._chat = chat
        self._room = room
        self._has_tools = has_tools
        self._sees = sees_conversation(seat, assignment)
        self._form = seat.path, chat.author, chat.context_tokens, has_tools, self._sees
        self.has_cuts = False
        """Whether the member may want to read on in a text that it remembers."""

    async def restore(self, transcript: Transcript) -> None:
        """Fill an empty `transcript` with all that comes before the assignment's prompt."""
        if conversation := self._seat.run.conversation:
            with self._seat.run.activity.working():
                turns, window = await self._turns_that_fit(conversation)
            for turn in reversed(turns):
                transcript.add_turn(turn.key, turn.entries)
                self._keep_cuts(turn)
            transcript.is_partial = window is not None
            if window and window[0] == turns[-1].key:
                transcript.leave_out(min(window[1], len(turns[-1].entries)))
        if not self._sees:
            transcript.extend(entries_of(self._assignment.history))

    async def everything(self) -> list[Entry]:
        """All that comes before the prompt, whatever its size, with the changes of middleware."""
        turns: list[_Rebuilt] = []
        if conversation := self._seat.run.conversation:
            turns.append(self._rebuild(conversation.current, is_current=True))
            with self._seat.run.activity.working():
                while turn := await self._earlier(conversation, len(turns) - 1):
                    turns.append(turn)
        for turn in turns:
            self._keep_cuts(turn)
        given = () if self._sees else entries_of(self._assignment.history)
        return [*(entry for turn in reversed(turns) for entry in turn.with_changes), *given]

    def _keep_cuts(self, turn: _Rebuilt) -> None:
        if turn.cut_texts:
            self._seat.run.excerpts.keep(turn.cut_texts)
            self.has_cuts = True

    async def _earlier(self, conversation: Conversation, back: int) -> _Rebuilt | None:
        earlier = conversation.earlier
        if back == len(earlier) and not await conversation.reach(back):
            return None
        derived = earlier[back].derived
        if self._form not in derived:
            derived[self._form] = self._rebuild(earlier[back])
        turn: _Rebuilt = derived[self._form]
        return turn

    async def _turns_that_fit(
        self, conversation: Conversation
    ) -> tuple[list[_Rebuilt], tuple[str, int] | None]:
        """Newest first, back to where the member's last request began, and that place."""
        last = self._rebuild(conversation.current, is_current=True)
        turns, size, window = [last], last.size, last.window
        while size <= self._room and not (window and window[0] == last.key):
            if not (turn := await self._earlier(conversation, len(turns) - 1)):
                break
            turns.append(last := turn)
            size, window = size + last.size, window or last.window
        return turns, window

    def _rebuild(self, turn: Turn, *, is_current: bool = False) -> _Rebuilt:
        writer = StepWriter(self._chat.author, self._chat.context_tokens, Excerpts())
        entries: list[Entry] = []
        cut_texts: dict[str, str] = {}
        window = None
        for part in parts_of(turn, self._seat.path, sees=self._sees, is_current=is_current):
            if not isinstance(part, OwnWork):
                entries += entries_of([part])
                continue
            run, keys = part
            own = [entry for key in keys for entry in writer.recorded(run, key)]
            entries += own if self._has_tools else [entry.without_calls() for entry in own]
            refs = {ref for entry in own for text in entry.cut_texts for ref in refs_in(text)}
            cut_texts |= {ref: text for ref in refs if (text := run.quotes.find(ref))}
            if noted := run.get(Noted, keys[-1], _WINDOW):
                window = noted.value[0], noted.value[1]
        size = sum(entry.size for entry in entries)
        unchanged = [entry for entry in entries if not isinstance(entry, Change)]
        return _Rebuilt(turn.key, unchanged, entries, size, cut_texts, window)


def note_window(seat: Seat, transcript: Transcript) -> None:
    """Record where a request began, so that the next turn's begins there too and can be cached."""
    if start := transcript.start:
        noted = seat.get(Noted, _WINDOW)
        if noted is None or noted.value != [*start]:
            seat.journal.append(Noted(key=seat.key, step=_WINDOW, value=[*start]))
