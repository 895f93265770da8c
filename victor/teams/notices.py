"""Tells a team's `on_request` of each request that has been stored."""

import asyncio
import contextvars
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TypeAlias

from victor.errors import StoreError
from victor.journal.decisions import ActionRequest, action_request
from victor.journal.journal import Journal
from victor.journal.records import Commit, Noted, Requested
from victor.journal.steering import lineage
from victor.runtime.bridge import call_user
from victor.text import describe

PATIENCE = 30.0
"""The seconds that one call of `on_request` may take."""

_log = logging.getLogger("victor")


class RequestNotice(ActionRequest):
    """What `on_request` is given: an `ActionRequest` with further keys.

    Attributes:
        run: The run's id.
        thread: The run's thread.
        team: The team's name.
        allowed: The types of decision that the request takes.
        is_open: False if the request was settled meanwhile.
    """

    run: str
    thread: str
    team: str
    allowed: list[str]
    is_open: bool


OnRequest: TypeAlias = Callable[[RequestNotice], object]


class Notifier:
    """A call is recorded once it has ended, so the next entrant makes those that a crash cut short.

    `hooks` are by the path of their team, and each hears of all the members below that.
    """

    def __init__(self, journal: Journal, team: str, hooks: Mapping[str, OnRequest]) -> None:
        self._journal = journal
        self._team = team
        self._hooks = hooks
        self._calls: dict[str, asyncio.Task[None]] = {}
        # A commit is made in the context of some member, whose policy must not bind a hook.
        self._context = contextvars.copy_context()

    @contextmanager
    def listening(self) -> Iterator[None]:
        if self._hooks:
            for commit in self._journal.commits:
                self._hear(commit)
            self._journal.listeners.append(self._hear)
        try:
            yield
        finally:
            self._hooks = {}
            for call in self._calls.values():
                call.cancel()

    async def finish(self) -> bool:
        """Wait for the calls about all requests so far. Returns whether there were any."""
        if self._hooks:
            await self._journal.flush()
        await asyncio.gather(*self._calls.values())
        return bool(self._calls)

    def _hear(self, commit: Commit) -> None:
        for request in commit.records:
            if isinstance(request, Requested) and not request.is_wait:
                for path in self._hooks.keys() & lineage(request.member):
                    self._start(request, f"notified/{request.id}/{path}", self._hooks[path])

    def _start(self, request: Requested, step: str, hook: OnRequest) -> None:
        """A call that failed is made again at each resume, for as long as its request waits."""
        noted = self._journal.get(Noted, "", step)
        is_due = not noted or (not noted.value and request.id in self._journal.view.requests)
        if is_due and step not in self._calls:
            call = self._call(request, step, hook)
            self._calls[step] = asyncio.Task(call, context=self._context.copy())

    async def _call(self, request: Requested, step: str, hook: OnRequest) -> None:
        journal, is_told = self._journal, False
        notice = RequestNotice(
            **action_request(request),
            run=journal.run,
            thread=journal.pages.thread,
            team=self._team,
            allowed=[*request.question.allowed],
            is_open=request.id in journal.view.requests,
        )
        try:
            async with asyncio.timeout(PATIENCE):
                await call_user(hook, notice)
            is_told = True
        except (Exception, SystemExit) as error:
            _log.warning("on_request failed on request %s: %s", request.id, describe(error))
        # The run learns of a broken store at its own next write.
        with suppress(StoreError):
            journal.append(Noted(step=step, value=is_told))
