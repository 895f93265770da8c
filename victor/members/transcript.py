"""What a model member has been told and has done, and the part of it that fits its context."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from victor.calls.results import is_media
from victor.journal.content import attachments_of, text_of
from victor.journal.plain import as_text
from victor.journal.records import Replied
from victor.members.replies import message_of
from victor.runtime.excerpts import CUT_MARK

BEGINNING = "[The conversation begins.]"
"""Comes before a first message that is a reply, which a provider may refuse."""

_ATTACHMENT = 5000
_OVERHEAD = 40
_REFILL = 0.75
_GAP = "[Your earliest steps on this task are left out here, to save room.]"


@dataclass
class Entry:
    """Messages that stay or go together. They are built only if they are ever sent.

    The entries of earlier turns are shared between runs, so nothing may change their messages.
    """

    size: int
    build: Callable[[], list[BaseMessage]]
    is_prompt: bool = False
    cut_texts: Sequence[str] = ()
    """Those of its texts that tell the model how to read on."""

    @cached_property
    def messages(self) -> list[BaseMessage]:
        return self.build()

    @classmethod
    def of_prompt(cls, content: str | list[Any]) -> "Entry":
        return cls(_size(content), lambda: [HumanMessage(content)], True, _cut([content]))

    @classmethod
    def of_remark(cls, text: str) -> "Entry":
        return cls(_size(text), lambda: [HumanMessage(text)])

    @classmethod
    def of_reply(cls, reply: Replied, results: Sequence[tuple[Any, bool]], reader: str) -> "Entry":
        """`results` holds each call's content, and whether it succeeded."""

        def build() -> list[BaseMessage]:
            answers = [
                ToolMessage(
                    content,
                    tool_call_id=call.id,
                    name=call.name,
                    status="success" if ok else "error",
                )
                for call, (content, ok) in zip(reply.calls, results, strict=True)
            ]
            return [message_of(reply, reader), *answers]

        contents = [content for content, _ in results]
        size = len(as_text(reply.content)) + len(as_text(reply.calls)) + _OVERHEAD
        return cls(size + sum(map(_size, contents)), build, cut_texts=_cut(contents))

    @classmethod
    def of_messages(cls, messages: list[BaseMessage], is_prompt: bool) -> "Entry":
        calls = [as_text(m.tool_calls) for m in messages if isinstance(m, AIMessage)]
        size = sum(_size(message.content) for message in messages) + sum(map(len, calls))
        return cls(size, lambda: messages, is_prompt)

    def without_calls(self) -> "Entry":
        """With its calls told as text. A provider may refuse calls in a request without tools."""

        def build() -> list[BaseMessage]:
            has_calls = self.messages[-1].type == "tool"
            return retold(unsigned(self.messages)) if has_calls else self.messages

        return replace(self, build=build)


@dataclass
class Change(Entry):
    """What middleware did to the messages before it. Only a member with middleware is given one."""

    value: Any = None
    is_basis: bool = False
    """It begins an assignment, and names the history to which that one's changes were made."""

    @classmethod
    def of(cls, value: Any, *, is_basis: bool = False) -> "Change":
        return cls(0, list, value=value, is_basis=is_basis)


def entries_of(messages: Iterable[BaseMessage]) -> Iterator[Entry]:
    """Others' messages come as text, since their calls and signed blocks are not our own."""
    for message in messages:
        text = text_of(message.content)
        if message.type == "human":
            yield Entry.of_prompt(message.content if _says(message) else "(empty)")
        elif message.type == "ai":
            if text.strip():
                yield Entry(_size(text), partial(_plain_reply, text))
        elif message.type != "system":
            yield Entry.of_prompt(f"[{message.name or message.type}] {text}")


class Transcript:
    """Sizes are in characters."""

    def __init__(self) -> None:
        self._entries: deque[Entry] = deque()
        """Only those in the window: the journal has the rest."""
        self._size = 0
        self._messages: list[BaseMessage] = []
        self._sent = 0
        """How many of the entries `_messages` holds, so that a turn adds only its own."""
        self._prompt: Entry | None = None
        """The last prompt to have left, without which the turns after it make no sense."""
        self._has_gap = False
        """Whether anything has left since that prompt."""
        self._left = 0
        self._turns: deque[tuple[str, int]] = deque()
        """The conversation's turns in the window, each with the number of entries before it."""
        self.is_partial = False
        """Whether the conversation has turns before the first that was added."""

    def __bool__(self) -> bool:
        return bool(self._entries)

    def add_turn(self, key: str, entries: Iterable[Entry]) -> None:
        """Begin a turn of the conversation, to which all entries belong until the next one."""
        self._turns.append((key, self._left + len(self._entries)))
        self.extend(entries)

    def extend(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self._entries.append(entry)
            self._size += entry.size

    def window(self, room: int) -> list[BaseMessage]:
        """The latest entries that fit, and always the last one with its prompt."""
        self.fit(room)
        for index in range(self._sent, len(self._entries)):
            self._messages += self._entries[index].messages
        self._sent = len(self._entries)
        if self._entries[0].is_prompt:
            return [*self._messages]
        if self._prompt is None:
            return [HumanMessage(BEGINNING), *self._messages]
        gap = [HumanMessage(_GAP)] if self._has_gap else []
        return [*self._prompt.messages, *gap, *self._messages]

    def fit(self, room: int) -> None:
        if self.size > room:
            # Dropping more than is needed keeps the start, and so a provider's cache, stable.
            self.shrink(int(room * _REFILL))

    @property
    def size(self) -> int:
        pinned = self._prompt and not self._entries[0].is_prompt
        return self._size + (self._prompt.size if self._prompt and pinned else 0)

    @property
    def start(self) -> tuple[str, int] | None:
        """The turn in which the window begins, and how many of that turn's entries have left.

        None while the window holds the whole conversation, or if there is none.
        """
        if not self._turns or not (self._left or self.is_partial):
            return None
        key, before = self._turns[0]
        return key, self._left - before

    def shrink(self, size: int) -> bool:
        """Leave out the oldest entries until the rest fit `size`. False if none could go."""
        before = self.size
        while self.size > size and len(self._entries) > 1:
            self.leave_out(1)
        return self.size < before

    def leave_out(self, count: int) -> None:
        """Drop the oldest `count` entries."""
        for _ in range(count):
            entry = self._entries.popleft()
            self._messages, self._sent = [], 0
            self._has_gap = not entry.is_prompt
            self._size -= entry.size
            if entry.is_prompt:
                self._prompt = entry
        self._left += count
        while len(self._turns) > 1 and self._turns[1][1] <= self._left:
            self._turns.popleft()


def unsigned(messages: Iterable[BaseMessage]) -> list[BaseMessage]:
    """With only the text and the calls of each reply."""
    return [
        AIMessage(str(m.text) if m.text.strip() else "", tool_calls=m.tool_calls)
        if isinstance(m, AIMessage)
        else m
        for m in messages
    ]


def retold(messages: Iterable[BaseMessage]) -> list[BaseMessage]:
    """With the calls that come before a tool loop's first thinking block told as text.

    They are another model's, or the turn that held their thinking has left the window.
    """
    told: list[BaseMessage] = []
    calls: dict[str | None, str] = {}
    has_thought = False
    for message in messages:
        if isinstance(message, AIMessage):
            has_thought = has_thought or not isinstance(message.content, str)
            calls = {c["id"]: f"{c['name']}({as_text(c['args'])})" for c in message.tool_calls}
            if has_thought or _says(message):
                told.append(message if has_thought else AIMessage(message.content))
        elif isinstance(message, ToolMessage) and not has_thought:
            note = f"[Your call {calls[message.tool_call_id]} ended in {message.status}.]"
            told += [HumanMessage(note), *[HumanMessage(message.content)] * _says(message)]
        else:
            has_thought = has_thought and message.type == "tool"
            told.append(message)
    return told


def _plain_reply(text: str) -> list[BaseMessage]:
    return [AIMessage(text)]


def _cut(contents: Iterable[str | list[Any]]) -> list[str]:
    return [text for text in map(text_of, contents) if CUT_MARK in text]


def _says(message: BaseMessage) -> bool:
    return is_media(message.content) or bool(text_of(message.content).strip())


def _size(content: str | list[Any]) -> int:
    return len(text_of(content)) + len(attachments_of(content)) * _ATTACHMENT + _OVERHEAD
