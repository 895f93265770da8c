"""How a call is found again in the journal when the code around it runs again."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from victor.calls.results import UNSTORED
from victor.calls.traits import Args
from victor.errors import TeamChangedError
from victor.journal.records import CallEnded, CallStarted, CallSuspended, Noted, Question, Requested
from victor.journal.rules import Ask
from victor.runtime.assignment_context import AssignmentContext
from victor.text import digest

_ANYONE = Ask()


def tries(place: str) -> Iterator[str]:
    """The steps of one call that is made afresh after each failure. They share one key."""
    yield place
    yield from (f"{place}#{number}" for number in itertools.count(2))


def current_try(ctx: AssignmentContext, place: str) -> str:
    return next(step for step in tries(place) if not ctx.get(Noted, f"released/{step}"))


def release(ctx: AssignmentContext, step: str) -> None:
    """Have the call at `step` made afresh when its code next gets there."""
    ctx.note(f"released/{step}")


class CallLog:
    """The tools that the code at `step` has called, over all its attempts and tries.

    A call is the same as an earlier one if it has the same `site` and arguments, whatever its
    order among the others.
    """

    def __init__(self, ctx: AssignmentContext, step: str, attempt: int) -> None:
        self._ctx = ctx
        self._attempt = f"{step}@{attempt}"
        entries = dict(_entries(ctx, step))
        self._places = itertools.islice(_places(step), len(entries), None)
        self._unclaimed: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        self._unrepeated: defaultdict[str, dict[str, None]] = defaultdict(dict)
        """By site, the calls that may have taken effect and that this attempt has yet to make."""
        for place, entry in entries.items():
            self._unclaimed[entry["call"]][place] = entry
            if ctx.get(CallStarted, current_try(ctx, place)) and not entry["idempotent"]:
                self._unrepeated[entry["site"]][place] = None
            self._unrepeated[entry["site"]].pop(entry["repeats"], None)

    def claim(self, site: str, args: Args, id: str | None, idempotent: bool) -> tuple[str, bool]:
        """The step of this call, and whether it may repeat an earlier one with other arguments."""
        ctx, call, unrepeated = self._ctx, digest(site, args), self._unrepeated[site]
        same = self._unclaimed[call]
        if same:
            place = min(same, key=lambda place: same[place]["id"] != id)
            entry = same.pop(place)
        else:
            place = next(self._places)
            entry = {"site": site, "call": call, "id": id, "repeats": next(iter(unrepeated), "")}
        unrepeated.pop(place, None)
        unrepeated.pop(entry["repeats"], None)
        step = current_try(ctx, place)
        if (ended := ctx.get(CallEnded, step)) and ended.value == UNSTORED and id is None:
            # The call has been made, but its result cannot be given back.
            release(ctx, step)
            step, entry = current_try(ctx, place), {**entry, "repeats": place}
        if not ctx.get(CallEnded, step):
            entry = {**entry, "idempotent": idempotent, "by": self._attempt}
            ctx.journal.append(Noted(key=ctx.key, step=place, value=entry))
        return step, bool(entry["repeats"])


def awaited_inside(ctx: AssignmentContext, step: str, attempt: int) -> list[Requested]:
    """The requests of the innermost calls in which this attempt stopped, answered or not."""
    requests: list[Requested] = []
    for place, entry in _entries(ctx, step):
        inner = current_try(ctx, place)
        if entry["by"] != f"{step}@{attempt}" or ctx.get(CallEnded, inner):
            continue
        started = ctx.get(CallStarted, inner)
        if started is None or ctx.get(CallSuspended, f"{inner}@{started.attempt}"):
            asked = ctx.journal.view.asked.values()
            requests += [r for r in asked if (r.key, r.call, r.escalates) == (ctx.key, inner, "")]
        elif deeper := awaited_inside(ctx, inner, started.attempt):
            requests += deeper
        elif not entry["idempotent"]:
            question = unknown_outcome(started.name, started.args or {}, "inner")
            question = question.under(rule_for_repeat(ctx, inner))
            requests.append(ctx.request(f"{inner}@{started.attempt}", question, inner))
    return requests


def rule_for_repeat(ctx: AssignmentContext, step: str, default: Ask = _ANYONE) -> Ask:
    """Repeating a call takes the people that making it took. Such a request never expires."""
    asked = reversed(ctx.journal.view.asked.values())
    rules = (r.question.rule for r in asked if (r.key, r.call) == (ctx.key, step))
    rule = next((rule for rule in rules if rule.needs_names), default)
    return Ask(by=rule.by, approvals=rule.approvals)


def unknown_outcome(name: str, args: Args, case: str, task: str = "") -> Question:
    """`case` is a call's origin, `inner` for one inside another, or `repeat` for one in doubt.

    A function's body and a node have no arguments, so `task` tells one item's from another's.
    """
    given = f"\nIts task: {task}" if task and case in ("body", "node") else ""
    text = f"{name} was interrupted and may have taken effect. Approve to run it again, "
    if case == "node":
        text = f"The node {text}or reject to go on without its update.{given}"
        return Question(name, args, text, "outcome_unknown", ("approve", "reject"))
    if case == "repeat":
        text = f"Its code is running again, and has called {name} before. Approve to call it now, "
    text += f"respond to supply its result, or reject to go on without it.{given}"
    if case == "inner":
        text += (
            "\nThe code around it then runs again, and repeats any effect that is not a tool call."
        )
    return Question(name, args, text, "outcome_unknown", ("approve", "reject", "respond"))


def restart_warning(enclosing: Sequence[str]) -> str:
    """An answer is also the leave to run this code again, so the request has to say so."""
    return (
        f"The call is made inside {', inside '.join(reversed(enclosing))}. If the run has paused "
        "by the time you answer, that code runs again from its start, and repeats any effect that "
        "is not a tool call."
    )


def changed(ctx: AssignmentContext, difference: str) -> TeamChangedError:
    return TeamChangedError(
        f"Run {ctx.journal.run} cannot go on: the graph of {ctx.path!r} {difference}, where it "
        "had stopped. Undo the change to resume the run, or start afresh on a new thread."
    )


def _places(step: str) -> Iterator[str]:
    prefix = f"inner/{digest(step.partition('#')[0])}"
    return (f"{prefix}/{number}" for number in itertools.count(1))


def _entries(ctx: AssignmentContext, step: str) -> Iterator[tuple[str, Any]]:
    for place in _places(step):
        if not (noted := ctx.get(Noted, place)):
            return
        yield place, noted.value
