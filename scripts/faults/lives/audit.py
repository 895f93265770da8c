"""Judges a life by the log that its tools, provider and people wrote outside the store."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from scripts.faults.lives.plan import EFFECTIVE, OUTLASTED, Life, Plan, turn_of
from scripts.faults.lives.provider import NOTE
from scripts.faults.lives.team import coding_agent

REPEATED = "effects repeated"
UNASKED = "effects unasked"
LOST_MESSAGE = "messages or signals lost or doubled"
LOST_RUN = "runs lost"
WRONG_RESULT = "results that miss their input"
EARLY = "waits cut short"
VIOLATIONS = (REPEATED, UNASKED, LOST_MESSAGE, LOST_RUN, WRONG_RESULT, EARLY)

MET = {
    "kills": "kill",
    "turns answered": "result",
    "turns superseded": "moved on",
    "model calls": "model",
    "summaries": "summary",
    "outages": "outage",
    "rate limits": "rate limit",
    "failed or stopped runs resumed": "failure",
    "effects": "effect",
    "approvals": "approval",
    "answers to a run at work": "live answer",
    "late approvals": "late approval",
    "messages": "note",
    "members stopped": "stop",
    "pauses and cancels": "halt",
    "signals": "signal",
    "resumes by resume_due": "swept",
    "redeploys": "redeploy",
}
"""The rows of the table that count one kind of the log's entries."""

Log = list[list[Any]]
Findings = Iterator[tuple[str, str]]


def violations(life: Life) -> list[tuple[str, str]]:
    """Each violation, with what it concerns."""
    log, plan = life.log, life.plan
    found = [*_effects(log, plan), *_results(log, plan), *_waits(log, plan)]
    if not (ends := [entry[1:] for entry in log if entry[0] == "end"]):
        return [*found, (LOST_RUN, "".join(life.logged("error")) or "The life hangs.")]
    states, undelivered, chat = ends[-1]
    if states.count("finished") < len(life.logged("result")):
        found.append((LOST_RUN, f"Its runs are {states}."))
    if len(states) > plan.turns or set(states) - {"finished", "superseded"}:
        found.append((LOST_RUN, f"{plan.turns} turns left the runs {states}."))
    found += [(LOST_RUN, problem) for problem in life.logged("invalid request")]
    return [*found, *_chat(log, plan, chat), *_notes(life, undelivered)]


def met(life: Life) -> Counter[str]:
    log, kinds = life.log, life.plan.workers.values()
    entries = Counter(entry[0] for entry in log)
    asked = {entry[1]: entry[3:] for entry in log if entry[0] == "asked"}.values()
    began = {mark for entry in log if entry[0] == "model" for mark in entry[2]}
    fates = Counter(life.plan.steps.get(mark.removeprefix("began:")) for mark in began)
    return Counter(
        {
            "lives": 1,
            "lives with a graph member": int("graph" in kinds),
            "lives with an ACP member": int("acp" in kinds),
            **{row: entries[kind] for row, kind in MET.items()},
            "requests with results cleared": sum(e[0] == "model" and e[4] for e in log),
            "requests ignored": sum(fate == "ignored" for _, fate in asked),
            "requests expired": sum(map(len, life.logged("days pass"))),
            "requests for two people": sum(fate == "two people" for _, fate in asked),
            "questions about an unknown outcome": sum(k == "outcome_unknown" for k, _ in asked),
            "timers": fates["sleep"] + fates["silence"],
        }
    )


def _effects(log: Log, plan: Plan) -> Findings:
    done, approvers, turn = set(), defaultdict(set), 0
    for kind, what, *more in log:
        if kind == "input":
            turn = what
        elif kind == "approval":
            approvers[what].add(more[0])
        elif kind == "late approval taken":
            yield UNASKED, f"A late approval of {what} was taken."
        elif kind == "effect":
            fate, people = plan.steps[what], approvers[what]
            if what in done:
                yield REPEATED, what
            if len(people) < {"free": 0, "two people": 2}.get(fate, 1):
                yield UNASKED, f"{what} ({fate}) had the approval of {[*people]}."
            if turn_of(what) != turn:
                yield UNASKED, f"{what} ran in turn {turn}."
            done.add(what)


def _results(log: Log, plan: Plan) -> Findings:
    """A result has a receipt for each effect and signal of its own turn, and for nothing else."""
    done = {entry[1] for entry in log if entry[0] == "effect"}
    for turn, result in [entry[1:] for entry in log if entry[0] == "result"]:
        if set(re.findall(r"(?:order-|finished:|did:)(\d+)", result)) != {str(turn)}:
            yield WRONG_RESULT, f"Turn {turn} got {result!r}."
        for step, fate in plan.steps_of(turn).items() if _is_whole(log, plan, turn) else ():
            has_receipt = f"did:{step}" in result
            if step not in done and _may_have_lapsed(log, turn, step, fate):
                continue
            if fate == "signal" and not has_receipt:
                yield LOST_MESSAGE, f"The signal {step} is not in {result!r}."
            elif fate != "signal" and not has_receipt == (step in done) == (fate in EFFECTIVE):
                yield WRONG_RESULT, f"{step} ({fate}; done: {step in done}) got {result!r}."


def _may_have_lapsed(log: Log, turn: int, step: str, fate: str) -> bool:
    """Whether days passed after a stop, and before the step got its signal or had its effect.

    Nobody sees a stopped member's request or wait, which keeps its deadline for the retry.
    """
    if fate not in ("in time", "signal") or ["stop", turn] not in log:
        return False
    for kind, what, *_ in log[log.index(["stop", turn]) :]:
        if kind == "days pass":
            return ["signal", step] not in log[: log.index(["stop", turn])]
        if kind == "result" or [kind, what] == ["signal", step]:
            break
    return False


def _is_whole(log: Log, plan: Plan, turn: int) -> bool:
    """A supervisor gives a stopped member a new assignment, in which it skips what it had begun."""
    return not (plan.lead and ["stop", turn] in log)


def _waits(log: Log, plan: Plan) -> Findings:
    began: dict[str, bool] = {}
    for kind, what, *more in log:
        if kind == "model":
            began = {mark.removeprefix("began:"): False for mark in more[0]} | began
        elif kind == "days pass":
            began = dict.fromkeys(began, True)
        elif kind == "result" and _is_whole(log, plan, what):
            for step, fate in plan.steps_of(what).items():
                if fate in OUTLASTED and began.get(step) is False:
                    yield EARLY, f"{step} ({fate})"


def _chat(log: Log, plan: Plan, chat: list[list[str]]) -> Findings:
    """The thread holds each input once, and after it the result that its sender got."""
    results = {entry[1]: entry[2] for entry in log if entry[0] == "result"}
    expected = []
    for turn in range(1, plan.turns + 1):
        expected.append(["human", f"Handle order-{turn}."])
        expected += [["ai", results[turn]]] if turn in results else []
    if chat != expected:
        yield LOST_MESSAGE, f"The thread holds {chat}."


def _notes(life: Life, undelivered: list[str]) -> Findings:
    """A message is reported as undelivered, or its member still has it in its last request."""
    latest: dict[str, list[str]] = {}
    for member, _, notes, _ in [entry[1:] for entry in life.log if entry[0] == "model"]:
        latest[member] = notes
        if len(set(notes)) < len(notes):
            yield LOST_MESSAGE, f"{member} was told {notes}."
    for id in [id for id, kind in life.plan.workers.items() if kind == "acp"]:
        latest[id] = NOTE.findall(" ".join(coding_agent(life, id, 1).prompts))
    for note, to in [entry[1:] for entry in life.log if entry[0] == "note"]:
        is_known = any(note in notes for id, notes in latest.items() if to in (id, None))
        if is_known == (note in NOTE.findall(" ".join(undelivered))):
            yield LOST_MESSAGE, f"{note} to {to}. Known: {is_known}. Undelivered: {undelivered}."
