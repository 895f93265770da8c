"""A run that the app has open, whoever drives it."""

import asyncio
from contextlib import aclosing

from victor.runs import RunRef, Runs
from victor.runs.approver import login
from victor.streaming.actions import RenderAction
from victor.streaming.lanes import RunState

_POLL = 0.4


class Session:
    def __init__(self, runs: Runs, run: RunRef) -> None:
        self.runs = runs
        self.run = run
        self.state = RunState()
        self.is_driven = False
        """Whether this process drives the run, and so applies its events."""
        self.draft = ""
        """What was left in the composer."""

    async def take(self, action: RenderAction) -> None:
        """Apply a live event, after any that were recorded before it and have not been seen."""
        if action.seq > self.state.seq + 1:
            await self.catch_up()
        self.state.apply(action)

    async def catch_up(self) -> None:
        for action in (await self.runs.history(self.run))[self.state.seq :]:
            self.state.apply(action)
        await self._read_inbox()
        await self._read_messages()

    async def watch(self) -> None:
        """Keep up with other processes whenever this one is not driving. Never returns."""
        while True:
            while self.is_driven:
                await self._check_queue()
                await asyncio.sleep(_POLL)
            await self.catch_up()
            follower = asyncio.create_task(self._follow())
            try:
                while not self.is_driven:
                    await self._check_queue()
                    await self._check()
                    if (await asyncio.wait([follower], timeout=_POLL))[0]:
                        follower.result()
            finally:
                follower.cancel()

    async def send(self, text: str, to: str, *, interrupt: bool) -> None:
        await self.runs.send(self.run, text, to=to, interrupt=interrupt)
        await self._read_messages()

    async def set_grant(self, member: str, tool: str, on: bool) -> None:
        await self.runs.grant(self.run, member, tool, on, by=login())
        self.state.grants = await self.runs.grants(self.run)

    async def _follow(self) -> None:
        async with aclosing(self.runs.follow(self.run, forever=True)) as actions:
            if self.state.seq:
                # This `team_start` would throw away lanes that are still right.
                await anext(actions)
            async for action in actions:
                self.state.apply(action)

    async def _check_queue(self) -> None:
        """No recorded event tells that a run waits for a worker."""
        if self.runs.has_workers:
            state, seq = self.state, self.state.seq
            for run in await self.runs.list(thread=self.run.thread, prefix=self.run.id):
                if run.state == "queued" != state.status and state.seq == seq:
                    state.result = ""
                    state.stop("queued")

    async def _check(self) -> None:
        """Learn what no event tells: a crash, or an answer to a run that nobody drives."""
        state, seq = self.state, self.state.seq
        if state.status != "running":
            await self._read_inbox()
        elif (await self.runs.get(self.run)).state == "crashed" and state.seq == seq:
            state.stop("crashed")

    async def _read_messages(self) -> None:
        for action in await self.runs.pending(self.run):
            self.state.apply(action)

    async def _read_inbox(self) -> None:
        if asked := set(self.state.requests):
            for id in asked - {w.request.id for w in await self.runs.requests(self.run)}:
                self.state.close(id, "respond")
        self.state.grants = await self.runs.grants(self.run)
