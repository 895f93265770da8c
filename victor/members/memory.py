"""Rebuilds a model member's transcript from the earlier turns that fit its context."""

from collections.abc import Sequence
from dataclasses import dataclass

from victor.journal.records import Noted
from victor.members.chat import Chat
from victor.members.recall import OwnWork, parts_of, sees_conversation
from victor.members.steps import StepWriter
from victor.members.transcript import Entry, Transcript, entries_of
from victor.memory.turns import Turn
from victor.runtime.assignment import Assignment
from victor.runtime.excerpts import Excerpts, refs_in
from victor.runtime.seat import Seat

_WINDOW = "window"


@dataclass(frozen=True, slots=True)
class _Rebuilt:
    """A member's work in one run."""

    entries: Sequence[Entry]
    cut_texts: dict[str, str]
    """By ref, the whole of each text that the entries show a part of."""
    window: tuple[str, int] | None
    """Where the member's last request began, if it had left anything out."""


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
        self._form = seat.path, chat.author, chat.context_tokens, has_tools
        self._window: tuple[str, int] | None = None
        self.has_cuts = False
        """Whether the member may want to read on in a text that it remembers."""

    async def restore(self, transcript: Transcript) -> None:
        """Fill an empty `transcript` with all that comes before the assignment's prompt."""
        if conversation := self._seat.run.conversation:
            current = conversation.current
            turns = [(current.key, self._entries(current, is_current=True))]
            size = sum(entry.size for entry in turns[0][1])
            while size <= self._room and not (self._window and self._window[0] == turns[-1][0]):
                back = len(turns) - 1
                if back == len(conversation.earlier):
                    with self._seat.run.activity.working():
                        if not await conversation.reach(back):
                            break
                turn = conversation.earlier[back]
                turns.append((turn.key, entries := self._entries(turn)))
                size += sum(entry.size for entry in entries)
            for key, entries in reversed(turns):
                transcript.begin_turn(key)
                transcript.extend(entries)
            if self._window and self._window[0] == turns[-1][0]:
                transcript.leave_out(min(self._window[1], len(turns[-1][1])))
            transcript.is_partial = size > self._room or self._window is not None
        if not self._sees:
            transcript.extend(entries_of(self._assignment.history))

    def _entries(self, turn: Turn, *, is_current: bool = False) -> list[Entry]:
        entries: list[Entry] = []
        window = None
        for part in parts_of(turn, self._seat.path, sees=self._sees, is_current=is_current):
            if isinstance(part, OwnWork):
                rebuilt = part.run.derived.get(self._form) or self._rebuild(part)
                entries += rebuilt.entries
                window = rebuilt.window or window
                if rebuilt.cut_texts:
                    self._seat.run.excerpts.keep(rebuilt.cut_texts)
                    self.has_cuts = True
            else:
                entries += entries_of([part])
        self._window = self._window or window
        return entries

    def _rebuild(self, own: OwnWork) -> _Rebuilt:
        run, chat = own.run, self._chat
        writer = StepWriter(chat.author, chat.context_tokens, Excerpts())
        entries = [entry for key in own.keys for entry in writer.recorded(run, key)]
        refs = {ref for entry in entries for text in entry.cut_texts for ref in refs_in(text)}
        texts = {ref: text for ref in refs if (text := run.quotes.find(ref))}
        if not self._has_tools:
            entries = [entry.without_calls() for entry in entries]
        noted = run.get(Noted, own.keys[-1], _WINDOW)
        window = (noted.value[0], noted.value[1]) if noted else None
        rebuilt = run.derived[self._form] = _Rebuilt(entries, texts, window)
        return rebuilt


def note_window(seat: Seat, transcript: Transcript) -> None:
    """Record where a request began, so that the next turn's begins there too and can be cached."""
    if start := transcript.start:
        noted = seat.get(Noted, _WINDOW)
        if noted is None or noted.value != [*start]:
            seat.journal.append(Noted(key=seat.key, step=_WINDOW, value=[*start]))
