"""The provider of every life: a loopback server in a process of its own, with a scripted model.

The model knows its steps from the plan, but how far it has got only from the request. So whatever
a transcript loses shows as a repeated effect or a wrong answer. It leaves three marks in its text:
`began:STEP`, `did:STEP` for each receipt that it has seen, and `finished:TURN.MEMBER`.
"""

import json
import multiprocessing
import random
import re
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from scripts.faults.lives.plan import DAY, Life, Plan
from tests.support.loopback import HttpError, Loopback, Reply, Request, Reset
from victor.testing import Call, call

NOTE = re.compile(r"note-\d+")
"""A message that a person sends to a member at work."""

_OWED = re.compile(r"(?P<replaces>d\d+), given to '(?P<member_id>\w)', failed")
"""What a supervisor is told if it answers without a member that was stopped."""
_OUTAGE = 0.05
_LASTING_OUTAGE = 0.5
_RATE_LIMIT = 0.05
_OUTAGES = (HttpError(500), HttpError(502), Reset(), Reply("I was about", end="dropped"))
_RATE_LIMITS = (HttpError(429, retry_after=0.01), HttpError(429), HttpError(529, "Overloaded"))
_MUSING = "Let me think about this. " * 5
"""Makes the replies long enough that clearing results does not suffice, and a summary is due."""


@contextmanager
def serving(root: Path) -> Iterator[Loopback]:
    """Serve the lives in `root`. A member names its model `FOLDER.MEMBER`."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=_serve, args=[root, theirs])
    process.start()
    try:
        server = Loopback()
        server.url = ours.recv()
        yield server
    finally:
        process.kill()
        process.join()


def _serve(root: Path, parent: Connection) -> None:
    with _Provider(root) as server:
        parent.send(server.url)
        multiprocessing.parent_process().join()  # type: ignore[union-attr]


class _Provider(Loopback):
    def __init__(self, root: Path) -> None:
        super().__init__(always=self._step)
        self._root = root

    def _caller(self, body: dict[str, Any]) -> tuple[Life, str]:
        folder, _, member = body["model"].partition(".")
        return Life(self._root / folder), member

    def _answer(self, wire: Any, body: dict[str, Any], headers: dict[str, str]) -> Any:
        self.requests.clear()
        outcome = super()._answer(wire, body, headers)
        if isinstance(outcome, HttpError) and outcome.status == 400:
            self._caller(body)[0].record("invalid request", outcome.message, body)
        return outcome

    def _step(self, request: Request) -> Any:
        life, member = self._caller(request.body)
        log, text = life.log, json.dumps(request.messages)
        luck = random.Random(f"{life.seed} {len(log)}")
        if luck.random() < (_LASTING_OUTAGE if log[-1][0] == "outage" else _OUTAGE):
            life.record("outage", member)
            return luck.choice(_OUTAGES)
        if luck.random() < _RATE_LIMIT:
            life.record("rate limit", member)
            return luck.choice(_RATE_LIMITS)
        seen = _Seen(text)
        if "write a summary of your work" in json.dumps(request.messages[-1]):
            life.record("summary", member)
            return Reply(seen.marks(), input_tokens=len(text))
        new, calls = _next(life.plan, member, seen, luck)
        if owed := _OWED.search(json.dumps(request.messages[-1])):
            new, calls = [], [call("delegate", assignments=[_task(seen, luck) | owed.groupdict()])]
        life.record("model", member, new, NOTE.findall(text), "[Cleared" in text)
        said = f"{_MUSING * bool(calls)}On order-{seen.turn}: {seen.marks(*new)}"
        return Reply(said, calls, input_tokens=len(text))


class _Seen:
    """What a request shows of the latest turn."""

    def __init__(self, text: str) -> None:
        self.turn = max(map(int, re.findall(r"order-(\d+)", text)))
        self._marks = set(re.findall(rf"(?:began|did|finished):{self.turn}\.\w(?:\.\d)?", text))

    def __contains__(self, mark: str) -> bool:
        return mark in self._marks

    def marks(self, *new: str) -> str:
        return " ".join(sorted({*self._marks, *new}))


def _next(
    plan: Plan, member: str, seen: _Seen, luck: random.Random
) -> tuple[list[str], list[Call]]:
    """The new marks and the calls of the member's next reply."""
    turn = seen.turn
    if left := [step for step in plan.steps_of(turn, member) if f"began:{step}" not in seen]:
        now = left[: luck.choice([1, 1, 2])]
        return [f"began:{step}" for step in now], [_call(step, plan.steps[step]) for step in now]
    finished = f"finished:{turn}.{member}"
    others = [id for id in plan.workers if id != member and f"finished:{turn}.{id}" not in seen]
    if others and member == plan.lead:
        batch = [_task(seen, luck) | {"member_id": id} for id in others[: luck.choice([1, 2, 2])]]
        return [], [call("delegate", assignments=batch)]
    if others and plan.formation == "handoff":
        return [finished], [call("hand_off", to=others[0], note=seen.marks(finished))]
    return [finished], []


def _task(seen: _Seen, luck: random.Random) -> dict[str, str]:
    return {"task": f"Do your part of order-{seen.turn}, under ticket {luck.getrandbits(24)}."}


def _call(step: str, fate: str) -> Call:
    if fate == "sleep":
        return call("sleep", seconds=DAY + int(step[-1]))
    if fate in ("signal", "silence"):
        return call("wait_for_event", event=step, timeout_seconds=DAY)
    return call("act", step=step)
