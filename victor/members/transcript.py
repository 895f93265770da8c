"""What a model member has been told and has done, and the part of it that fits its context."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from victor.journal.content import attachments_of, text_of
from victor.journal.plain import as_text
from victor.journal.records import CallEnded, Replied
from victor.members.replies import message_of

_ATTACHMENT = 5000
_OVERHEAD = 40
_REFILL = 0.75
_GAP = "[Your earliest steps on this task are left out here, to save room.]"


@dataclass
class _Entry:
    """Messages that stay or go together. They are built only if they are ever sent."""

    size: int
    build: Callable[[], list[BaseMessage]]
    is_prompt: bool = False

    @cached_property
    def messages(self) -> list[BaseMessage]:
        return self.build()


class Transcript:
    """Sizes are in characters."""

    def __init__(self, reader: str) -> None:
        self._reader = reader
        self._entries: deque[_Entry] = deque()
        """Only those in the window: the journal has the rest."""
        self._size = 0
        self._messages: list[BaseMessage] = []
        self._sent = 0
        """How many of the entries `_messages` holds, so that a turn adds only its own."""
        self._prompt: _Entry | None = None
        """The last prompt to have left, without which the turns after it make no sense."""
        self._has_gap = False
        """Whether anything has left since that prompt."""

    def __bool__(self) -> bool:
        return bool(self._entries)

    def add_history(self, history: Iterable[BaseMessage]) -> None:
        """Others' messages come as text, since their calls and signed blocks are not our own."""
        for message in history:
            if message.type == "human":
                self.add_prompt(message.content)
            elif message.type != "ai":
                self.add_prompt(f"[{message.name or message.type}] {message.text}")
            elif message.text.strip():
                if not self._entries:
                    self.add_prompt("[The conversation begins.]")
                self._add_message(AIMessage(str(message.text)))

    def add_prompt(self, content: str | list[Any]) -> None:
        self._add_message(HumanMessage(content), is_prompt=True)

    def add_remark(self, text: str) -> None:
        self._add_message(HumanMessage(text))

    def add_turn(self, reply: Replied, results: Sequence[tuple[Any, bool]] = ()) -> None:
        """`results` holds each call's content, and whether it succeeded. No empty turn is kept."""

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
            return [message_of(reply, self._reader), *answers]

        if reply.calls or reply.text.strip():
            size = len(as_text(reply.content)) + len(as_text(reply.calls)) + _OVERHEAD
            self._add(_Entry(size + sum(_size(content) for content, _ in results), build))

    def window(self, room: int) -> list[BaseMessage]:
        """The latest entries that fit, and always the last one with its prompt."""
        if self.size > room:
            # Dropping more than is needed keeps the start, and so a provider's cache, stable.
            self.shrink(int(room * _REFILL))
        for index in range(self._sent, len(self._entries)):
            self._messages += self._entries[index].messages
        self._sent = len(self._entries)
        if self._entries[0].is_prompt or self._prompt is None:
            return [*self._messages]
        gap = [HumanMessage(_GAP)] if self._has_gap else []
        return [*self._prompt.messages, *gap, *self._messages]

    @property
    def size(self) -> int:
        pinned = self._prompt and not self._entries[0].is_prompt
        return self._size + (self._prompt.size if self._prompt and pinned else 0)

    def shrink(self, size: int) -> bool:
        """Leave out the oldest entries until the rest fit `size`. False if none could go."""
        before = self.size
        while self.size > size and len(self._entries) > 1:
            entry = self._entries.popleft()
            self._messages, self._sent = [], 0
            self._has_gap = not entry.is_prompt
            self._size -= entry.size
            if entry.is_prompt:
                self._prompt = entry
        return self.size < before

    def _add_message(self, message: BaseMessage, *, is_prompt: bool = False) -> None:
        self._add(_Entry(_size(message.content), lambda: [message], is_prompt))

    def _add(self, entry: _Entry) -> None:
        self._entries.append(entry)
        self._size += entry.size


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


def edit_notice(ended: CallEnded) -> str:
    return f"A person changed the arguments to {as_text(ended.edited)}.\n" if ended.edited else ""


def is_media(result: object) -> bool:
    """A person's `respond` may be any list, and a tool's list is always of content blocks."""
    return (
        isinstance(result, list)
        and bool(result)
        and all(isinstance(block, dict) and "type" in block for block in result)
    )


def _says(message: BaseMessage) -> bool:
    return is_media(message.content) or bool(message.text.strip())


def _size(content: str | list[Any]) -> int:
    return len(text_of(content)) + len(attachments_of(content)) * _ATTACHMENT + _OVERHEAD
