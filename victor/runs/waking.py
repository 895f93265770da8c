"""Resumes the runs of a user's own graph that are due, signalled or answered."""

from __future__ import annotations

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from langgraph.checkpoint.base import BaseCheckpointSaver

from victor.errors import ConfigurationError, RunBusyError
from victor.journal.pages import numbered, page_name
from victor.journal.plain import decode, encode
from victor.journal.records import Data
from victor.runs.service import Runs
from victor.runtime.bridge import block_on, call_user, in_thread
from victor.storage.runs import RunSummary
from victor.teams.unified_coordinator import UnifiedTeamCoordinator

if TYPE_CHECKING:
    from langgraph.pregel import Pregel

LEASE = 30.0
"""The seconds for which a caller that was killed keeps others from a thread."""

_LEASES = page_name("wake", "leases")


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
    graph: Pregel[Any, Any, Any, Any],
    *,
    context: Callable[[RunSummary], Any] | None = None,
    config: Callable[[RunSummary], Any] | None = None,
    labels: Mapping[str, str] | None = None,
    concurrency: int = 8,
) -> list[Resumed]:
    """Invoke `graph` on each thread with a run that is due, signalled or answered.

    It returns once each has ended or waits again. Any number of processes may call it at once.

    Args:
        graph: The outermost compiled graph, with its checkpointer.
        context: Gives a run's runtime context. It may be async.
        config: Gives a run's config, to which its `thread_id` is added. It may be async.
        labels: Resume only the runs that carry all of these.
        concurrency: How many threads go on at once.

    Returns:
        One entry for each thread that was resumed. An error is returned there, and not raised.

    Raises:
        ConfigurationError: The graph has no checkpointer.
        StoreError: The runs could not be listed.
    """
    runs = _runs_of(graph)
    calls = partial(in_thread, graph.get_state), partial(in_thread, graph.invoke)
    return block_on(_Sweep(graph, runs, *calls, context, config).run(labels, concurrency))


async def aresume_due(
    graph: Pregel[Any, Any, Any, Any],
    *,
    context: Callable[[RunSummary], Any] | None = None,
    config: Callable[[RunSummary], Any] | None = None,
    labels: Mapping[str, str] | None = None,
    concurrency: int = 8,
) -> list[Resumed]:
    """The async form of `resume_due`, with the same arguments and errors."""
    sweep = _Sweep(graph, _runs_of(graph), graph.aget_state, graph.ainvoke, context, config)
    return await sweep.run(labels, concurrency)


def _runs_of(graph: Pregel[Any, Any, Any, Any]) -> Runs:
    if not isinstance(saver := getattr(graph, "checkpointer", None), BaseCheckpointSaver):
        raise ConfigurationError(
            "Runs wait in a checkpointer. Give the outermost graph, compiled with its checkpointer."
        )
    return Runs.on(saver)


@dataclass(frozen=True)
class _Sweep:
    graph: Pregel[Any, Any, Any, Any]
    runs: Runs
    get_state: Callable[..., Awaitable[Any]]
    invoke: Callable[..., Awaitable[Any]]
    context: Callable[[RunSummary], Any] | None
    config: Callable[[RunSummary], Any] | None

    async def run(self, labels: Mapping[str, str] | None, concurrency: int) -> list[Resumed]:
        if concurrency < 1:
            raise ConfigurationError(f"concurrency must be 1 or more, not {concurrency!r}.")
        due = await self.runs.list(due=True, labels=labels or {})
        # One call of the graph goes on with all the runs of its thread.
        queue = iter({run.thread: run for run in reversed(due)}.values())
        resumed: list[Resumed] = []

        async def work() -> None:
            for run in queue:
                try:
                    resumed.extend(await self._resume(run))
                except RunBusyError:
                    continue
                except Exception as error:
                    resumed.append(Resumed(run, error=error))

        await asyncio.gather(*(work() for _ in range(min(concurrency, len(due)))))
        return resumed

    async def _resume(self, run: RunSummary) -> list[Resumed]:
        thread = {"thread_id": run.thread}
        if await self.runs.stored_job(run) or not await self._stands_at(run):
            return []
        config = await call_user(self.config, run) if self.config else {}
        config = {**config, "configurable": {**config.get("configurable", {}), **thread}}
        context = await call_user(self.context, run) if self.context else None
        async with _leased(self.runs, run):
            # Once a run has gone on, a further call would repeat or hurry the nodes after it.
            if not await self.runs.list(thread=run.thread, prefix=run.id, due=True):
                return []
            return [Resumed(run, await self.invoke(None, config, context=context))]

    async def _stands_at(self, run: RunSummary) -> bool:
        """Whether the thread has stopped at a node of this graph that may hold the run's team."""
        state = await self.get_state({"configurable": {"thread_id": run.thread}})
        nodes = [self.graph.nodes[task.name].bound for task in state.tasks]
        return any(not isinstance(n, UnifiedTeamCoordinator) or n.name == run.team for n in nodes)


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
