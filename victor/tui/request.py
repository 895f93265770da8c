"""A request as a person must see it: all of it, with nothing hidden."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from victor.streaming.entries import Request
from victor.streaming.visible import visible
from victor.tui import look
from victor.tui.look import MUTED
from victor.tui.pieces import Aside, Gap

_HUNK = re.compile(r"^@@ -\d", re.MULTILINE)
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_WIDEST_NAME = 20
_UNKNOWN = (
    "The run stopped while this call was under way, so it may or may not have taken effect. "
    "Check before you run it again."
)


def headline(request: Request) -> Text:
    member, name = look.line(request.member, "bold"), look.line(request.name, "bold yellow")
    if request.kind == "outcome_unknown":
        return Text.assemble(member, " was interrupted in ", name)
    wish = " wants to call " if "approve" in request.allowed else " needs an answer for "
    return Text.assemble(member, wish, name)


def tab(request: Request, is_chosen: bool) -> Text:
    """A click on it carries the request's id."""
    text = look.line(f" {request.member}: {request.name} ", "reverse" if is_chosen else MUTED)
    text.apply_meta({"id": request.id})
    return text


def body(request: Request) -> Iterator[RenderableType]:
    if reason := look.flat(request.reason):
        # Cut short, so that a wordy model cannot push the call itself out of sight.
        yield from (Aside("» ", reason, f"italic {MUTED}", 2), Gap())
    description = request.description
    if request.kind == "outcome_unknown":
        # Its first line lists the decisions, for which there are keys here.
        description = "\n".join([_UNKNOWN, *description.split("\n")[1:]])
    if _HUNK.search(description):
        for line in description.rstrip("\n").split("\n"):
            yield Aside(visible(line[:1], one_line=True), line[1:], _DIFF_STYLES.get(line[:1], ""))
        yield Gap()
    elif description not in ("", f"{request.member} wants to call {request.name}."):
        yield from (Aside("", description, ""), Gap())
    yield from _fields(request.args) if request.args else [Aside("", "No arguments.")]


def editable(request: Request) -> str:
    """The arguments as JSON that reads back exactly, with escapes if any character is hidden."""
    text = look.as_json(request.args)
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
        shown = value if is_text else look.as_json(value, indent=2)
        yield Aside(f"{label:{width}}  ", shown, "", sign_style="bold cyan")
