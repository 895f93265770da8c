"""All that an agent is told in words."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from victor.acp.reports import SERVER
from victor.acp.turns import AgentCall
from victor.journal.content import attachments_of, text_of
from victor.journal.plain import as_text
from victor.journal.records import CallEnded, CallStarted, MemberStarted, Replied
from victor.members.recall import OwnWork, parts_of, sees_conversation, system_texts
from victor.members.steps import Records, prompt_in
from victor.members.structured import as_one_text, name_of
from victor.runtime.assignment import Assignment, labelled
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.mail import delivered_at, worded
from victor.runtime.signals import Failure
from victor.text import shorten

GO_ON = "Your last turn was interrupted. Go on with your task from where you were."
AGAIN = "This may have reached you before an interruption. If so, go on from where you were."

_MOST_RECALLED = 100_000
_SHOWN = 600
_SPEAKERS = {"human": "User", "ai": "Reply", "tool": "Result"}
_AGAIN = {
    False: "It did not run, and now has leave to.",
    True: "It was interrupted, and may run again.",
}


def mail_step(turn: int) -> str:
    """Where the messages are recorded that come with the prompt after `turn`."""
    return f"prompt/{turn}"


def task_text(assignment: Assignment, tools: Sequence[str]) -> str:
    parts = [as_one_text(replace(assignment, output=None), briefed=True)]
    if tools:
        parts.append(f"The team gives you tools on the MCP server {SERVER}: {', '.join(tools)}.")
    if assignment.output:
        parts.append(f"Give your final answer by calling {name_of(assignment.output)}.")
    return "\n\n".join(parts)


async def background(
    ctx: AssignmentContext, assignment: Assignment, instructions: str, earlier: Sequence[str]
) -> str:
    """What a new session must know. `earlier` has the keys of the work that it is to remember."""
    sees = sees_conversation(ctx, assignment)
    lines = [] if sees else _lines([m for m in assignment.history if m.type != "system"])
    if conversation := ctx.run.conversation:
        turns = [_lines(parts_of(conversation.current, ctx.path, sees=sees, is_current=True))]
        size = 0
        with ctx.run.activity.working():
            while size < _MOST_RECALLED and await conversation.reach(back := len(turns) - 1):
                turns.append(_lines(parts_of(conversation.earlier[back], ctx.path, sees=sees)))
                size += sum(map(len, turns[-1]))
        lines = [*(line for turn in reversed(turns) for line in turn), *lines]
    lines += (line for key in earlier for line in _work(ctx.journal, key))
    past = labelled({"Earlier, oldest first": _latest(lines), "Now": ""}) if lines else ""
    return "\n\n".join(filter(None, [instructions, *system_texts(ctx, assignment), past]))


def work_so_far(ctx: AssignmentContext) -> str:
    """For a new session in the middle of an assignment."""
    lines = [*_turns(ctx.journal, ctx.key, goes_on=True)]
    title = "What you have done of this already, in a session that is lost"
    return labelled({title: _latest(lines)}) if lines else ""


def outcome(ctx: AssignmentContext, call: AgentCall, ended: CallEnded | None) -> str:
    """What became of a call. One that has not `ended` may be made again."""
    if ended is None:
        again = _AGAIN[bool(ctx.get(CallStarted, call.step))]
        whole = f"{call.name} {as_text(call.args)}"
        return f"Your call {whole}\n{again} To run it, make exactly the same call again."
    result = as_text(ended.result) if call.way == "lent" else _short(ended.result)
    said = "has ended, so do not repeat it. It gave:" if ended.status == "ok" else "went wrong:"
    said = "has no result:" if ended.status == "rejected" else said
    return f"Your call {call.name} {_short(call.args)}\n{said} {result}"


def attachments(
    ctx: AssignmentContext, assignment: Assignment, capabilities: Any
) -> list[dict[str, Any]]:
    """The images of the task. Raises `Failure` for anything that the agent cannot be sent."""
    conversation = ctx.run.conversation
    if not conversation or not sees_conversation(ctx, assignment):
        return []
    blocks: list[Any] = attachments_of(conversation.current.messages[0].content_blocks)
    takes_images = (capabilities.get("promptCapabilities") or {}).get("image")
    if not all(takes_images and b["type"] == "image" and "base64" in b for b in blocks):
        raise Failure(
            "the task has an attachment that a coding agent cannot be sent. Put the file in the "
            "workspace, and name it in the task."
        )
    return [{"type": "image", "data": b["base64"], "mimeType": b["mime_type"]} for b in blocks]


def _lines(parts: Iterable[Any]) -> list[str]:
    lines: list[str] = []
    for part in parts:
        if isinstance(part, OwnWork):
            for key in part.keys:
                lines += [f"You were asked: {prompt_in(part.run, key)}", *_turns(part.run, key)]
        elif text := text_of(part.content):
            lines.append(f"{_SPEAKERS.get(part.type, part.type)}: {text}")
    return lines


def _work(run: Records, key: str) -> list[str]:
    started = run.get(MemberStarted, key)
    return [f"You were asked: {started.brief}", *_turns(run, key)] if started else []


def _turns(run: Records, key: str, *, goes_on: bool = False) -> Iterator[str]:
    """If the assignment `goes_on`, its next prompt brings the messages that got no reply."""
    for turn in count():
        reply = run.get(Replied, key, turn + 1)
        if reply or not goes_on:
            yield from map(worded, delivered_at(run, key, mail_step(turn)))
        if not reply:
            return
        if reply.text:
            yield f"You said: {reply.text}"
        for index, call in enumerate(reply.calls):
            step = f"{reply.step}/{index}"
            ended, started = run.get(CallEnded, key, step), run.get(CallStarted, key, step)
            unended = "Its outcome is unknown." if started else "It did not run."
            result = _short(ended.result) if ended else unended if reply.extras else ""
            yield f"You called {call.name} {_short(call.args)}\n{result}".strip()


def _latest(lines: Sequence[str]) -> str:
    text = "\n\n".join(lines)
    return text if len(text) <= _MOST_RECALLED else f"[…] {text[-_MOST_RECALLED:]}"


def _short(value: Any) -> str:
    return shorten(as_text(value), _SHOWN)
