"""Asks the person at a terminal about each request in turn, while the run goes on."""

import asyncio
import json
import os
import sys
import termios
from collections.abc import Mapping
from typing import Any

from rich.text import Text

from victor.cli import formatting
from victor.cli.output import Output, line
from victor.errors import AnswerError
from victor.journal.records import Question, Requested
from victor.runs import RunRef, Runs
from victor.runs.approver import login, signed

_CHOICES = {"approve": "yes", "reject": "no", "edit": "edit", "respond": "respond"}


def parse_json(name: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise AnswerError(f"{name} needs JSON, and this is not: {error}.") from error


def edit(question: Question, args: Mapping[str, Any], changes: Mapping[str, str]) -> dict[str, Any]:
    """The decision that runs a call on `args`, with some set from text that a person typed."""
    args, fields = dict(args), (question.schema or {}).get("properties", {})
    for name, text in changes.items():
        is_text = isinstance(args.get(name), str) or _takes_text(fields.get(name))
        # An unknown name stays text, so that the decision's own check names the nearest one.
        is_known = name in args or name in fields
        args[name] = parse_json(name, text) if is_known and not is_text else text
    return {"type": "edit", "edited_action": {"name": question.name, "args": args}}


def _takes_text(schema: object) -> bool:
    """A schema may be a bool, and its `type` a list."""
    return isinstance(schema, dict) and (
        "string" in schema.get("type", ()) or any(map(_takes_text, schema.get("anyOf", ())))
    )


async def ask(runs: Runs, out: Output, run: RunRef, request: Requested) -> None:
    """Return once the request is answered. Raises `EOFError` on Ctrl-D."""
    question = request.question
    choices = [word for kind, word in _CHOICES.items() if kind in question.allowed]
    choices += ["always"] if question.offered else []
    out.say(Text(), *formatting.request_lines(request, await runs.approvals(run, request)))
    if question.grants:
        out.say(line(f"Always allows, for this run: {', '.join(question.offered)}", "dim"))
    while True:
        menu = ", ".join(f"[{word[0]}]{word[1:]}" for word in choices)
        is_question = {*question.allowed} == {"respond", "reject"}
        typed = "respond" if is_question else await _input(out, f"{menu}, or Ctrl-C for later?")
        typed = typed.strip().lower()
        choice = next((word for word in choices if typed in (word, word[0])), None)
        try:
            if choice and (decision := await _decision(out, question, choice)):
                await runs.answer(run, request.id, signed(decision), via="prompt")
                for name in question.offered if choice == "always" else ():
                    await runs.grant(run, request.member, name, by=login())
                return
        except AnswerError as error:
            out.error(error)


async def _decision(out: Output, question: Question, choice: str) -> dict[str, Any] | None:
    match choice:
        case "no":
            return {"type": "reject", "message": await _input(out, "Reason, if any:") or None}
        case "respond":
            if "approve" in question.allowed:
                return {"type": "respond", "message": await _input(out, "Answer:")}
            typed = await _input(out, "Answer, or /no to decline, or Ctrl-C for later:")
            if typed.strip() == "/no":
                return {"type": "reject"}
            return {"type": "respond", "message": typed} if typed.strip() else None
        case "edit":
            changes = {}
            while typed := await _input(out, "NAME=VALUE, or Enter to run it:"):
                name, equals, changes[name] = typed.partition("=")
                if not equals:
                    raise AnswerError(f"{typed!r} is not NAME=VALUE. Nothing was changed.")
            return edit(question, question.args, changes) if changes else None
    return {"type": "approve"}


async def _input(out: Output, prompt: str) -> str:
    """Like `input`, but it can be cancelled, and what was typed before the prompt is dropped."""
    stdin, loop, ready = sys.stdin.fileno(), asyncio.get_running_loop(), asyncio.Event()
    termios.tcflush(stdin, termios.TCIFLUSH)
    out.stderr.print(Text(prompt, "bold"), end=" ")
    loop.add_reader(stdin, ready.set)
    try:
        await ready.wait()
    except asyncio.CancelledError:
        out.say(Text())
        raise
    finally:
        loop.remove_reader(stdin)
    if not (typed := os.read(stdin, 65536)):
        raise EOFError
    return typed.decode(sys.stdin.encoding, errors="replace").removesuffix("\n")
