"""A live run on stderr: a log of its events and, in a terminal, a line for each busy member."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from rich.live import Live
from rich.text import Text

from victor.cli import formatting
from victor.cli.output import Output, line
from victor.streaming import wording
from victor.streaming.actions import RenderAction
from victor.streaming.entries import ToolUse, Turn
from victor.streaming.lane import Lane
from victor.streaming.lanes import RunState

_MOST_ROWS = 10
_LOG_WIDTH = 100
_FRAME = 0.1


class Progress:
    def __init__(self, out: Output, state: RunState) -> None:
        self.state = state
        self._out = out
        self._held: list[Text] | None = None
        self._live: Live | None = None

    def tell(self, action: RenderAction) -> None:
        self.state.apply(action)
        if self._out.json:
            return self._out.data(action)
        width = self._out.stderr.width if self._out.stderr.is_terminal else _LOG_WIDTH
        told = formatting.event_lines(action, self.state, width=width)
        return self._out.say(*told) if self._held is None else self._held.extend(told)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep the screen still, so that a request stays in sight until it is answered."""
        self._clear()
        self._held = []
        try:
            yield
        finally:
            held, self._held = self._held, None
            self._out.say(*held)

    async def animate(self) -> None:
        """Redraw the members' lines until cancelled."""
        try:
            while self._out.stderr.is_interactive and not self._out.json:
                if self._held is None and self.state.status == "running":
                    if self._live is None:
                        self._live = Live(
                            console=self._out.stderr, auto_refresh=False, transient=True
                        )
                        self._live.start()
                    self._live.update(self._footer(), refresh=True)
                await asyncio.sleep(_FRAME)
        finally:
            self._clear()

    def _clear(self) -> None:
        if self._live:
            self._live.stop()
        self._live = None

    def _footer(self) -> Text:
        busy = [x for x in self.state.root.below() if x.state in ("working", "waiting")]
        rows = [self._row(lane) for lane in busy[:_MOST_ROWS]]
        more = f"{len(busy) - _MOST_ROWS} more at work, " if len(busy) > _MOST_ROWS else ""
        rows.append(Text(more + wording.totals(self.state.root.usage), "dim"))
        for row in rows:
            row.truncate(self._out.stderr.width - 1, overflow="ellipsis")
        return Text("\n").join([Text(), *rows])

    def _row(self, lane: Lane) -> Text:
        name = formatting.name_of(lane.path, self.state)
        row = Text.assemble(name, "  ", formatting.state(lane.state), "  ")
        match lane.entries[-1] if lane.entries else None:
            case _ if lane.waiting:
                row.append(line(lane.waiting, "yellow"))
            case Turn(text=text, thinking=thinking):
                room = max(self._out.stderr.width - row.cell_len - 2, 1)
                row.append(line(" ".join((str(text) or str(thinking))[-room:].split())))
            case ToolUse(name=tool):
                row.append(line(tool, "cyan"))
        return row
