"""Views with one line for each lane: the roster and the timeline."""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise
from typing import ClassVar

from rich.segment import Segment
from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message

from victor.streaming.lane import Lane
from victor.tui import look
from victor.tui.canvas import Canvas
from victor.tui.look import MUTED
from victor.tui.pieces import last_line

_BARS = {"working": "▆", "delegating": "─", "waiting": "▒"}


class Rows(Canvas, can_focus=False):
    DEFAULT_CSS = """
    Rows {
        padding: 0 1;
        border: round $foreground 25%;
        border-title-color: $foreground;
        border-subtitle-color: $foreground;
        &:focus { border: heavy $primary; }
    }
    """

    def __init__(self) -> None:
        super().__init__()
        self.lanes: Sequence[Lane] = ()
        self._names = 0
        self._drawn: dict[int, Text] = {}

    def show(self, lanes: Sequence[Lane]) -> None:
        """Of the rows in view, draw again those that have changed."""
        if lanes != self.lanes:
            self.lanes = lanes
            self._names = max((_name(lane).cell_len for lane in lanes), default=0)
            self.virtual_size = Size(0, len(lanes))
            self._drawn = {}
            self.refresh()
        before, self._drawn, top = self._drawn, {}, self.scroll_offset.y
        for index in range(top, min(top + self.size.height, len(lanes))):
            if self._text(index) != before.get(index):
                self.refresh_line(index)

    def on_resize(self) -> None:
        self.show(self.lanes)

    def line(self, index: int) -> Iterable[Segment]:
        return self._text(index).render(self.app.console) if index < len(self.lanes) else ()

    def _text(self, index: int) -> Text:
        if index not in self._drawn:
            width = self.scrollable_content_region.width
            name = look.fit(_name(self.lanes[index]), min(self._names, width // 3)) + " "
            self._drawn[index] = self._row(index, name, width - name.cell_len)
        return self._drawn[index]

    def _row(self, index: int, name: Text, width: int) -> Text:
        """The line that begins with `name` and has `width` more cells."""
        raise NotImplementedError


class Roster(Rows, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "move(-1)", show=False),
        Binding("down", "move(1)", show=False),
    ]

    class Moved(Message):
        pass

    cursor = 0

    def action_move(self, by: int) -> None:
        self.cursor = max(0, min(self.cursor + by, len(self.lanes) - 1))
        self.scroll_to_region(Region(0, self.cursor, 1, 1), animate=False)
        self.show(self.lanes)
        self.post_message(self.Moved())

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if offset := event.get_content_offset(self):
            self.action_move(offset.y + self.scroll_offset.y - self.cursor)

    def _row(self, index: int, name: Text, width: int) -> Text:
        lane = self.lanes[index]
        if index == self.cursor:
            name.stylize("bold blue")
        doing = look.fit(look.badge(lane.state), 13) + last_line(lane)
        pointer = ("▸ " if index == self.cursor else "  ", "blue")
        return Text.assemble(pointer, name, look.spread(doing, look.spent(lane.usage), width - 2))


class Timeline(Rows):
    """Who worked and who waited, from the run's start to `end` on its clock."""

    DEFAULT_CSS = "Timeline { height: auto; max-height: 40%; }"

    end = 0.0

    def on_mount(self) -> None:
        self.border_title = look.line("timeline", "bold")
        self.border_subtitle = Text("  ").join(
            Text.assemble((bar * 2, look.sign(state)[1]), (f" {state}", MUTED))
            for state, bar in _BARS.items()
        )

    def _row(self, index: int, name: Text, width: int) -> Text:
        """Each column shows its last activity, so that brief work still leaves a trace."""
        columns, scale = [""] * width, width / (self.end or 1)
        for (start, state), (end, _) in pairwise([*self.lanes[index].marks, (self.end, "")]):
            if state in _BARS:
                first, last = max(math.ceil(start * scale) - 1, 0), max(math.ceil(end * scale), 1)
                columns[first:last] = [state] * (last - first)
        for shown, run in groupby(columns[:width]):
            name.append(_BARS.get(shown, " ") * len(list(run)), look.sign(shown)[1])
        return name


def _name(lane: Lane) -> Text:
    return look.line("  " * lane.depth + lane.name)
