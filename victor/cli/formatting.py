"""Runs, events and requests as lines of text."""

import textwrap
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any
from zlib import crc32

from rich.text import Text

from victor.cli.output import Output, line, lines
from victor.journal.decisions import action_request, terms_of
from victor.journal.records import Requested, Signature
from victor.runs import RunRef, Wait
from victor.streaming import wording
from victor.streaming.actions import RenderAction
from victor.streaming.entries import Message, Note, Request, ToolUse
from victor.streaming.lane import Lane
from victor.streaming.lanes import RunState
from victor.streaming.visible import visible
from victor.text import shorten

_COLOURS = ("magenta", "blue", "green", "cyan", "yellow", "bright_magenta", "bright_blue")
_WIDEST_NAME = 24
_MOST_NAMES = 64
_VERB_WIDTH = 9
_BRIEF_LINES = 4
_PROSE = ("team_start", "turn_end", "turn_error", "member_completed")
_DIFF_LINES = 12
_ENDINGS = {"limit_reached": "limit", "no_consensus": "failed", "not_accepted": "failed"}
_VERBS = {
    "team_start": ("task", "bold"),
    "team_resume": ("resumed", "bold"),
    "member_start": ("starts", "dim"),
    "member_completed": ("done", "green"),
    "member_dismissed": ("dismissed", "dim"),
    "turn_error": ("error", "red"),
}


def state(name: str) -> Text:
    return line(name, wording.colour(name) or "dim")


def ago(moment: float) -> str:
    seconds = max(time.time() - moment, 0)
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= length:
            return f"{seconds // length:.0f} {unit} ago"
    return f"{seconds:.0f} s ago"


def diff_lines(text: str) -> Iterator[Text]:
    for part in lines(text):
        part.style = wording.diff_style(part.plain)
        yield part


def request_data(
    run: RunRef, request: Requested, approvals: Sequence[Signature] = ()
) -> dict[str, Any]:
    place = {"run": run.id, "thread": run.thread}
    return {**action_request(request, approvals), **place, "allowed": request.question.allowed}


def request_lines(request: Requested, approvals: Sequence[Signature] = ()) -> Iterator[Text]:
    """All of a request. Each line of a value has a margin, so none can pass for one of ours."""
    asked = Request.of(request)
    description, args = wording.particulars(asked)
    who, what = line(asked.member, "bold"), line(asked.name, "bold")
    yield Text.assemble(line(asked.id, "yellow"), "  ", who, f" {wording.wish(asked)} ", what)
    if terms := terms_of(request, approvals):
        yield line(terms, "yellow")
    for name, value in args.items():
        if isinstance(value, str) and "\n" in value:
            yield Text.assemble("  ", line(name, "dim"), ":")
            yield from (Text.assemble(("    │ ", "dim"), part) for part in lines(value))
        else:
            yield Text.assemble("  ", line(name, "dim"), ": ", line(wording.as_json(value)))
    told = diff_lines(description) if wording.is_diff(description) else lines(description)
    for part in told if description else ():
        yield Text.assemble(("  │ ", "dim"), part)


def answer_lines(out: Output, request: Requested, *flags: str) -> Iterator[Text]:
    """The commands that answer a request."""
    if request.is_overdue(time.time()):
        yield line("It takes no answer now, and is settled when its run is resumed.", "dim")
        return
    question = request.question
    is_unknown = question.kind == "outcome_unknown"
    if "approve" in question.allowed:
        yield out.offer("Run it again" if is_unknown else "Approve", "approve", request.id, *flags)
    if is_unknown or "approve" not in question.allowed:
        yield out.offer("Answer for it", "respond", request.id, "TEXT", *flags)
    yield out.offer("Reject", "reject", request.id, *flags)


def wait_lines(out: Output, run: RunRef, waits: Iterable[Wait]) -> Iterator[Text]:
    for wait in waits:
        yield Text.assemble(line(wait.member, "bold"), line(f" waits {wait.text}."))
        if wait.event:
            yield out.offer("Signal it", "signal", "--run", run.id, "--", wait.event)


def event_lines(action: RenderAction, run: RunState, *, width: int | None = None) -> Iterator[Text]:
    """An event that `run` has taken in, with its member's name on every line.

    With a `width`, it is cut to a few lines that fit. Otherwise all of it is there.
    """
    verb, style, text = _told(action, run, is_brief=bool(width))
    if not verb:
        return
    name, text = name_of(action.member, run), text.strip()
    # A run's own errors say what to do about them, so they are never cut.
    if width and action.kind not in ("team_end", "member_error", "queued"):
        room = max(width - name.cell_len - _VERB_WIDTH - 3, 20)
        if action.kind == "tool_end":
            text = "\n".join(shorten(row, room) for row in visible(text).split("\n"))
        else:
            text = _brief(text, room, _BRIEF_LINES if action.kind in _PROSE else 1)
    for part in (*lines(text, "dim" if style == "dim" else ""), *_edit_lines(action, width)):
        told = Text.assemble(name, "  ", line(verb.ljust(_VERB_WIDTH), style), " ", part)
        told.rstrip()
        yield told
        verb = ""


def _edit_lines(action: RenderAction, width: int | None) -> list[Text]:
    change = wording.edit_diff(action.data["args"]) if action.kind == "tool_start" else ""
    parts = list(diff_lines(change)) if change else []
    if width and (more := len(parts) - _DIFF_LINES) > 0:
        parts[_DIFF_LINES:] = [Text(f"… {wording.count(more, 'more line')}", "dim")]
    for part in parts if width else ():
        part.truncate(width or 0, overflow="ellipsis")
    return parts


def _brief(text: str, width: int, most: int) -> str:
    text = visible(shorten(text, 4 * width * most))
    if most == 1:
        return shorten(" ".join(text.split()), width)
    parts = [part for row in text.split("\n") for part in textwrap.wrap(row, width - 2)]
    return "\n".join(parts[:most]) + " …" * (len(parts) > most)


def name_of(member: str, run: RunState) -> Text:
    """Padded to the longest of the first members, and in the member's own colour."""
    paths = list(islice(run.lanes, _MOST_NAMES))
    width = min(max(map(len, (run.team, *paths))), _WIDEST_NAME)
    place = paths.index(member) if member in paths else crc32(member.encode())
    style = _COLOURS[place % len(_COLOURS)] if member else "bold"
    return line((member or run.team).ljust(width), style)


def _told(action: RenderAction, run: RunState, *, is_brief: bool) -> tuple[str, str, str]:
    """An event's verb, its style and the text after it. No verb, no line."""
    data, lane = action.data, run.lane(action.member)
    match action.kind:
        case "turn_start" | "token" | "thinking" | "usage":
            return "", "", ""
        case "turn_wait" | "wait_start":
            return "waits", "yellow", action.text
        case "wait_end":
            return "wakes", "yellow", action.text
        case "turn_error" if data["refused"]:
            return "refused", "dim", action.text
        case "turn_end":
            is_said = action.text.strip() and not wording.verdict(action.text)
            return "says" if is_said else "", "", action.text
        case "tool_start":
            about = (wording.subject if is_brief else wording.in_full)(data["args"])
            return "calls", "cyan", f"{data['name']}{' (sandbox)' * ('sandboxed' in data)} {about}"
        case "tool_end" if lane.call:
            return _call_ended(lane.call, action, is_brief)
        case "member_error":
            return lane.ending, wording.colour(lane.ending), action.text
        case "member_completed":
            return _member_ended(lane)
    return _told_of_team(action, run)


def _told_of_team(action: RenderAction, run: RunState) -> tuple[str, str, str]:
    data = action.data
    match action.kind:
        case "message_sent" | "message_delivered" | "message_undelivered":
            return _message(action, run.messages[data["id"]])
        case "member_stop" | "member_retry":
            return action.kind.removeprefix("member_"), "yellow", action.text
        case "register" if data.get("kind") == "task":
            id, status, owner, waits, text = wording.plan_row(run.plan[data["id"]], run.plan)
            facts = ", ".join(filter(None, (status, owner, waits and f"after {waits}")))
            return "plan", "bold", f"{id} ({facts}): {text}"
        case "member_awaiting_approval":
            return "waits", "yellow", f"request {data['id']} about {data['name']}"
        case "request_closed":
            by = f" ({', '.join(data['by'])})" if "by" in data else ""
            return (
                "answered",
                "yellow",
                f"request {data['id']}: {wording.decision(data['type'])}{by}",
            )
        case "grant":
            return (
                "grant",
                "yellow",
                f"{data['name']} by {data['member']}: {wording.as_json(data['on'])}",
            )
        case "team_end":
            status = data["status"]
            text = "" if status == "completed" else action.text
            return _ENDINGS.get(status, status), wording.colour(status), text
    verb, style = _VERBS.get(action.kind, (action.kind.removeprefix("team_"), "bold"))
    return verb, style, action.text or str(data.get("text", ""))


def _call_ended(use: ToolUse, action: RenderAction, is_brief: bool) -> tuple[str, str, str]:
    is_ok, output = use.status == "ok", wording.outcome(use, action.text)[1]
    if is_brief:
        output = wording.preview(use, output)
    return use.label or use.status, "dim" if is_ok else "red", f"{use.name}: {output}".rstrip(": ")


def _message(action: RenderAction, message: Message) -> tuple[str, str, str]:
    if action.kind == "message_delivered":
        return "reads", "yellow", message.text
    if action.kind == "message_undelivered":
        return "unread", "red", message.text
    # A reader of the inbox is told of a message before the run is, and then again.
    text = f"to {message.to}: {message.text}" if message.to else message.text
    return "you say" if action.seq == message.seq else "", "yellow", text


def _member_ended(lane: Lane) -> tuple[str, str, str]:
    match lane.entries[-1] if lane.entries else None:
        case Note(kind="accepted" | "not_accepted") as note:
            style = "green" if note.kind == "accepted" else "red"
            return "verdict", style, f"{note.data['label']}\n{note.text}"
    return "done", "green", wording.spent(lane.usage)
