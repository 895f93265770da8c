"""`read_more`, the tool with which a member opens what was cut, cleared or summarised."""

import re
from collections.abc import Awaitable, Callable, Iterator, Sequence

from langchain_core.messages import AIMessage
from pydantic import BaseModel, Field

from victor.journal.plain import as_text
from victor.members.entries import Entry, words_in
from victor.runtime.assignment import Refusal, TeamTool
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.excerpts import Excerpts, excerpt

NAME = "read_more"
TRANSCRIPT = "transcript"
"""The ref of all that the member has been told and has done."""

_DESCRIPTION = f"Read or search a text that was cut or cleared. The ref '{TRANSCRIPT}' has all."
_AROUND = 200
_LABELS = {"human": "told", "ai": "you", "tool": "result"}


class Place(BaseModel):
    ref: str
    start: int = Field(0, ge=0)
    search: str = Field("", description="Text to find, in any case.")


def read_more(limit: int, history: Callable[[bool], Awaitable[Sequence[Entry]]]) -> TeamTool:
    """`history` gives the member's entries, and is told whether the earliest turns are needed."""

    async def text_at(ref: str, excerpts: Excerpts) -> str:
        if ref == TRANSCRIPT:
            return "\n\n".join(_rendered(await history(True), excerpts))
        if text := excerpts.get(ref):
            return text
        for entry in reversed(await history(False)):
            if ref in entry.refs:
                return excerpts.uncut(entry.refs[ref])
        raise Refusal(f"No text has the ref {ref!r}. Search the ref '{TRANSCRIPT}'.")

    async def read(ctx: AssignmentContext, step: str, place: Place) -> str:
        text = await text_at(place.ref, ctx.run.excerpts)
        if place.search:
            return _found(text, place, limit)
        end = f"The text ends at character {len(text)}."
        return excerpt(text, place.ref, place.start, limit) or end

    return TeamTool(NAME, _DESCRIPTION, Place, read, optional=True)


def _rendered(entries: Sequence[Entry], excerpts: Excerpts) -> Iterator[str]:
    """What `read_more` itself gave is left out, or each search would find the one before it."""
    for message in (message for entry in entries for message in entry.build()):
        if message.name != NAME and (text := words_in(message)):
            whole = excerpts.uncut(text) if message.type == "tool" else text
            yield f"[{_LABELS.get(message.type, message.type)}]\n{whole}"
        for call in message.tool_calls if isinstance(message, AIMessage) else ():
            if call["name"] != NAME:
                yield f"[your call]\n{call['name']}({as_text(call['args'])})"


def _found(text: str, place: Place, limit: int) -> str:
    """Each match amid its surroundings, with the `start` from which to read on there."""
    pattern = re.compile(re.escape(place.search), re.IGNORECASE)
    parts: list[str] = []
    at = place.start
    while match := pattern.search(text, at):
        if limit <= 0:
            return "\n\n".join([*parts, f"[For more matches, search again with start={at}.]"])
        start, at = max(match.start() - _AROUND, 0), match.end() + _AROUND
        parts.append(f"[start={start}]\n{text[start:at]}")
        limit -= len(parts[-1])
        # A match that the end of this part cuts in two is still to be found.
        at = max(match.end(), at - len(place.search) + 1)
    return "\n\n".join(parts) or f"{place.search!r} was not found."
