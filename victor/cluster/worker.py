"""A process that drives the runs of its teams, and takes over those of dead workers."""

import asyncio
import logging
import math
import os
import secrets
import socket
from collections.abc import Awaitable, Callable, Mapping
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from langgraph.runtime import RunControl

from victor.cluster import queues, routing, schema
from victor.cluster.heartbeat import BEAT, beating, find_dead
from victor.cluster.tokens import Sender
from victor.cluster.unit import MOST_DEATHS, Units
from victor.errors import RunBusyError
from victor.postgres.database import Database
from victor.postgres.lease import Lease, claim, deaths_so_far
from victor.postgres.saver import FencedSaver
from victor.postgres.schema import prepare
from victor.runtime.bridge import in_thread
from victor.teams.unified_coordinator import UnifiedTeamCoordinator

_log = logging.getLogger(__name__)
_TIDY_INTERVAL = 600.0
_WIND_UP = 3.0
_WAKE = """SELECT victor_enqueue(thread, id) FROM (
        SELECT thread, id FROM victor_runs
        WHERE due <= now() AND queue IS NOT NULL AND workflow IS NULL FOR NO KEY UPDATE SKIP LOCKED
    ) AS due"""


class Worker:
    """DBOS is one to a process, and so is this."""

    def __init__(
        self, database: Database, teams: Mapping[str, UnifiedTeamCoordinator], concurrency: int
    ) -> None:
        self.id = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(3)}"
        self._database = database
        self._concurrency = concurrency
        self._units = Units(database, teams, Path.cwd(), Sender(database), RunControl())
        self._versions = {name: routing.version_of(name, team) for name, team in teams.items()}
        # DBOS bounds each queue alone, by a number that the last worker to start has set.
        self._slots = asyncio.Semaphore(concurrency)
        self._suspects = asyncio.Lock()
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._tasks: dict[asyncio.Task[Any], Lease | None] = {}

    async def serve(self, grace: float) -> None:
        """Work until cancelled. Then hand the runs on, giving their steps `grace` seconds."""
        address, names = self._database.address, list(self._units.teams)
        for team in self._units.teams.values():
            await team.prepare()
        await FencedSaver.check()
        await prepare(address, upgrade=True)
        await schema.prepare(address, upgrade=True)
        await routing.register(self._database, self._units.teams)
        self._database.patience = math.inf
        with beating(address, self.id, self._versions):
            sending = asyncio.create_task(self._units.sender.send_forever())
            try:
                await queues.launch(address, self.id, self._versions, self._concurrency, self._take)
                _log.info("Worker %s serves %s from %s.", self.id, ", ".join(names), address.name)
                await asyncio.gather(
                    self._every(BEAT, self._take_over),
                    self._every(BEAT, self._look_for_work),
                    self._every(_TIDY_INTERVAL, self._tidy),
                )
            finally:
                await self._drain(grace)
                sending.cancel()

    async def _take(self, workflow: str, thread: str, run: str) -> None:
        task = asyncio.current_task()
        assert task
        self._tasks[task] = None
        try:
            # A worker that was taken for dead may dequeue a unit that it is still working on.
            async with self._turns.setdefault(workflow, asyncio.Lock()):
                # A killer takes its neighbours down too. Last attempts go singly, to tell which.
                is_last = await deaths_so_far(self._database, thread, run) == MOST_DEATHS - 1
                async with self._suspects if is_last else nullcontext(), self._slots:
                    if lease := await claim(self._database, thread, run, self.id, workflow):
                        self._tasks[task] = lease
                        await self._perform(lease)
        finally:
            del self._tasks[task]

    async def _perform(self, lease: Lease) -> None:
        _log.info("Run %s of %s is here, in epoch %d.", lease.run, lease.team, lease.epoch)
        try:
            await self._units.perform(lease)
        except RunBusyError as error:
            _log.warning("%s", error)
        except asyncio.CancelledError:
            # DBOS keeps a cancelled unit for recovery, which one that was handed on does not need.
            if not lease.is_released:
                raise

    async def _take_over(self) -> None:
        if (dead := await find_dead(self._database, self.id)) and (n := await queues.recover(dead)):
            _log.warning("No heartbeat from %s. Runs queued again: %d.", ", ".join(dead), n)

    async def _look_for_work(self) -> None:
        await self._database.run((_WAKE, ()))
        await routing.pick_up(self._database, self._versions)

    async def _tidy(self) -> None:
        await queues.forget_old_units(self._database)
        gone = "DELETE FROM victor_workers WHERE expires < now() - interval '1 hour'"
        await self._database.run((gone, ()))

    async def _every(self, seconds: float, chore: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                await chore()
            except Exception as error:
                _log.warning("A chore failed: %s", self._database.address.reason(error))
            await asyncio.sleep(seconds)

    async def _drain(self, grace: float) -> None:
        """A further cancellation ends the grace."""
        _log.info("Draining. Runs to hand on: %d.", len(self._tasks))
        closed = asyncio.ensure_future(in_thread(queues.shut_down, grace + _WIND_UP))
        self._units.control.request_drain("its worker is shutting down, so another goes on.")
        for lease in filter(None, self._tasks.values()):
            lease.hands_on = True
        with suppress(asyncio.CancelledError):
            await asyncio.wait([closed], timeout=grace)
        for task in self._tasks:
            task.cancel()
        # A unit that cannot be released in this time stays with DBOS, as after a crash.
        await asyncio.wait([closed], timeout=_WIND_UP)
