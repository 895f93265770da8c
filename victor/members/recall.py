"""What a member is told of its conversation: the messages, with its own earlier work in place."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from langchain_core.messages import BaseMessage, HumanMessage

from victor.journal.content import attachments_of, text_of
from victor.journal.records import MemberEnded, Noted, Replied
from victor.members.steps import Records, prompt_in
from victor.memory.past import PastRun
from victor.memory.turns import Turn
from victor.runtime.assignment import Assignment
from victor.runtime.assignment_context import AssignmentContext


class OwnWork(NamedTuple):
    """A member's assignments in an earlier run."""

    run: PastRun
    keys: Sequence[str]


def parts_of(
    turn: Turn, member: str, *, sees: bool, is_current: bool = False
) -> Iterator[BaseMessage | OwnWork]:
    """A turn in the order in which `member` met it, so that each request extends the last.

    A member that `sees` no messages, such as a pipeline's later stage, has only its own work.
    The current turn ends where the member's new prompt belongs.
    """
    work = [OwnWork(run, keys) for run in turn.runs if (keys := run.assignments.get(member))]
    if not sees:
        yield from work
        return
    messages, told = turn.messages, 0
    for index, own in enumerate(work):
        seen = own.run.opening.seen if own.run.opening else 0
        yield from _before_prompt(messages[: seen + 1], told, work[:index])
        yield own
        told = max(told, seen + 1)
    if is_current:
        yield from _before_prompt(messages, told, work)
    elif not work:
        yield from messages
    else:
        if not work[0].run.opening or not work[0].run.opening.seen:
            yield from _unheard_task(turn, work[0])
        yield from _after_work(messages[told:], work)


def note_text(ctx: AssignmentContext, step: str, text: str) -> None:
    """Record text that later turns need and no other record holds. A plain task has none."""
    if (conversation := ctx.run.conversation) and not ctx.get(Noted, step):
        ctx.note(step, conversation.quotes.pack(text))


def sees_conversation(ctx: AssignmentContext, assignment: Assignment) -> bool:
    conversation = ctx.run.conversation
    return conversation is not None and assignment.history is conversation.history


def system_texts(ctx: AssignmentContext, assignment: Assignment) -> list[str]:
    """The conversation's system messages, which hold for a member that sees no others too."""
    conversation = ctx.run.conversation
    given = () if sees_conversation(ctx, assignment) else assignment.history
    messages = [*(conversation.system if conversation else ()), *given]
    return [*dict.fromkeys(text_of(m.content) for m in messages if m.type == "system")]


def answer_in_records(run: Records, key: str) -> str:
    """The result of an assignment, or nothing if it has none."""
    ended = run.get(MemberEnded, key)
    if ended is None or ended.status != "completed":
        return ""
    if ended.text is not None:
        return ended.text
    replies = (r for r in reversed(run.records) if isinstance(r, Replied) and r.key == key)
    return next(reply.text for reply in replies if isinstance(reply.step, int))


def _before_prompt(
    messages: Sequence[BaseMessage], told: int, work: Sequence[OwnWork]
) -> Iterator[BaseMessage]:
    """The prompt puts the human message's text, so that comes twice only if others follow it."""
    if told:
        yield from _after_work(messages[told:], work)
    elif len(messages) > 1:
        yield from messages
    elif media := attachments_of(messages[0].content):
        yield HumanMessage(media)


def _unheard_task(turn: Turn, own: OwnWork) -> Iterator[BaseMessage]:
    """A supervisor's staff are given tasks of their own in place of the human message."""
    prompt = prompt_in(own.run, own.keys[0])
    # The run's own record of the task is redacted wherever the prompt may be.
    if turn.text not in prompt and own.run.started.task not in prompt:
        yield HumanMessage(f"[The team had been asked]\n{turn.text}")


def _after_work(messages: Sequence[BaseMessage], work: Sequence[OwnWork]) -> Iterator[BaseMessage]:
    """Replies that follow the member's own are reported to it, or a provider would merge them."""
    own = answer_in_records(work[-1].run, work[-1].keys[-1])
    for message in messages:
        if message.type != "ai":
            yield message
        elif (text := text_of(message.content)) != own and text.strip():
            yield HumanMessage(f"[The conversation went on with this reply]\n{text}")
