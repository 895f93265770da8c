"""Runs teams in child processes, and kills those at random moments.

Children are forked from a process that has imported everything and has no thread and no open
store, so a restart takes milliseconds.
"""

import asyncio
import multiprocessing
import os
import random
import shutil
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tests.contract.stores import Store, open_store
from tests.faults.audit import VIOLATIONS, Log, audit
from tests.faults.driving import live
from tests.faults.world import SlowWorld

_KILLS_PER_LENGTH = 8
_MOST_KILLS = 20
_SPARED_START = 0.7
"""The share of lives whose delay counts from their first new work, which follows their replay."""
_PATIENCE = 120.0


@dataclass
class Subject:
    """Something to kill: `build(world)` makes it, and `live` takes its run to the end."""

    name: str
    build: Callable[[SlowWorld], Any]
    live: Callable[[Any, SlowWorld, Store], Awaitable[Any]] = live

    def torment(self, store: str, kills: int, chance: random.Random, keep: bool) -> Counter[str]:
        """Audit one run that is killed up to `kills` times. With `keep`, a bad one's files stay."""
        unbroken, seconds = self._unbroken
        run, counts = _Run(self, store), Counter(runs=1)
        while counts["kills"] < min(kills, _MOST_KILLS):
            # An exponential delay has no memory, so no moment of a life is safer than another.
            delay, before = chance.expovariate(_KILLS_PER_LENGTH / seconds), len(run.world.log)
            if not run.is_killed(delay, chance.random(), chance.random() < _SPARED_START):
                break
            counts.update({"kills": 1, "kills after new work": len(run.world.log) > before})
        else:
            run.is_killed(_PATIENCE, chance.random())
        counts.update(audit(run.world.log, unbroken, run.store))
        if keep and (violations := [name for name in VIOLATIONS if counts[name]]):
            print(f"{self.name} on {store}: {', '.join(violations)}. See {run.world.folder}")
        else:
            shutil.rmtree(run.world.folder)
        return counts

    @cached_property
    def _unbroken(self) -> tuple[Log, float]:
        run = _Run(self, "aiosqlite")
        started = time.monotonic()
        run.is_killed(_PATIENCE, 0)
        seconds, log = time.monotonic() - started, run.world.log
        shutil.rmtree(run.world.folder)
        if not log or log[-1][0] != "result":
            raise RuntimeError(f"{self.name} does not finish even when it is left alone.")
        return log, seconds


class _Run:
    def __init__(self, subject: Subject, kind: str) -> None:
        self.world = SlowWorld(Path(tempfile.mkdtemp(prefix="victor-chaos-")))
        self.store = self.world.folder / "store.db"
        self._kind = kind
        self._live = subject.live
        self._built = subject.build(self.world)

    def is_killed(self, delay: float, seed: float, spares_start: bool = False) -> bool:
        """Start a life, and SIGKILL it and its own children unless it ends within `delay`."""
        size, latest = self.world.path.stat().st_size, time.monotonic() + _PATIENCE
        child = multiprocessing.get_context("fork").Process(target=self._main, args=[seed])
        child.start()
        assert child.pid
        with suppress(ProcessLookupError):
            os.setpgid(child.pid, child.pid)
        try:
            while spares_start and child.is_alive() and time.monotonic() < latest:
                child.join(0.002)
                spares_start = self.world.path.stat().st_size == size
            child.join(delay)
        finally:
            if child.is_alive():
                os.killpg(child.pid, signal.SIGKILL)
            child.join()
        return child.exitcode == -signal.SIGKILL

    def _main(self, seed: float) -> None:
        async def main() -> None:
            async with open_store(self._kind, self.store) as store:
                self.world.record("result", await self._live(self._built, self.world, store))

        random.seed(seed)
        asyncio.run(main())
