"""Checks messages, orders and signals, and posts them to a run from any process."""

import math
import secrets
import time
from collections.abc import Iterable
from typing import Literal

from victor.errors import ConfigurationError, TooLateError
from victor.journal.inbox import Inbox
from victor.journal.journal import Journal
from victor.journal.plain import as_data, as_text
from victor.journal.records import Noted, Ordered, Sent, Signalled
from victor.journal.steering import Message, SteeringView, paths_in
from victor.journal.waits import event_name
from victor.text import digest, nearest, without_api_keys

LONGEST_MESSAGE = 100_000


async def send(journal: Journal, text: str, to: str, interrupt: bool) -> Message:
    if not isinstance(text, str) or not text.strip():
        raise ConfigurationError("A message needs some text.")
    if len(text) > LONGEST_MESSAGE:
        raise ConfigurationError(
            f"A message holds up to {LONGEST_MESSAGE:,} characters. "
            "Put the rest in files that tools can read."
        )
    if to:
        _require_member(journal, to)
    sent = Sent(step=secrets.token_hex(6), text=without_api_keys(text), to=to, interrupt=interrupt)
    if not journal.view.is_over:
        await Inbox(journal.pages, journal.run).send(sent)
        # A run reads its inbox after storing its end, so one of the two sees the other's write.
        await journal.refresh()
    messages = journal.view.steering.messages([sent], is_over=journal.view.is_over)
    message = next(message for message in messages if message.id == sent.id)
    if message.state == "undelivered":
        raise TooLateError(f"Run {journal.run} is over, so nobody read this. Follow it up instead.")
    return message


async def order(journal: Journal, action: Literal["stop", "retry"], member: str) -> None:
    _require_member(journal, member)
    view = journal.view.steering
    if journal.view.is_over:
        raise ConfigurationError(f"Run {journal.run} is over, so there is nothing to {action}.")
    if not (keys := view.stoppable(member) if action == "stop" else view.retriable(member)):
        raise ConfigurationError(_why_not(view, action, member))
    record = Ordered(step=secrets.token_hex(6), action=action, member=member, keys=tuple(keys))
    await Inbox(journal.pages, journal.run).send(record)


async def signal(journal: Journal, event: str, payload: object, id: str | None) -> None:
    if id is not None and not (isinstance(id, str) and id):
        raise ConfigurationError(f"A signal's id is some text, not {id!r}.")
    id, data = id or secrets.token_hex(6), as_data(payload)
    if len(as_text(data)) > LONGEST_MESSAGE:
        raise ConfigurationError(
            f"A payload holds up to {LONGEST_MESSAGE:,} characters. Send a reference to the rest."
        )
    # The same id may serve each event once.
    step = digest(event_name(event), id, length=12)
    record = Signalled(step=step, event=event, at=time.time(), payload=data)
    if step not in journal.view.steering.taken:
        if journal.view.is_over:
            raise TooLateError(f"Run {journal.run} is over, so nothing waits for {event!r}.")
        await Inbox(journal.pages, journal.run).send(record)


async def has_news(journal: Journal) -> bool:
    """Whether a run has an answer, a grant, a message, an order or a signal to act on."""
    view, inbox = journal.view, Inbox(journal.pages, journal.run)
    decisions, _ = await inbox.collect(view.requests)
    grants = len(await inbox.grant_changes())
    return bool(
        decisions
        or (grants and not journal.get(Noted, "", f"grant/{grants - 1}"))
        or any(record.id not in view.steering.taken for record in await inbox.posted())
        or any(view.signals.outcome(wait, -math.inf) for wait in view.waits.values())
    )


def with_unread(task: str, messages: Iterable[Message]) -> str:
    """The task of a follow-up. Whoever was told that a message came too late may repeat it."""
    unread = [m for m in messages if not m.readers and m.text != without_api_keys(task)]
    texts = [f"For {m.to}: {m.text}" if m.to else m.text for m in unread]
    return "\n\n".join(filter(None, [*texts, task]))


def _why_not(view: SteeringView, action: str, member: str) -> str:
    if action == "stop":
        return f"{member!r} is not at work, so there is nothing to stop."
    if view.stoppable(member):
        return f"{member!r} is still at work, so there is nothing to retry."
    if view.failures(member):
        return (
            f"The team has gone on without {member!r}, so there is nothing to retry. "
            "Ask for the work again in a follow-up, or in a message to a supervisor."
        )
    return f"{member!r} has not failed, so there is nothing to retry."


def _require_member(journal: Journal, path: str) -> None:
    """A run that has not begun has no record of its members."""
    if started := journal.view.started:
        known = {*paths_in(started.shape), *journal.view.usage} - {""}
        if path not in known:
            raise ConfigurationError(
                f"Run {journal.run} has no member {path!r}. {nearest(path, sorted(known))}"
            )
