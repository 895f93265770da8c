"""A run as one document, for someone who has neither Victor nor its store."""

import asyncio
import re
import time
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from victor.runs.job import RunRef
from victor.runs.reader import RunReader
from victor.streaming import wording
from victor.streaming.entries import Entry, Message, Note, Request, ToolUse, Turn
from victor.streaming.lanes import RunState
from victor.streaming.markdown import PARSER
from victor.streaming.visible import visible


@dataclass(frozen=True)
class _Item:
    """One step of the run. `state` gives its colour, and `label` says it in words."""

    verb: str
    subject: str = ""
    state: str = ""
    label: str = ""
    prose: str = ""
    diff: str = ""
    output: str = ""


async def document(runs: RunReader, run: RunRef, format: str) -> str:
    """The task, answer, plan, spending, changes and every step, as `html` or `md`."""
    found = await runs.get(run)
    state = RunState([*await runs.history(run), *await runs.pending(run)], whole=True)
    if found.state == "crashed":
        state.stop("crashed")
    changes = await runs.changes(run)
    patch = await asyncio.to_thread(changes.diff) if changes else b""
    return render(state, format, patch.decode(errors="backslashreplace"))


def render(state: RunState, format: str, patch: str = "") -> str:
    """`state` must have been made with `whole=True`."""
    environment = Environment(
        loader=PackageLoader("victor.runs"),
        autoescape=select_autoescape(["html"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        visible=visible, markdown=PARSER.render, fenced=_fenced, code=_code, cell=_cell
    )
    items = [(lane.path or state.team, _item(entry)) for lane, entry in state.root.log or ()]
    return environment.get_template(f"run.{format}").render(
        run=state,
        ended=time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(state.at)),
        steps=[(member, item) for member, item in items if item],
        patch=patch,
        wording=wording,
    )


def _item(entry: Entry) -> _Item | None:
    match entry:
        case Turn():
            return _Item("says", prose=text) if (text := str(entry.text).strip()) else None
        case ToolUse():
            # What a supervisor hands out is told again as each member's brief.
            is_told = entry.free and "assignments" in entry.args
            about = (wording.subject if is_told else wording.in_full)(entry.args)
            diff = wording.edit_diff(entry.args)
            label = "sandbox · " * entry.is_sandboxed + (entry.label or entry.status)
            return _Item(
                "calls", f"{entry.name} {about}", entry.status, label, "", diff, entry.result
            )
        case Request():
            text, args = wording.particulars(entry)
            diff, output = (text, "") if wording.is_diff(text) else ("", text)
            about, label = f"{entry.name} {wording.arguments(args)}", wording.decision(entry.answer)
            return _Item(wording.wish(entry), about, "waiting", label, "", diff, output)
        case Message():
            return _Item("reads your message", prose=entry.text)
        case Note(kind="accepted" | "not_accepted"):
            return _Item("judges", "", entry.kind, entry.data["label"], entry.text)
        case Note(kind="result"):
            return _Item("answers", prose=entry.text)
        case Note(kind="error"):
            return _Item("ends", "", "failed", "failed", output=entry.text)
        case Note():
            verb = "is given" if entry.kind == "brief" else "notes"
            return _Item(verb, output=entry.text) if entry.text else None


def _backticks(text: str, least: int) -> str:
    """More of them than `text` has in a row, so that it cannot close them."""
    return "`" * max([least, *(len(found) + 1 for found in re.findall("`+", text))])


def _fenced(text: str, language: str = "text") -> str:
    fence = _backticks(text, 3)
    return f"{fence}{language}\n{visible(text).rstrip()}\n{fence}"


def _code(text: str) -> str:
    text, marks = visible(text, one_line=True).strip(), _backticks(text, 1)
    gap = " " * ("`" in text)
    return f"{marks}{gap}{text}{gap}{marks}" if text else ""


def _cell(text: str) -> str:
    return _code(text).replace("|", r"\|")
