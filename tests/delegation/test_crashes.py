"""Delegation under failed writes, and under a supervisor that acts at random."""

import asyncio
import json
import random
import re
import signal
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

from tests.contract.harness import (
    TASK,
    FileWorld,
    World,
    failing,
    finish,
    new_thread,
    resume_and_compare,
    stop_at_every_write,
)
from tests.contract.stores import open_store
from tests.delegation.reviewed import reviewed_team
from tests.delegation.rig import (
    ACCEPT,
    OBJECT,
    WAIT,
    Run,
    delegate,
    note,
    plan,
    saying,
    task,
    team_of,
)
from victor import Limits, StoreError, idempotent
from victor.journal.records import Charged, MemberEnded, MemberStarted, ModelStarted, Noted, Replied
from victor.testing import call


@pytest.mark.parametrize("kind", ["victor", "memory"])
async def test_batches_reviews_and_board_survive_a_stop_at_any_write(kind, tmp_path):
    async with open_store(kind, tmp_path / "store.db") as store:
        assert await stop_at_every_write(reviewed_team, store) > 20


@pytest.mark.parametrize(("kind", "at"), [("victor", 6), ("sqlite", 11)])
async def test_a_reviewed_run_survives_sigkill(kind, at, tmp_path):
    config, place, log = new_thread(), tmp_path / "store.db", tmp_path / "world.jsonl"
    arguments = map(str, (kind, place, log, "reviewed", config["configurable"]["thread_id"], at))
    child = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "tests.delegation.reviewed", *arguments, cwd=Path(__file__).parents[2]
    )
    assert await child.wait() == -signal.SIGKILL
    async with open_store(kind, place) as store:
        unbroken, world = World(), FileWorld(log)
        expected = await finish(reviewed_team, unbroken, store, new_thread())
        await resume_and_compare(reviewed_team, world, store, config, unbroken, expected, TASK)


WORKERS, REVIEWERS = ("a", "b", "flaky"), ("critic", "auditor")


class Chaos:
    """A team whose every member draws its next step from one seeded stream."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        pick = self.random.randint
        self.limits = Limits(
            max_parallel=pick(1, 3),
            max_model_calls=pick(20, 90),
            max_tool_calls=pick(5, 40),
            max_delegations=pick(5, 40),
        )
        self.model_calls = self.working = self.most_working = 0

    def team(self):
        @idempotent
        def edit() -> str:
            """Change the work."""
            return "edited"

        async def flaky(text, ctx):
            if self.random.random() < 0.5:
                raise OSError("disk full")
            return "done"

        lead = saying("lead", self._model(self._supervise), tools=[edit])
        workers = [saying(id, self._model(lambda _: self._work(["done"]))) for id in "ab"]
        verdicts = [ACCEPT] * 5 + [OBJECT]
        critics = [saying(id, self._model(lambda _: self._work(verdicts))) for id in REVIEWERS]
        return team_of(lead, *workers, flaky, *critics, reviewers=REVIEWERS, limits=self.limits)

    def _model(self, reply):
        async def step(messages):
            self.model_calls += 1
            self.working += 1
            self.most_working = max(self.most_working, self.working)
            try:
                for _ in range(self.random.randrange(20)):
                    await asyncio.sleep(0)
            finally:
                self.working -= 1
            return ValueError("Outage.") if self.random.random() < 0.03 else reply(messages)

        return step

    def _work(self, answers):
        return self._note() if self.random.random() < 0.2 else self.random.choice(answers)

    def _note(self):
        return note(f"fact {self.random.random()}")

    def _supervise(self, messages):
        def batch(ids):
            ids = self.random.sample(ids, self.random.randint(1, 2))
            return delegate(**{id: f"task {self.random.randrange(4)}" for id in ids})

        if failure := re.search(r"(?:replaces=|The task )'(\w+)'", messages[-1].text):
            return call("waive", delegation_id=failure[1], reason="Optional.")
        if self.random.random() < 0.2:
            ids = [f"t{n}" for n in self.random.sample(range(30), 3)]
            owners = self.random.choices([*WORKERS, None], k=3)
            tasks = plan(
                task(ids[0], owners[0]), task(ids[1], owners[1]), task(ids[2], owners[2], ids[0])
            )
            return self.random.choice([tasks, [tasks, WAIT]])
        moves = {"Done.": 6, "review": 6, "work": 2, "any": 1, "note": 0.5, "edit": 0.5}
        [move] = self.random.choices(list(moves), list(moves.values()))
        staff = {"review": REVIEWERS, "work": WORKERS, "any": (*WORKERS, *REVIEWERS, "nobody")}
        if move in staff:
            return batch(staff[move])
        return {"note": self._note(), "edit": call("edit")}.get(move, move)


def require_fresh_reviews(records):
    """Judged from the order of the journal alone, with none of the formation's counting."""
    members, fresh, accepted, said = {}, set(), set(), {}
    for record in records:
        member = members.get(record.key)
        match record:
            case MemberStarted() if not member:
                members[record.key] = record.member
                fresh = fresh | {record.member} if record.member in REVIEWERS else set()
            case Replied():
                said[member] = record.text
                if any(call.name == "edit" for call in record.calls):
                    fresh = set()
            case Noted(event="evidence"):
                fresh &= {record.value["member"]}
            case MemberEnded() if member in REVIEWERS:
                accepted.discard(member)
                if record.status == "completed" and json.loads(said[member])["accepted"]:
                    accepted.add(member)
    assert fresh == accepted == set(REVIEWERS)


def require_one_assignment_each(records):
    holding, members = {}, {}
    for record in records:
        if isinstance(record, MemberStarted):
            members[record.key] = record.member
            assert holding.setdefault(record.member, record.key) == record.key
        elif isinstance(record, MemberEnded):
            holding.pop(members[record.key], None)


async def endure(seed):
    chaos, run, status = Chaos(seed), Run(), "crashed"
    for _ in range(12):
        crash = failing(chaos.random.randint(3, 40), after=chaos.random.random() < 0.5)
        with crash, suppress(StoreError):
            status = (await run.go(chaos.team(), TASK))["status"]
        if status in ("completed", "limit_reached"):
            break

    records, limits = await run.records(), chaos.limits
    usage = (await run.journal()).view.usage[""]
    started = {record.key for record in records if isinstance(record, MemberStarted)} - {"lead"}
    charged = [record for record in records if isinstance(record, Charged)]
    assert len({charge.step for charge in charged}) == len(charged)
    assert chaos.most_working <= limits.max_parallel
    marks = sum(isinstance(record, ModelStarted) for record in records)
    assert chaos.model_calls <= marks <= limits.max_model_calls
    assert len(started) <= usage.delegations <= limits.max_delegations
    assert usage.delegations <= usage.tool_calls <= limits.max_tool_calls
    require_one_assignment_each(records)
    if status == "completed":
        assert len(started) == usage.delegations
        require_fresh_reviews(records)
    return status


@pytest.mark.parametrize("first", [0, 20, 40])
async def test_no_limit_is_passed_and_no_stale_review_completes_a_random_run(first):
    endings = Counter()
    for seed in range(first, first + 20):
        print("seed", seed)
        endings[await endure(seed)] += 1
    assert endings["completed"] >= 3
    assert endings["limit_reached"] >= 1
