"""Runs lives in processes that die by SIGKILL, and then does so with Victor's guards removed."""

import asyncio
import gc
import itertools
import logging
import multiprocessing
import os
import random
import shutil
import signal
import tempfile
import threading
import time
import traceback
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

from scripts.faults.lives import audit, provider
from scripts.faults.lives.plan import APIS, STORES, Life, Plan
from scripts.faults.lives.sabotage import SABOTAGES, Sabotage
from scripts.faults.lives.service import serve
from scripts.faults.lives.team import coding_agent
from tests.contract.harness import counting_writes
from tests.support.loopback import Loopback
from tests.support.postgres import Postgres

_FORK = multiprocessing.get_context("fork")
_MOMENTS_PER_KILL = 50
"""A moment is a write to the store or to the log. A life has about 150."""
_LONGEST_DELAY = 0.01
_MOST_KILLS = 8
_SABOTAGED_LIVES = 40
_PATIENCE = 120.0
_BRIEF_WAITS = {
    "victor.runtime.retries._FIRST_DELAY": 0.002,
    "victor.calls.throttle._FIRST_COOL_DOWN": 0.002,
    "victor.runtime.run._POLL_WAITING": 0.02,
    "victor.runtime.run._POLL_WORKING": 0.02,
    "victor.runtime.mail._POLL": 0.02,
}


def main(lives: int, seed: int, *, jobs: int, postgres: bool) -> bool:
    """Whether Victor kept every promise, and the audit caught every sabotage."""
    with _stage(postgres) as stage:
        counts: Counter[str] = Counter()
        with ProcessPoolExecutor(jobs, _FORK, _enter, (stage,)) as pool:
            for each in pool.map(_torment, range(seed, seed + lives)):
                counts.update(each)
        for row in [*(row for row in counts if row not in audit.VIOLATIONS), *audit.VIOLATIONS]:
            print(f"{row:36}{counts[row]:8}")
        is_sound = not any(counts[row] for row in audit.VIOLATIONS)
        return is_sound and all([*map(stage.catches, SABOTAGES)])


def _enter(stage: "_Stage") -> None:
    """A fork inherits the stage, which could not be pickled."""
    global _current
    _current = stage


def _torment(seed: int) -> Counter[str]:
    return _current.torment(seed)


@dataclass
class _Stage:
    root: Path
    server: Loopback
    postgres: Postgres | None

    def torment(self, seed: int, keep: bool = True) -> Counter[str]:
        """Audit one life. With `keep`, a bad one's files stay."""
        life, chance = self._new(seed), random.Random(seed)
        with self._place(life) as place:
            for kills in itertools.count():
                moments = chance.expovariate(1 / _MOMENTS_PER_KILL) if kills < _MOST_KILLS else -1
                if not self._is_killed(life, place, int(moments), chance.random()):
                    break
                life.record("kill", kills)
        found, counts = audit.violations(life), audit.met(life)
        counts.update(violation for violation, _ in found)
        if found and keep:
            lines = [f"  {kind}: {what}" for kind, what in found]
            print(f"Life {seed}: see {life.folder}", *lines, sep="\n", flush=True)
        else:
            shutil.rmtree(life.folder)
        return counts

    def catches(self, sabotage: Sabotage) -> bool:
        """Children inherit the patch, so the audit must then report what it breaks."""
        seeds = (seed for seed in itertools.count() if sabotage.suits(Plan.of(seed)))
        with sabotage.patch:
            lives = (self.torment(s, False) for s in itertools.islice(seeds, _SABOTAGED_LIVES))
            is_caught = any(counts[sabotage.violation] for counts in lives)
        outcome = "caught" if is_caught else "NOT CAUGHT"
        print(f"Sabotaged so that {sabotage.harm}: {outcome}", flush=True)
        return is_caught

    def warm_up(self) -> None:
        """Live here with each client and store, so that no fork pays for a first use."""
        import victor.acp.work  # noqa: F401

        lacking = {*APIS, *STORES, "model", "graph"}
        for seed in itertools.count():
            plan = Plan.of(seed)
            uses = {plan.store, *plan.workers.values(), *(plan.apis[id][0] for id in plan.workers)}
            if "acp" not in uses and len(uses & lacking) >= (2 if len(lacking) > 2 else 1):
                life = self._new(seed)
                with self._place(life) as place:
                    self._live(life, place, seed)
                shutil.rmtree(life.folder)
                if not (lacking := lacking - uses):
                    break
        gc.freeze()  # A child's collections would otherwise copy every page of the heap.

    def _new(self, seed: int) -> Life:
        return Life(Path(tempfile.mkdtemp(prefix=f"{seed}-", dir=self.root)))

    @contextmanager
    def _place(self, life: Life) -> Iterator[Any]:
        if self.postgres:
            with self.postgres.database() as url:
                yield url
        else:
            yield life.folder / "store.db"

    def _is_killed(self, life: Life, place: Any, moments: int, seed: float) -> bool:
        arguments = life, place, moments, seed
        child = _FORK.Process(target=self._doomed, args=arguments)
        child.start()
        child.join(_PATIENCE)
        is_killed = child.exitcode == -signal.SIGKILL
        child.kill()
        child.join()
        # A person looks at the world only after the agents of a dead process have been ended.
        agents = [coding_agent(life, id, 1) for id, k in life.plan.workers.items() if k == "acp"]
        while any(agent.is_running for agent in agents):
            time.sleep(0.005)
        return is_killed

    def _doomed(self, life: Life, place: Any, moments: int, seed: float) -> None:
        """Die at that moment, or up to a few milliseconds later, which may be anywhere."""
        passed, record, chance = itertools.count(), life.record, random.Random(seed)
        kill = os.getpid(), signal.SIGKILL

        def moment() -> None:
            if next(passed) == moments:
                if chance.random() < 0.3:
                    os.kill(*kill)
                threading.Timer(chance.uniform(0, _LONGEST_DELAY), os.kill, kill).start()

        async def on_write(write: Callable[[], Awaitable[Any]]) -> Any:
            written = await write()
            moment()
            return written

        def recording(*entry: Any) -> None:
            record(*entry)
            moment()

        with counting_writes(on_write), patch.object(life, "record", recording):
            self._live(life, place, seed)
        os._exit(0)

    def _live(self, life: Life, place: Any, seed: float) -> None:
        try:
            asyncio.run(serve(life, self.server, place, random.Random(seed)))
        except Exception:
            Life.record(life, "error", traceback.format_exc(-4))


@contextmanager
def _stage(postgres: bool) -> Iterator[_Stage]:
    root = Path(tempfile.mkdtemp(prefix="victor-lives-"))
    logging.getLogger("victor").setLevel(logging.ERROR)  # Each refused answer is a warning.
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, NO_PROXY="127.0.0.1", no_proxy="127.0.0.1"))
        for name, seconds in _BRIEF_WAITS.items():
            stack.enter_context(patch(name, seconds))
        server = stack.enter_context(provider.serving(root))
        stage = _Stage(root, server, stack.enter_context(Postgres()) if postgres else None)
        stage.warm_up()
        yield stage
    if not any(root.iterdir()):
        root.rmdir()
