"""A list of messages as turns: each is a human message with all that follows it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage

from victor.journal.content import attachments_of, text_of
from victor.memory.past import Link, PastRun, answer_id
from victor.text import digest

_CONTEXT = 4
"""How many of the messages before it tell a message without an id from its equals."""
_OVERHEAD = 1000
_PREFIX = answer_id("")
_ASKING = "-task"


@dataclass(slots=True)
class Turn:
    key: str
    """Names the human message. It is empty for whatever precedes the first."""
    messages: list[BaseMessage]
    """Without system messages, and without repeats of the human one."""
    source: list[tuple[str, str | None, Any]]
    """The type, id and content of each message in its part of the list, when it was read."""
    runs: list[PastRun] = field(default_factory=list)
    """Those that are remembered, oldest first."""
    size: int = 0
    """Roughly the bytes that its messages and runs hold."""
    links: dict[str, list[Link]] = field(default_factory=dict)
    """What its runs know of the runs of earlier turns."""
    derived: dict[object, Any] = field(default_factory=dict)
    """What members have worked out from it, kept for as long as it stays the same."""

    def ends_at(self, messages: Sequence[BaseMessage], end: int) -> bool:
        """Whether `messages[:end]` ends with this turn, unchanged."""
        start = end - len(self.source)
        return start >= 0 and _source(messages[start:end]) == self.source

    @property
    def text(self) -> str:
        return text_of(self.messages[0].content)

    @property
    def attached(self) -> str:
        """A digest of the human message's attachments, if it has any."""
        media = attachments_of(self.messages[0].content)
        return digest(media) if media else ""


def runs_named_in(messages: Sequence[BaseMessage]) -> list[str]:
    """The runs that the ids of `messages` name."""
    ids = [message.id or "" for message in messages]
    return [id.removeprefix(_PREFIX).removesuffix(_ASKING) for id in ids if is_team_id(id)]


def is_team_id(id: str | None) -> bool:
    """Whether a message's id names a run."""
    return id is not None and id.startswith(_PREFIX)


def task_id(run: str) -> str:
    """An id for a human message that is known to have begun `run`."""
    return answer_id(run) + _ASKING


def turn_before(messages: Sequence[BaseMessage], end: int) -> Turn:
    """The turn with which `messages[:end]` ends. Its `source` says how many messages it spans."""
    kept: list[BaseMessage] = []
    key, start = "", end
    while start and not key:
        start -= 1
        message = messages[start]
        if message.type != "system" and not _repeats(messages, start):
            kept.append(message)
            if message.type == "human":
                key = message.id or _key_without_id(messages, start)
    size = sum(len(str(message.content)) + _OVERHEAD for message in kept)
    return Turn(key, kept[::-1], _source(messages[start:end]), size=size)


def _source(messages: Sequence[BaseMessage]) -> list[tuple[str, str | None, Any]]:
    return [(message.type, message.id, message.content) for message in messages]


def _repeats(messages: Sequence[BaseMessage], index: int) -> bool:
    """Sending the same input again adds its message again, with any system messages beside it."""
    message = messages[index]
    earlier = (messages[place] for place in reversed(range(index)))
    before = next((other for other in earlier if other.type != "system"), None)
    return (
        before is not None
        and message.type == before.type == "human"
        and message.content == before.content
    )


def _key_without_id(messages: Sequence[BaseMessage], index: int) -> str:
    """A plain list gives no ids, but a team's answers carry their own."""
    context = [messages[index].content]
    for message in reversed(messages[max(index - _CONTEXT, 0) : index]):
        context.append(message.id or text_of(message.content))
        if message.id:
            break
    return digest(context)
