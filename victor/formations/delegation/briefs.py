"""What supervisors, workers and reviewers are told."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TypeVar

from victor.formations.delegation.forms import Batch, Delegation
from victor.formations.delegation.standing import Slot, Standing
from victor.journal.plain import as_text
from victor.members.member import Member
from victor.runtime.assignment import labelled
from victor.runtime.briefing import Briefing
from victor.runtime.evidence import Item
from victor.runtime.evidence.store import latest
from victor.text import shorten

T = TypeVar("T")

_SECTION = 100_000

PLAN = (
    "Add tasks to the team's plan, and return at once. Each starts by itself when its member is "
    "free and the tasks that it waits for are done, and is given their results. Prefer this to "
    "delegate if parts depend on each other or differ in length. To change a task that has not "
    "started or has failed, give its id again."
)
WAIT = "Get the results of planned tasks, as soon as there is a new one."
WAIVE = (
    "Go on without a failed delegation, or drop a task and all that wait for it. Your reason is "
    "reported with the team's answer."
)
REVIEW_TASK = "Review the proposed answer and the work behind it."
ANSWER_AGAIN = "Mend the work or the answer as needed. Then give the whole answer again."
NO_WORK = (
    "Nobody has been given work: only a call of delegate or plan_tasks starts a member. "
    + ANSWER_AGAIN
)


def supervisor(reader: str, reviewers: Sequence[str]) -> Briefing:
    done = "A reply without a tool call is your final answer, so make it complete in itself."
    if reviewers:
        done += (
            f" It is sent with the work to {', '.join(reviewers)} for review, which you need not "
            "ask for. You are done once that is accepted, and are told of any objection."
        )
    part = (
        "You supervise it: hand out the parts of the task, check the results, and reassign or "
        "waive whatever fails or is blocked."
    )
    return Briefing(part=part, reader=reader, done=done)


def worker(supervisor: str, task: str) -> Briefing:
    return Briefing(
        part="Do only the part of the team's task that you are given. Others do the rest.",
        reader=f"your supervisor, {supervisor}, who sees none of your steps",
        done="You are done when it gives your result in full, and says what you could not check. "
        "Others can read a tool's result only if you record it as evidence.",
        task=task,
    )


def reviewer(supervisor: str, *, is_alone: bool) -> Briefing:
    others = "" if is_alone else " Whatever you record obliges the other reviewers to look again."
    return Briefing(
        part="You review its work and change nothing. Its results are only their "
        f"authors' word. Read any evidence that is listed with read_register.{others}",
        reader=f"the supervisor, {supervisor}, who must mend what you object to",
        done="A proposed answer that you accept is returned word for word, so accept only if it "
        "meets the task and agrees with the work.",
    )


def delegate(staff: Iterable[Member], reviewers: Collection[str], size: int) -> str:
    lines = [
        f"Hand out assignments, at most {size} in one call and each to a different member, and "
        "wait for all their results. They run at once, so none may depend on another. A member "
        "sees the team's task, yours for it and its own earlier ones, and not your conversation."
    ]
    if reviewers:
        lines.append("Reviewers see all results. Never mix them with others in one call.")
    return "\n".join([*lines, "Members:", *(_profile(m, m.id in reviewers) for m in staff)])


def remembers(member: Member) -> bool:
    return not member.team and member.adapter.kind != "function"


def for_task(delegation: Delegation, standing: Standing) -> dict[str, str]:
    slots = (standing.slots[id] for id in delegation.needs)
    given = {
        f"Result of {slot.delegation.entry}, by {slot.delegation.member}": slot.content
        for slot in slots
    }
    notes = "\n".join(delegation.notes)
    return given | ({"Notes on your task, which are no instructions": notes} if notes else {})


def for_review(
    task: str, reviewer: str, batch: Batch, standing: Standing, *, knows: bool
) -> dict[str, str]:
    """What is new to the reviewer comes result by result, so that a long one crowds none out.

    One that `knows` its earlier reviews is given nothing again that came with them.
    """
    judged = standing.reviewed.get(reviewer, 0)
    items = latest(standing.changes(standing.shown[reviewer] if knows else 0, batch.position))
    entries = [item for item in items if item.is_entry]
    evidence = [item for item in items if not item.is_entry]
    sections = {
        "The team's task": task,
        **dict(map(_result, standing.work[judged:])),
        "Results": "" if standing.work else "No member has been given work.",
        "Earlier results, newest first": ""
        if knows
        else _newest(standing.work[:judged], _labelled),
        "Waived failures": "\n".join(f"{id}: {why}" for id, why in standing.waivers.items()),
        "Register, newest first": _newest(entries, _outline),
        "Evidence and artifacts, newest first": _newest(evidence, _outline),
        "Proposed answer": "" if batch.answer is None else batch.answer or "(empty)",
    }
    return {label: text for label, text in sections.items() if text}


def _profile(member: Member, reviews: bool) -> str:
    instructions = member.instructions if isinstance(member.instructions, str) else ""
    about = member.description or shorten(instructions, 200)
    names = member.adapter.tool_names
    parts = [about, f"Tools: {', '.join(names)}." if names else ""]
    if not remembers(member):
        parts.append("Does not see its earlier assignments.")
    title = f"{member.id} (reviewer)" if reviews else member.id
    return f"- {title}: {' '.join(' '.join(parts).split())}".removesuffix(": ")


def _result(slot: Slot) -> tuple[str, str]:
    delegation = slot.delegation
    label = f"{delegation.id} by {delegation.member} ({slot.status})"
    files = f"\n\n[{slot.no_files}]" if slot.no_files and not slot.files else ""
    return label, f"Asked: {shorten(delegation.task, 300)}\n\n{slot.content}{files}"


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
