"""Whether a conversation still asks what it asked when a run began."""

from collections.abc import Collection, Sequence
from itertools import takewhile

from langchain_core.messages import BaseMessage

from victor.teams.identity.fingerprints import fingerprint
from victor.teams.identity.records import RequestMark
from victor.teams.state import last_human

_RECENT = 6


def request_in(messages: Sequence[BaseMessage]) -> RequestMark | None:
    if (index := last_human(messages)) is None:
        return None
    return RequestMark(
        id=messages[index].id or "",
        index=index,
        text=fingerprint(messages[index]),
        followers=len(messages) - index - 1,
        recent=tuple(map(fingerprint, messages[-_RECENT:])),
        system=_system(messages),
    )


def as_first_seen(request: RequestMark, messages: Sequence[BaseMessage]) -> Sequence[BaseMessage]:
    """`messages` without what came after the run began, or none if its request is gone."""
    if (index := _index_of(request, messages)) is None:
        return ()
    # What earlier nodes of a subgraph added is lost when it stops, and follows the latest repeat.
    views = [
        [*messages[: index + 1], *_followers(messages, human, request.followers)]
        for human in sorted({index, last_human(messages) or index})
    ]
    return next((view for view in views if _ends_as(request, view)), views[0])


def growth(
    request: RequestMark, messages: Sequence[BaseMessage], sent: Collection[BaseMessage]
) -> list[BaseMessage] | None:
    """What the conversation has gained since a run began, or None if it has changed otherwise.

    The input that was `sent` again is no gain, nor is what earlier nodes added the first time. The
    conversation may have lost its oldest messages.
    """
    if (index := _index_of(request, messages)) is None:
        return None
    first = as_first_seen(request, messages)
    if not _ends_as(request, first) or _system(first) != request.system:
        return None
    repeats = {*map(fingerprint, [*first[index:], *sent])}
    return [message for message in messages[index + 1 :] if fingerprint(message) not in repeats]


def _index_of(request: RequestMark, messages: Sequence[BaseMessage]) -> int | None:
    ids = (n for n in reversed(range(len(messages))) if messages[n].id == request.id)
    index = next(ids, request.index) if request.id else request.index
    return index if index < len(messages) and fingerprint(messages[index]) == request.text else None


def _followers(messages: Sequence[BaseMessage], human: int, count: int) -> list[BaseMessage]:
    return [*takewhile(lambda message: message.type != "human", messages[human + 1 :][:count])]


def _ends_as(request: RequestMark, messages: Sequence[BaseMessage]) -> bool:
    recent = tuple(map(fingerprint, messages[-_RECENT:]))
    return recent == request.recent[-len(recent) :]


def _system(messages: Sequence[BaseMessage]) -> str:
    return fingerprint({str(message.content) for message in messages if message.type == "system"})
