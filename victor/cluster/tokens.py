"""Tokens, from a worker to whoever follows the run. They go by NOTIFY, and are never stored."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import NamedTuple

import msgspec
import psycopg
from psycopg import sql

from victor.journal.plain import encode
from victor.postgres.address import Address
from victor.postgres.database import Database
from victor.streaming.actions import RenderAction
from victor.text import digest

INTERVAL = 0.1
# A payload holds under 8,000 bytes, and JSON takes up to six for a character.
_PIECE = 1200
_NOTIFY = "SELECT pg_notify(c, p) FROM unnest(%s::text[], %s::text[]) AS each (c, p)"


class _Piece(NamedTuple):
    turn: int
    """The `seq` of the `turn_start` that it belongs to."""
    kind: str
    offset: int
    """Postgres would deliver two equal payloads as one."""
    text: str


def _channel(run: str) -> str:
    return f"victor_{digest(run)}"


class Sender:
    """One statement in each interval carries the tokens of all of a worker's runs."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._texts: defaultdict[tuple[str, int, str], list[str]] = defaultdict(list)

    async def relay(self, actions: AsyncGenerator[RenderAction]) -> None:
        """Consume a run's events."""
        turns: dict[str, int] = {}
        async with aclosing(actions):
            async for action in actions:
                if action.kind == "turn_start":
                    turns[action.key] = action.seq
                elif action.kind in ("token", "thinking") and action.key in turns:
                    self._texts[action.run, turns[action.key], action.kind].append(action.text)

    async def send_forever(self) -> None:
        while True:
            await asyncio.sleep(INTERVAL)
            if notices := list(self._take()):
                # Lost tokens cost nothing, since the turn's end brings its whole text.
                with suppress(psycopg.Error):
                    columns = [list(column) for column in zip(*notices, strict=True)]
                    await self._database.run_once((_NOTIFY, columns))

    def _take(self) -> Iterator[tuple[str, str]]:
        texts, self._texts = self._texts, defaultdict(list)
        for (run, turn, kind), parts in texts.items():
            text = "".join(parts)
            for at in range(0, len(text), _PIECE):
                yield _channel(run), encode(_Piece(turn, kind, at, text[at : at + _PIECE])).decode()


async def with_tokens(
    address: Address, run: str, recorded: AsyncGenerator[RenderAction]
) -> AsyncGenerator[RenderAction]:
    """`recorded`, with each token after the start of its turn and before the end."""
    turns = _Turns()
    listener = asyncio.create_task(_listen(address, run, turns.pieces))
    coming = asyncio.ensure_future(anext(recorded, None))
    try:
        while True:
            await asyncio.wait([coming], timeout=INTERVAL / 2)
            for token in turns.tokens():
                yield token
            if coming.done():
                if (action := coming.result()) is None:
                    return
                turns.apply(action)
                yield action
                coming = asyncio.ensure_future(anext(recorded, None))
    finally:
        for task in (listener, coming):
            task.cancel()
        await asyncio.gather(listener, coming, return_exceptions=True)
        await recorded.aclose()


class _Turns:
    """Matches pieces with the turns under way. A piece may outrun the journal, or trail it."""

    def __init__(self) -> None:
        self.pieces: deque[_Piece] = deque()
        self._seq = 0
        self._open: dict[str, RenderAction] = {}

    def apply(self, action: RenderAction) -> None:
        self._seq = action.seq or self._seq
        match action.kind:
            case "turn_start":
                self._open[action.key] = action
            case "turn_end" | "turn_error":
                self._open.pop(action.key, None)
            case "team_resume" | "team_end":
                self._open.clear()

    def tokens(self) -> Iterator[RenderAction]:
        starts = {start.seq: start for start in self._open.values()} if self.pieces else {}
        while self.pieces and self.pieces[0].turn <= self._seq:
            piece = self.pieces.popleft()
            if start := starts.get(piece.turn):
                yield replace(start, kind=piece.kind, text=piece.text, at=time.time(), seq=0)


async def _listen(address: Address, run: str, pieces: deque[_Piece]) -> None:
    listen = sql.SQL("LISTEN {}").format(sql.Identifier(_channel(run)))
    while True:
        with suppress(psycopg.Error):
            connection = await psycopg.AsyncConnection.connect(address.conninfo, autocommit=True)
            try:
                await connection.execute(listen)
                async for notice in connection.notifies():
                    pieces.append(msgspec.json.decode(notice.payload, type=_Piece))
            finally:
                await connection.close()
        await asyncio.sleep(1)
