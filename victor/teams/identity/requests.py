"""Whether a conversation still asks what it asked when a run began."""

from collections.abc import Collection, Sequence

from langchain_core.messages import BaseMessage

from victor.teams.identity.fingerprints import fingerprint
from victor.teams.identity.records import Request
from victor.teams.state import ANSWER_ID

_RECENT = 6


def last_human(messages: Sequence[BaseMessage]) -> int | None:
    return next((n for n in reversed(range(len(messages))) if messages[n].type == "human"), None)


def request_in(messages: Sequence[BaseMessage]) -> Request | None:
    if (index := last_human(messages)) is None:
        return None
    return Request(
        id=messages[index].id or "",
        index=index,
        text=fingerprint(messages[index]),
        followers=len(messages) - index - 1,
        recent=tuple(map(fingerprint, messages[-_RECENT:])),
        system=_system(messages),
    )


def as_first_seen(request: Request, messages: Sequence[BaseMessage]) -> Sequence[BaseMessage]:
    """`messages` without what came after the run began, or none if its request is gone."""
    ids = (n for n in reversed(range(len(messages))) if messages[n].id == request.id)
    index = next(ids, request.index) if request.id else request.index
    if index >= len(messages) or fingerprint(messages[index]) != request.text:
        return ()
    end = index + 1
    while end < min(index + 1 + request.followers, len(messages)) and messages[end].type != "human":
        end += 1
    return messages[:end]


def is_repeated(
    request: Request,
    messages: Sequence[BaseMessage],
    sent: Collection[BaseMessage],
    *,
    with_answers: bool,
) -> bool:
    """Whether the conversation has grown only as it does when the same input is `sent` again.

    That adds the input once more, and whatever earlier nodes added the first time. It may have
    lost its oldest messages. `with_answers` also passes over what teams answered in between.
    """
    if not (first := as_first_seen(request, messages)):
        return False
    recent = tuple(map(fingerprint, first[-_RECENT:]))
    if recent != request.recent[-len(recent) :] or _system(first) != request.system:
        return False
    repeats = {*map(fingerprint, [*first[-1 - request.followers :], *sent])}
    return all(
        (with_answers and (message.id or "").startswith(ANSWER_ID))
        or fingerprint(message) in repeats
        for message in messages[len(first) :]
    )


def _system(messages: Sequence[BaseMessage]) -> str:
    return fingerprint({str(message.content) for message in messages if message.type == "system"})
