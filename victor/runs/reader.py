"""Looks at runs, whichever process drives them. Nothing here writes, or runs stored code."""

from __future__ import annotations

import asyncio
import builtins
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, Unpack

from victor.errors import ConfigurationError
from victor.journal.inbox import Inbox
from victor.journal.journal import Journal
from victor.journal.labels import checked_labels
from victor.journal.pages import Pages
from victor.journal.steering import Message
from victor.runs.forks import Step, steps_of
from victor.runs.job import Job, RunRef, read_job
from victor.runs.store import Conditions, RequestIndex, RunStore
from victor.storage.cursors import Cursor
from victor.storage.runs import RunSummary, Waiting
from victor.streaming.actions import RenderAction
from victor.streaming.projector import EventProjector

if TYPE_CHECKING:
    from langgraph.checkpoint.base import BaseCheckpointSaver

    from victor.workspaces import Changes

_POLL = 0.15


class RunReader:
    def __init__(self, store: RunStore) -> None:
        self.store = store

    @property
    def saver(self) -> BaseCheckpointSaver[Any]:
        """An async checkpointer on the store, for a graph of your own."""
        return self.store.saver

    @property
    def name(self) -> str:
        """The store, in words that are safe to print."""
        return self.store.name

    def pages(self, thread: str) -> Pages:
        return self.store.pages(thread)

    async def list(self, **conditions: Unpack[Conditions]) -> Sequence[RunSummary]:
        """List the runs that meet every condition given, the last updated first.

        Args:
            **conditions: `thread`; `prefix`, how the id begins; `unfinished`; `waiting`, for runs
                with an open request; `due`, for waiting runs that can go on; `labels`, each of
                which a run must have; `limit`, the most to list; and `after`, the `cursor` of the
                last run of the page before.

        Raises:
            ConfigurationError: The labels, the limit or the cursor are invalid.
        """
        _check_page(conditions.get("labels"), conditions.get("limit"))
        return await self.store.list(**conditions)

    async def find(self, prefix: str = "") -> RunSummary:
        """Find one run.

        Args:
            prefix: How its id begins. By default, the latest run is found.

        Raises:
            ConfigurationError: No run matches, or several do.
        """
        match await self.list(prefix=prefix.lower(), limit=2 if prefix else 1):
            case [run]:
                return run
            case [one, other]:
                raise ConfigurationError(
                    f"Several runs begin with {prefix!r}, such as {one.id} and {other.id}. "
                    "Give more of the id."
                )
        raise ConfigurationError(
            f"No run in {self.name} begins with {prefix!r}. `victor runs` lists them."
            if prefix
            else f"There are no runs in {self.name}. Start one with `victor run`."
        )

    async def get(self, run: RunRef) -> RunSummary:
        """Return how `run` stands now.

        Raises:
            ConfigurationError: It is not in this store.
        """
        if found := await self.list(thread=run.thread, prefix=run.id, limit=1):
            return found[0]
        raise ConfigurationError(f"Run {run.id} is not in {self.name}.")

    async def journal(self, run: RunRef) -> Journal:
        journal = Journal(self.pages(run.thread), run.id)
        await journal.refresh()
        return journal

    async def stored_job(self, run: RunRef) -> Job | None:
        """Return the job of `run` as it is stored, or None for a run in a graph of your own."""
        return await read_job(self.pages(run.thread), run.id)

    async def history(self, run: RunRef) -> builtins.list[RenderAction]:
        """Return every recorded event of `run`. Tokens are not recorded, but whole replies are."""
        commits = await Journal(self.pages(run.thread), run.id).stored_commits()
        projector = EventProjector(run.id)
        return [action for commit in commits for action in projector.project(commit)]

    async def pending(self, run: RunRef) -> builtins.list[RenderAction]:
        """The events of the messages that no driver has taken in, and so are not in `history`."""
        if not (posted := await self._inbox(run).posted()):
            return []
        projector = EventProjector(run.id)
        for commit in (await self.journal(run)).commits:
            [*projector.project(commit)]
        return [*projector.pending(posted)]

    async def messages(self, run: RunRef) -> builtins.list[Message]:
        """All that was sent to `run`, oldest first, and what became of each."""
        if not (posted := await self._inbox(run).posted()):
            return []
        view = (await self.journal(run)).view
        return view.steering.messages(posted, is_over=view.is_over)

    async def follow(
        self, run: RunRef, *, forever: bool = False, after: int | None = None
    ) -> AsyncGenerator[RenderAction]:
        """Iterate over the history of `run`, then over each new event until nobody drives it.

        A second `team_start` replaces all that came before it. A message is told as soon as it is
        stored, as in `pending`, and again when it is taken in.

        Args:
            forever: Go on while the run is not live, to see it resumed.
            after: The highest `seq` that the caller has seen, or 0 for none. Each later event then
                comes once, and a message only when it is taken in.

        Raises:
            ConfigurationError: `after` is not a `seq`.
        """
        if after is not None and not (isinstance(after, int) and after >= 0):
            raise ConfigurationError(f"after is an event's seq, or 0, not {after!r}.")
        seen, last = after or 0, 0
        async with aclosing(self._events(run, forever=forever)) as actions:
            async for action in actions:
                if action.seq:
                    seen, last = seen if action.seq > last else 0, action.seq
                    if action.seq > seen:
                        yield action
                elif after is None or not action.kind.startswith("message_"):
                    yield action

    async def _events(self, run: RunRef, *, forever: bool) -> AsyncGenerator[RenderAction]:
        journal, projector = Journal(self.pages(run.thread), run.id), EventProjector(run.id)
        inbox, told = self._inbox(run), 0
        while True:
            # Asked before the read, so that the last read comes after the last commit.
            is_last = not forever and not (await self.get(run)).is_live
            for commit in await journal.refresh():
                projector = EventProjector(run.id) if commit.seq == 1 else projector
                for action in projector.project(commit):
                    yield action
            told += len(posted := await inbox.posted(told))
            for action in projector.pending(posted):
                yield action
            if is_last:
                return
            await asyncio.sleep(_POLL)

    async def steps(self, run: RunRef) -> builtins.list[Step]:
        """Return the numbered replies, calls and function members' results of `run`."""
        return steps_of(await self.journal(run))

    async def requests(
        self,
        run: RunRef | None = None,
        *,
        labels: Mapping[str, str] | None = None,
        after: str | None = None,
        limit: int | None = None,
    ) -> builtins.list[Waiting]:
        """List what waits for a person: the newest run first, and its oldest request first.

        Args:
            run: Only in this run. By default, in all that have not been cancelled.
            labels: Only in runs that have each of these.
            after: The `cursor` of the last request of the page before.
            limit: The most to list.

        Raises:
            ConfigurationError: There is no such run, or another argument is invalid.
        """
        _check_page(labels, limit)
        labels, only, cursor = labels or {}, await self.get(run) if run else None, Cursor.of(after)
        if isinstance(self.store, RequestIndex):
            return await self.store.requests(only, labels, after, limit)
        if only:
            runs = [only] if labels.items() <= only.labels.items() else []
        else:
            runs = [*await self.list(waiting=True, labels=labels)]
            runs = [each for each in runs if each.state != "cancelled"]
        found: builtins.list[Waiting] = []
        for each in sorted(runs, key=lambda each: (each.created, each.id), reverse=True):
            if limit and len(found) >= limit:
                break
            if not cursor or (each.created, each.id) < cursor[:2]:
                found += await self._requests(each)
            elif (each.created, each.id) == cursor[:2]:
                found += await self._requests(each, cursor.position)
        return found[:limit]

    async def _requests(self, run: RunSummary, after: int = 0) -> builtins.list[Waiting]:
        view = (await self.journal(run)).view
        posted, _ = await self._inbox(run).collect(view.requests)
        unanswered = view.requests.keys() - {decision.step for decision in posted}
        return [
            Waiting.at(position, run, view.requests[id])
            for position, id in enumerate(view.asked, 1)
            if id in unanswered and position > after
        ]

    async def grants(self, run: RunRef) -> set[tuple[str, str]]:
        """Return the standing approvals of `run`, as pairs of member and tool."""
        return await self._inbox(run).grants()

    async def changes(self, run: RunRef) -> Changes | None:
        """What the run did to its isolated workspaces, if it has any on this machine."""
        from victor.workspaces import read_changes

        return await asyncio.to_thread(read_changes, await self.journal(run))

    def _inbox(self, run: RunRef) -> Inbox:
        return Inbox(self.pages(run.thread), run.id)


def _check_page(labels: object, limit: int | None) -> None:
    checked_labels(labels)
    if limit is not None and not (isinstance(limit, int) and 0 < limit < 2**63):
        raise ConfigurationError(f"limit is a whole number from 1, not {limit!r}.")
