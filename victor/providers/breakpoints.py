"""Anthropic's cache breakpoints: where a prompt has them, and where it should."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from victor.providers.base import CACHE_CONTROL, Prompt

_MOST = 4


def with_breakpoints(prompt: Prompt) -> list[BaseMessage]:
    """The messages, marked wherever the user's own breakpoints leave room.

    Ours follow theirs and have the shortest lifetime, since the API refuses any other order.
    """
    messages = [*prompt.messages]
    theirs = [*_marked_places(prompt)]
    control = {"type": "ephemeral"} if theirs else prompt.cache_control
    after = max(theirs, default=-1)
    wanted = dict.fromkeys(_useful_places(messages, is_reused=prompt.is_reused))
    places = [place for place in wanted if place > after and _takes_mark(messages[place])]
    for place in places[: max(_MOST - len(theirs), 0)]:
        *blocks, last = _blocks(messages[place])
        content = [*blocks, {**last, CACHE_CONTROL: control}]
        messages[place] = messages[place].model_copy(update={"content": content})
    return messages


def has_breakpoints(prompt: Prompt) -> bool:
    return any(True for _ in _marked_places(prompt))


def _useful_places(messages: Sequence[BaseMessage], *, is_reused: bool) -> Iterator[int]:
    """The most useful first. A request ends before each reply, and the last one at the end."""
    if is_reused:
        kinds = [*(message.type for message in messages), "ai"]
        ends = [at - 1 for at in range(1, len(kinds)) if kinds[at] == "ai" != kinds[at - 1]]
        # The API looks back only 20 blocks for the last request's entry, so that is marked too.
        yield from reversed(ends[-2:])
        # The task outlasts a compaction.
        yield from ends[:1]
    if messages[0].type == "system":
        yield 0


def _marked_places(prompt: Prompt) -> Iterator[int]:
    """For each breakpoint, the index of its message, or -1 if it is on a tool."""
    yield from (-1 for tool in prompt.tools if _is_marked(tool))
    for place, message in enumerate(prompt.messages):
        if not isinstance(message.content, str):
            yield from (place for block in message.content if _is_marked(block))


def _is_marked(block: object) -> bool:
    return isinstance(block, Mapping) and any(
        CACHE_CONTROL in part for part in (block, block.get("extras") or ())
    )


def _takes_mark(message: BaseMessage) -> bool:
    """The API refuses a text block that is blank."""
    blocks = _blocks(message)
    return bool(blocks) and bool(blocks[-1].get("text", "-").strip())


def _blocks(message: BaseMessage) -> list[dict[str, Any]]:
    parts = [message.content] if isinstance(message.content, str) else message.content
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]
