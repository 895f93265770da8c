"""What supervisors and reviewers are told."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TypeVar

from victor.formations.delegation.forms import Batch
from victor.formations.delegation.standing import Slot, Standing
from victor.journal.plain import as_text
from victor.members.member import Member
from victor.runtime.assignment import labelled, render
from victor.runtime.evidence import Item
from victor.runtime.evidence.store import latest
from victor.text import shorten

T = TypeVar("T")

_SECTION = 100_000

REVIEWER = (
    "You review a team's work. Judge it as it stands, and do not change it. Read the evidence "
    "that it rests on. Whatever you record obliges the other reviewers to look again."
)
WAIVE = "Go on without a failed delegation. Your reason is reported with the team's answer."


def supervisor(reviewers: Sequence[str]) -> str:
    role = "You supervise a team. Plan the task, delegate its parts, and then give the answer."
    if not reviewers:
        return role
    return (
        f"{role} You can finish only once each reviewer ({', '.join(reviewers)}) has accepted the "
        "work. Further work, a waiver, a record or a call of one of your own tools that may "
        "change something then calls for a new review, so ask for reviews last."
    )


def delegate(staff: Iterable[Member], reviewers: Collection[str], size: int) -> str:
    lines = [
        f"Hand out assignments, at most {size} in one call and each to a different member. They "
        "run at once, so none may depend on another. A member sees your task for it and its own "
        "earlier assignments, and not your conversation."
    ]
    if reviewers:
        lines.append("Reviewers are shown the team's results, and share no call with others.")
    return "\n".join([*lines, "Members:", *(_profile(m, m.id in reviewers) for m in staff)])


def for_review(task: object, reviewer: str, batch: Batch, standing: Standing) -> dict[str, str]:
    """What is new to the reviewer comes result by result, so that a long one crowds none out."""
    judged = standing.reviewed.get(reviewer, 0)
    items = latest(standing.changes(end=batch.position))
    entries = [item for item in items if item.is_entry]
    evidence = [item for item in items if not item.is_entry]
    sections = {
        "The team's task": render(task),
        **dict(map(_result, standing.work[judged:])),
        "Earlier results, newest first": _newest(standing.work[:judged], _labelled),
        "Waived failures": "\n".join(f"{id}: {why}" for id, why in standing.waivers.items()),
        "Register, newest first": _newest(entries, _outline),
        "Evidence and artifacts, newest first": _newest(evidence, _outline),
    }
    return {label: text for label, text in sections.items() if text}


def _profile(member: Member, reviews: bool) -> str:
    instructions = member.instructions if isinstance(member.instructions, str) else ""
    about = member.description or shorten(instructions, 200)
    names = member.adapter.tool_names
    parts = [about, f"Tools: {', '.join(names)}." if names else ""]
    if member.team or member.adapter.kind == "function":
        parts.append("Does not see its earlier assignments.")
    title = f"{member.id} (reviewer)" if reviews else member.id
    return f"- {title}: {' '.join(' '.join(parts).split())}".removesuffix(": ")


def _result(slot: Slot) -> tuple[str, str]:
    delegation = slot.delegation
    label = f"{delegation.id} by {delegation.member} ({slot.status})"
    return label, f"Asked: {shorten(delegation.task, 300)}\n\n{slot.content}"


def _labelled(slot: Slot) -> str:
    return labelled(dict([_result(slot)])) + "\n"


def _outline(item: Item) -> str:
    return as_text(item.outline())


def _newest(values: Sequence[T], show: Callable[[T], str]) -> str:
    """Bounded, or a run's reviews together would grow with the square of its length."""
    shown: list[str] = []
    size = 0
    for value in reversed(values):
        if size >= _SECTION:
            return "\n".join([*shown, f"[{len(values) - len(shown)} older ones left out]"])
        shown.append(show(value))
        size += len(shown[-1])
    return "\n".join(shown)
