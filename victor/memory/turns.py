"""A list of messages as turns: each is a human message with all that follows it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from langchain_core.messages import BaseMessage

from victor.journal.content import attachments_of, text_of
from victor.memory.past import PastRun, answer_id
from victor.text import digest

_CONTEXT = 4
"""How many of the messages before it tell a message without an id from its equals."""
_PREFIX = answer_id("")
_ASKING = "-task"


@dataclass(slots=True)
class Turn:
    key: str
    """Names the human message. It is empty for whatever precedes the first."""
    messages: list[BaseMessage]
    """Without system messages, and without repeats of the human one."""
    runs: list[PastRun] = field(default_factory=list)
    """Those that are remembered, oldest first."""

    @property
    def text(self) -> str:
        return text_of(self.messages[0].content)

    @property
    def attached(self) -> str:
        """A digest of the human message's attachments, if it has any."""
        media = attachments_of(self.messages[0].content)
        return digest(media) if media else ""

    @property
    def named_runs(self) -> list[str]:
        """The runs that the ids of its messages name."""
        ids = [message.id or "" for message in self.messages]
        return [id.removeprefix(_PREFIX).removesuffix(_ASKING) for id in ids if is_team_id(id)]


def is_team_id(id: str | None) -> bool:
    """Whether a message's id names a run."""
    return id is not None and id.startswith(_PREFIX)


def task_id(run: str) -> str:
    """An id for a human message that is known to have begun `run`."""
    return answer_id(run) + _ASKING


def turns_backwards(messages: Sequence[BaseMessage]) -> Iterator[Turn]:
    """Newest first, so that a reader who has enough never touches the rest."""
    following: list[BaseMessage] = []
    for index in reversed(range(len(messages))):
        message = messages[index]
        if message.type == "system" or _repeats(messages, index):
            continue
        following.append(message)
        if message.type == "human":
            yield Turn(message.id or _key_without_id(messages, index), following[::-1])
            following = []
    if following:
        yield Turn("", following[::-1])


def _repeats(messages: Sequence[BaseMessage], index: int) -> bool:
    """Sending the same input again adds its message again."""
    message, before = messages[index], messages[index - 1]
    return (
        index > 0 and message.type == before.type == "human" and message.content == before.content
    )


def _key_without_id(messages: Sequence[BaseMessage], index: int) -> str:
    """A plain list gives no ids, but a team's answers carry their own."""
    context = [messages[index].content]
    for message in reversed(messages[max(index - _CONTEXT, 0) : index]):
        context.append(message.id or text_of(message.content))
        if message.id:
            break
    return digest(context)
