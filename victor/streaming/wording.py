"""States, calls, verdicts, requests and plans as a person would write them, for every front end.

The text is raw, as a lane's is: pass it through `visible` to show it.
"""

import difflib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from victor.journal.view import Usage
from victor.streaming.entries import Request, Task, ToolUse
from victor.text import shorten

PLAN_COLUMNS = ("Task", "State", "Owner", "Waits for", "What")

_SIGNS = {
    "●": ("blue", "working running starting"),
    "◇": ("magenta", "delegating"),
    "◆": ("yellow", "waiting"),
    "✓": ("green", "done completed finished ok accepted"),
    "✗": ("red", "failed blocked error crashed rejected no_consensus not_accepted"),
    "■": ("yellow", "stopped paused cancelled superseded interrupted limit_reached"),
}
_BY_STATE = {
    state: (sign, colour) for sign, (colour, states) in _SIGNS.items() for state in states.split()
}
_EXIT = re.compile(
    r"^(?:\[This ran in a sandbox.*\]\n)?\[Exit code (-?\d+)\b.*\]\s*\Z", re.MULTILINE
)
_DIFF = re.compile(r"(--- .*\n\+\+\+ .*\n)?@@ -\d")
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_OUTSIDE = "\nIt would run outside the sandbox"
_REFUSALS = ("conflict", "denied", "invalid", "no_capacity", "recipient_unavailable", "stale")
_RESULTS = re.compile(r'\{("batch_id":"\w+",)?"results":')
_RULE = re.compile(r"([=_!-])\1{3,}")
_OTHER_NAMES = {"file_path": "path", "old_string": "old", "new_string": "new"}
"""What the file tools of Deep Agents, and of many others, call their arguments."""
_MOST_COMPARED = 500
_LONGEST_LINE = 160
_FAILURE_LINES = 6
_ANSWERS = {
    "": "needs you",
    "approve": "approved",
    "edit": "approved with edits",
    "reject": "rejected",
    "respond": "answered",
    "withdrawn": "withdrawn",
    "expired": "expired",
}


@dataclass(frozen=True, slots=True)
class ShownVerdict:
    accepted: bool
    label: str
    feedback: str


def sign(state: str) -> str:
    return _BY_STATE.get(state, ("○", ""))[0]


def colour(state: str) -> str:
    """One of a terminal's sixteen, or nothing for a state of no interest."""
    return _BY_STATE.get(state, ("○", ""))[1]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def spent(usage: Usage) -> str:
    cached = f" ({usage.cached_share:.0%} of input cached)" if usage.cache_read_tokens else ""
    if usage.unpriced_calls:
        cost = f", at least ${usage.cost:.4f}" if usage.cost else ", cost unknown"
    else:
        cost = f", ${usage.cost:.4f}" if usage.cost else ""
    return count(usage.tokens, "token") + cached + cost


def totals(usage: Usage) -> str:
    calls = count(usage.model_calls, "model call"), count(usage.tool_calls, "tool call")
    return ", ".join((*calls, spent(usage)))


def as_json(value: object, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent, default=str)


def arguments(args: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={as_json(value)}" for name, value in args.items())


def subject(args: Mapping[str, Any]) -> str:
    """What a call is about: its command, file or members, and else all of its arguments."""
    match _in_usual_names(args):
        case {"files": [*files], **rest} if files and len(changed := edits(args)) == len(files):
            return f"{', '.join(path for path, _, _ in changed)} {arguments(rest)}".rstrip()
        case {"command": str(command), **rest}:
            place = " (outside the sandbox)" if rest.pop("outside_sandbox", False) else ""
            return f"$ {command}{place}" + (f" ({arguments(rest)})" if rest else "")
        case {"path": str(path), **rest}:
            return f"{path} {arguments(_beside_edit(rest))}".rstrip()
        case {"question": str(question), **rest} if not rest:
            return question
        case {"tasks": [{"id": _}, *_] as tasks}:
            return ", ".join(str(task.get("id")) for task in tasks if isinstance(task, dict))
        case {"assignments": [{"member_id": _}, *_] as orders}:
            return "→ " + ", ".join(str(o.get("member_id")) for o in orders if isinstance(o, dict))
    return arguments(args)


def in_full(args: Mapping[str, Any]) -> str:
    """All of the arguments that `edit_diff` does not show."""
    return subject(args) if "command" in args or edit_diff(args) else arguments(args)


def edits(args: Mapping[str, Any]) -> list[tuple[str, str, str]]:
    """The path, old text and new text of each file that a call edits or writes whole."""
    match _in_usual_names(args):
        case {"path": str(path), "old": str(old), "new": str(new)}:
            return [(path, old, new)]
        case {"path": str(path), "content": str(content)}:
            return [(path, "", content)]
        case {"files": [*files]}:
            return [edit for file in files if isinstance(file, dict) for edit in edits(file)]
    return []


def edit_diff(args: Mapping[str, Any]) -> str:
    """The lines that a call removes and adds, under each file's name if it has several."""
    found = edits(args)
    return "\n".join(
        f"@@ {path}\n" * (len(found) > 1) + _changed_lines(_lines(old), _lines(new))
        for path, old, new in found
    )


def _changed_lines(before: list[str], after: list[str]) -> str:
    # Matching lines up takes quadratic time, so a long stretch is shown as replaced whole.
    if min(len(before), len(after)) > _MOST_COMPARED:
        return "\n".join([*(f"-{line}" for line in before), *(f"+{line}" for line in after)])
    lines = list(difflib.unified_diff(before, after, lineterm=""))[3:]
    return "\n".join("@@" if line.startswith("@@") else line for line in lines)


def diff_style(line: str) -> str:
    return _DIFF_STYLES.get(line[:1], "")


def outcome(use: ToolUse, result: str) -> tuple[str, str]:
    """The failure that a call's result reports, in a word or two, if any, and then its output."""
    failure = ""
    if judged := verdict(result):
        failure = "" if judged.accepted else judged.label
        result = judged.feedback if "command" in use.args else answer(result)
    elif use.free and _RESULTS.match(result):
        result = ""  # Each member's result stands in its own lane.
    elif use.free:
        match _object(result):
            case {"status": str(status), "reason": str(reason)}:
                failure, result = status.replace("_", " ") * (status in _REFUSALS), reason
    if found := _EXIT.search(result):
        failure = f"exit {found[1]}" if found[1] != "0" else failure
        result = result[: found.start()].removeprefix(f"$ {use.args.get('command')}\n")
    return failure, result.rstrip()


def preview(use: ToolUse, output: str) -> str:
    """Enough of a call's output to see how it went."""
    if use.status != "ok":
        return ending(output, _FAILURE_LINES)
    is_file = "path" in use.args and "\n" in output
    return count(output.count("\n") + 1, "line") if is_file else ending(output, 1)


def ending(output: str, most: int) -> str:
    """The last lines that are not blank, since that is where a program sums up."""
    lines = [line for line in output.rsplit("\n", 4 * most)[-4 * most :] if line.strip()]
    shown = [shorten(_RULE.sub(r"\1\1\1", line.rstrip()), _LONGEST_LINE) for line in lines[-most:]]
    return "… " * (len(lines) > most) + "\n".join(shown)


def gist(feedback: str) -> str:
    """The start of `feedback` or, where it is a command's report, the last line of its output."""
    found = _EXIT.search(feedback)
    text = ending(feedback[: found.start()], 1).removeprefix("… ") if found else feedback
    return shorten(text, _LONGEST_LINE // 2)


def verdict(text: str) -> ShownVerdict | None:
    """A critic's, reviewer's or voter's answer, if `text` is the JSON of one."""
    match _object(text):
        case {"accepted": bool(accepted), **rest}:
            label, kind = "accepted" if accepted else "not accepted", rest.pop("objection_kind", "")
            parts = [rest.pop("feedback", ""), *(f"{k}: {_plain(v)}" for k, v in rest.items())]
            feedback = "\n".join(_plain(part) for part in parts if part)
            return ShownVerdict(accepted, f"{label}: {kind}" if kind else label, feedback)
        case {"candidate": int(number), "reason": str(reason), **rest} if not rest:
            return ShownVerdict(True, f"votes for candidate {number}", reason)
    return None


def answer(text: str) -> str:
    """`text`, or the words of the verdict that it is."""
    judged = verdict(text)
    return f"{judged.label.capitalize()}. {judged.feedback}".strip() if judged else text


def still_needs(missing: int) -> str:
    return f"Your approval is stored. The call needs {count(missing, 'more approval')}."


def decision(type: str) -> str:
    return _ANSWERS[type]


def plan_rows(plan: Mapping[str, Task]) -> list[tuple[str, str, str, str, str]]:
    return [plan_row(task, plan) for task in plan.values()]


def plan_row(task: Task, plan: Mapping[str, Task]) -> tuple[str, str, str, str, str]:
    """The cells of `PLAN_COLUMNS`. A task no longer waits for those that are done."""
    waits = (id for id in task.after if id not in plan or plan[id].status != "done")
    name, *others = (id.rpartition("/")[2] for id in (task.id, *waits))
    return name, task.status, task.owner, ", ".join(others), task.text


def wish(request: Request) -> str:
    """The words between the member's name and the tool's."""
    if request.kind == "outcome_unknown":
        return "was interrupted in"
    return "needs an answer for" if request.is_question else "wants to call"


def is_diff(text: str) -> bool:
    return _DIFF.match(text) is not None


def particulars(request: Request) -> tuple[str, dict[str, Any]]:
    """A request's description, and those of its arguments that the description does not show."""
    text = request.description.removeprefix(f"{request.member} wants to call {request.name}.")
    text, args = text.strip("\n"), request.args
    if is_diff(text) and "path" in args:
        args = _beside_edit(args)
    # An argument counts as shown only where it makes up whole lines, exactly as it is.
    return text, {
        name: value
        for name, value in args.items()
        if not (name == "command" and f"{text}\n".startswith(f"$ {value}\n"))
        and not (name == "path" and is_diff(text) and text.split("\n")[1:2] == [f"+++ b/{value}"])
        and not (name == "outside_sandbox" and (not value or _OUTSIDE in text))
        and not (text and value == text)
    }


def _in_usual_names(args: Mapping[str, Any]) -> Mapping[str, Any]:
    renamed = {_OTHER_NAMES.get(name, name): value for name, value in args.items()}
    return renamed if len(renamed) == len(args) else args


def _beside_edit(args: Mapping[str, Any]) -> dict[str, Any]:
    edit = ("old", "new") if args.keys() >= {"old", "new"} else ("content",)
    return {name: value for name, value in args.items() if name not in edit}


def _lines(text: str) -> list[str]:
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def _plain(value: object) -> str:
    return value if isinstance(value, str) else as_json(value)


def _object(text: str) -> Any:
    try:
        return json.loads(text) if text.lstrip().startswith("{") else None
    except (ValueError, RecursionError):
        return None
