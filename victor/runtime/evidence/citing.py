"""Ids by which a member cites its own tool calls, so that it need not retype their results.

Many providers never show a model the ids of its calls, so these are written after the results.
"""

from victor.journal.content import text_of
from victor.journal.journal import Journal
from victor.journal.plain import as_text
from victor.journal.records import CallEnded, CallStarted, MemberStarted, Replied
from victor.runtime.assignment import Refusal
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.evidence.log import call_at
from victor.text import digest, shorten

_SHOWN_CALL = 500


def call_ids(ctx: AssignmentContext, turn: int) -> str:
    """One of an `Assignment`'s `hints`: the ids of the calls in the turn before `turn`."""
    reply = ctx.get(Replied, turn - 1)
    named = [
        f"{call.name}={id}"
        for index, call in enumerate(reply.calls if reply else ())
        if (ended := ctx.get(CallEnded, f"{turn - 1}/{index}")) and (id := _id_of(ctx, ended))
    ]
    return f"[Call ids: {', '.join(named)}]" if named else ""


def cited_call(ctx: AssignmentContext, id: str) -> tuple[str, str]:
    """The key and the step of the member's latest call with this id, or of the tool so named."""
    for record in reversed(ctx.journal.records):
        if isinstance(record, CallEnded):
            started = ctx.journal.get(MemberStarted, record.key)
            own = started and started.member == ctx.path and _id_of(ctx, record)
            name = own and call_at(ctx.journal, record.key, str(record.step)).name
            if own and id in (own, name, f"{name}={own}"):
                return record.key, str(record.step)
    raise Refusal(
        f"You have made no call with the id {shorten(id, 80)!r}. Give an id from a '[Call ids: "
        "...]' line or the name of a tool that you called, or else give `content`."
    )


def quotation(journal: Journal, key: str, step: str) -> tuple[str, str]:
    """A call as it ran, and its result."""
    ended, call = journal.get(CallEnded, key, step), call_at(journal, key, step)
    assert ended
    args = call.args if ended.edited is None else ended.edited
    made = shorten(f"{call.name}({as_text(args)})", _SHOWN_CALL)
    result = ended.result
    is_blocks = isinstance(result, list) and _is_in_reply(step)
    is_blocks = is_blocks and all(isinstance(block, dict) and "type" in block for block in result)
    text = text_of(result) if is_blocks else as_text(result)
    return made if ended.status == "ok" else f"{made}, which failed", text


def _id_of(ctx: AssignmentContext, ended: CallEnded) -> str:
    """Empty unless the call ran, and the member has read its result as it is on record.

    Middleware may have kept a part of a result from the member, and so from its team.
    """
    started, step = ctx.journal.get(CallStarted, ended.key, ended.step), str(ended.step)
    if started is None or started.free or getattr(ctx.member, "middleware", None):
        return ""
    if _is_in_reply(step):
        # Each turn of a conversation uses the same keys, so the result is part of the id.
        return "c" + digest(ended.key, step, as_text(ended.result), length=6)
    return started.name if step.startswith("step/") else ""


def _is_in_reply(step: str) -> bool:
    return step.replace("/", "", 1).isdecimal()
