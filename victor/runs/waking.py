"""Resumes the runs of a user's own graph that are due, signalled or answered."""

from __future__ import annotations

import asyncio
import logging
import secrets
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.pregel import Pregel
from langgraph.types import StateSnapshot

from victor.errors import ConfigurationError, RunBusyError
from victor.journal.pages import numbered, page_name
from victor.journal.plain import decode, encode
from victor.journal.records import Data, Placement, RunEntered, RunStarted
from victor.runs.service import Runs
from victor.runtime.bridge import block_on, call_user, in_thread
from victor.storage.runs import RunSummary
from victor.teams.unified_coordinator import UnifiedTeamCoordinator
from victor.text import describe

Graph: TypeAlias = "Pregel[Any, Any, Any, Any] | UnifiedTeamCoordinator"
_Call: TypeAlias = Callable[..., Awaitable[Any]]

LEASE = 30.0
"""The seconds for which a caller that was killed keeps others from a thread."""

_LEASES = page_name("wake", "leases")
_LONGEST_REST = 300.0

_failures: WeakKeyDictionary[object, dict[tuple[str, str], tuple[float, float]]]
_failures = WeakKeyDictionary()
"""By graph, then by thread and run: when it first and last failed, of its failures in a row."""
_log = logging.getLogger("victor")


@dataclass(frozen=True)
class Resumed:
    """What came of resuming one thread.

    Attributes:
        run: The run as it stood before.
        output: What the graph returned, unless it raised an error.
        error: What it raised, if anything.
    """

    run: RunSummary
    output: Any = None
    error: Exception | None = None


def resume_due(
    graph: Graph,
    *,
    context: Callable[[RunSummary], Any] | None = None,
    config: Callable[[RunSummary], Any] | None = None,
    labels: Mapping[str, str] | None = None,
    concurrency: int = 8,
) -> list[Resumed]:
    """Invoke `graph` on each thread with a run that is due, signalled or answered.

    It returns once each has ended or waits again. Any number of processes may call it at once.

    Args:
        graph: The outermost compiled graph, or a team that runs alone, with its checkpointer.
        context: Gives a run's runtime context. It may be async.
        config: Gives a run's config, to which its `thread_id` is added. It may be async.
        labels: Resume only the runs that carry all of these.
        concurrency: How many threads go on at once.

    Returns:
        One entry for each thread that was resumed. An error is logged and returned, not raised.

    Raises:
        ConfigurationError: The graph has no checkpointer.
        StoreError: The runs could not be listed.
    """
    return block_on(_Sweep(graph, context, config, labels, is_blocking=True).run(concurrency))


async def aresume_due(
    graph: Graph,
    *,
    context: Callable[[RunSummary], Any] | None = None,
    config: Callable[[RunSummary], Any] | None = None,
    labels: Mapping[str, str] | None = None,
    concurrency: int = 8,
) -> list[Resumed]:
    """The async form of `resume_due`, with the same arguments and errors."""
    return await _Sweep(graph, context, config, labels, is_blocking=False).run(concurrency)


class _Sweep:
    def __init__(
        self,
        graph: Graph,
        context: Callable[[RunSummary], Any] | None,
        config: Callable[[RunSummary], Any] | None,
        labels: Mapping[str, str] | None,
        *,
        is_blocking: bool,
    ) -> None:
        if not isinstance(saver := getattr(graph, "checkpointer", None), BaseCheckpointSaver):
            raise ConfigurationError(
                "Runs wait in a checkpointer. Give the outermost graph, compiled with its "
                "checkpointer."
            )
        self._failures = _failures.setdefault(graph, {})
        self._graph = app = (
            graph.graph(saver) if isinstance(graph, UnifiedTeamCoordinator) else graph
        )
        self._runs = Runs.on(saver)
        self._context, self._config, self._labels = context, config, labels or {}
        self._get_state: _Call = (
            partial(in_thread, app.get_state) if is_blocking else app.aget_state
        )
        self._invoke: _Call = partial(in_thread, app.invoke) if is_blocking else app.ainvoke

    async def run(self, concurrency: int) -> list[Resumed]:
        if concurrency < 1:
            raise ConfigurationError(f"concurrency must be 1 or more, not {concurrency!r}.")
        due = await self._runs.list(due=True, labels=self._labels)
        # One call of the graph goes on with all the runs of its thread.
        threads: defaultdict[str, list[RunSummary]] = defaultdict(list)
        for run in reversed(due):
            threads[run.thread].append(run)
        queue, resumed = iter(threads.values()), list[Resumed]()

        async def work() -> None:
            for runs in queue:
                for run in reversed(runs):
                    if outcome := await self._try(run):
                        resumed.append(outcome)
                        break

        await asyncio.gather(*(work() for _ in range(min(concurrency, len(threads)))))
        return resumed

    async def _try(self, run: RunSummary) -> Resumed | None:
        """A run that keeps failing rests for half as long as it has, since each try is stored."""
        key, now = (run.thread, run.id), time.time()
        first, last = self._failures.get(key, (now, now))
        if now < last + min((last - first) / 2, _LONGEST_REST):
            return None
        try:
            resumed = await self._resume(run)
        except RunBusyError:
            return None
        except Exception as error:
            self._failures[key] = first, now
            _log.warning("Resuming thread %r failed: %s", run.thread, describe(error))
            return Resumed(run, error=error)
        self._failures.pop(key, None)
        return resumed

    async def _resume(self, run: RunSummary) -> Resumed | None:
        if await self._runs.stored_job(run) or not await self._is_ours(run):
            return None
        config = await call_user(self._config, run) if self._config else {}
        own = {"thread_id": run.thread, "victor_swept": True}
        config = {**config, "configurable": {**config.get("configurable", {}), **own}}
        context = await call_user(self._context, run) if self._context else None
        async with _leased(self._runs, run):
            # Once a run has gone on, a further call would repeat or hurry the nodes after it.
            if not await self._runs.list(thread=run.thread, prefix=run.id, due=True):
                return None
            return Resumed(run, await self._invoke(None, config, context=context))

    async def _is_ours(self, run: RunSummary) -> bool:
        """Whether a call of this graph would enter the run. Raises where that is in doubt."""
        state = await self._get_state({"configurable": {"thread_id": run.thread}}, subgraphs=True)
        if not state.tasks:
            return False
        records = reversed((await self._runs.journal(run)).records)
        entry = next(r for r in records if isinstance(r, RunStarted | RunEntered))
        placement = entry.placement or Placement()
        if not _stands_at(self._graph, state, placement.path, run.team):
            return False
        if not self._labels and (
            gone := [n for n in placement.nodes if n not in self._graph.nodes]
        ):
            raise ConfigurationError(
                f"Run {run.id} waits in a graph with the nodes {gone}, which this one lacks. If "
                f"this graph has replaced that one, invoke it with None on thread {run.thread!r}. "
                "If both are in use, give each one's runs a label, and pass that as `labels=`."
            )
        return True


def _stands_at(
    graph: Pregel[Any, Any, Any, Any], state: StateSnapshot, path: Sequence[str], team: str
) -> bool:
    """Whether the thread is to go on along `path`. Format 1 stored none, so any may be the one."""
    for task in state.tasks:
        if path and task.name != path[0]:
            continue
        node = graph.nodes[task.name].bound
        if isinstance(node, Pregel) and isinstance(task.state, StateSnapshot):
            if _stands_at(node, task.state, path[1:], team):
                return True
        elif not isinstance(node, UnifiedTeamCoordinator) or node.name == team:
            return True
    return False


class _Lease(Data, frozen=True):
    number: int
    until: float
    token: str = ""
    run: str = ""
    epoch: int = 0
    """The one in which its holder enters `run`."""


@asynccontextmanager
async def _leased(runs: Runs, run: RunSummary) -> AsyncIterator[None]:
    """Raises `RunBusyError` if another caller has the thread."""
    pages = runs.pages(run.thread)
    last = decode(data, _Lease) if (data := await pages.last(_LEASES)) else _Lease(0, 0)
    number, now = last.number + 1, time.time()
    epoch = len(await pages.read(page_name("epoch", run.id)))
    is_held = last.until > now
    # A holder that has crashed in the run, or been followed into it, need not be waited for.
    if is_held and last.run == run.id and epoch >= last.epoch:
        is_held = epoch == last.epoch and (await runs.get(run)).state != "crashed"
    mine = encode(_Lease(number, now + LEASE, secrets.token_hex(8), run.id, epoch + 1))
    if is_held or await pages.claim(_LEASES, numbered(number), mine) != mine:
        raise RunBusyError(f"Another caller is resuming thread {pages.thread!r}.")
    try:
        yield
    finally:
        await pages.put(_LEASES, numbered(number + 1), encode(_Lease(number + 1, 0)))
