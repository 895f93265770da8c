"""A request as a person must see it: all of it, with nothing hidden."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from victor.journal.decisions import terms_of
from victor.journal.records import Signature
from victor.streaming import wording
from victor.streaming.entries import Request
from victor.streaming.visible import visible
from victor.tui import look
from victor.tui.look import MUTED
from victor.tui.pieces import Aside, Gap, diff

_WIDEST_NAME = 20
_UNKNOWN = (
    "The run stopped while this call was under way, so it may or may not have taken effect. "
    "Check before you run it again."
)


def headline(request: Request) -> Text:
    member, name = look.line(request.member, "bold"), look.line(request.name, "bold yellow")
    if request.is_question:
        return Text.assemble(member, " has a question", look.line(f" · {request.name}", MUTED))
    return Text.assemble(member, f" {wording.wish(request)} ", name)


def tab(request: Request, is_chosen: bool) -> Text:
    """A click on it carries the request's id."""
    text = look.line(f" {request.member}: {request.name} ", "reverse" if is_chosen else MUTED)
    text.apply_meta({"id": request.id})
    return text


def body(request: Request, approvals: Sequence[Signature] = ()) -> Iterator[RenderableType]:
    if reason := look.flat(request.reason):
        # Cut short, so that a wordy model cannot push the call itself out of sight.
        yield from (Aside("» ", reason, f"italic {MUTED}", 2), Gap())
    if terms := terms_of(request.record, approvals):
        yield from (Aside("", terms, "yellow"), Gap())
    description, args = wording.particulars(request)
    if request.kind == "outcome_unknown":
        # Its first line lists the decisions, for which there are keys here.
        description = "\n".join([_UNKNOWN, *description.split("\n")[1:]])
    if description:
        yield from (
            diff(description) if wording.is_diff(description) else [Aside("", description, "")]
        )
    if description and args:
        yield Gap()
    if args:
        yield from _fields(args)
    elif not description:
        yield Aside("", "No arguments.")
    if request.grants and (patterns := request.record.question.offered):
        yield from (Gap(), Aside("Always allow covers ", ", ".join(patterns), "", sign_style=MUTED))


def editable(request: Request) -> str:
    """The arguments as JSON that reads back exactly, with escapes if any character is hidden."""
    text = wording.as_json(request.args)
    return json.dumps(request.args, indent=2, ensure_ascii=visible(text) != text, default=str)


def _fields(args: Mapping[str, Any]) -> Iterator[RenderableType]:
    """Values are indented, so that none can pass itself off as another argument."""
    width = min(max(map(len, args)), _WIDEST_NAME)
    for name, value in args.items():
        # Quotes show that text is empty, or ends in spaces.
        is_text = isinstance(value, str) and value.strip() and not value.endswith(" ")
        label = visible(name, one_line=True)
        if len(label) > width:
            yield Aside("", label, "bold cyan")
            label = ""
        shown = value if is_text else wording.as_json(value, indent=2)
        yield Aside(f"{label:{width}}  ", shown, "", sign_style="bold cyan")
