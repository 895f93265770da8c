"""Views with one line for each lane: the roster and the timeline."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import groupby
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from victor.streaming.lane import Lane
from victor.tui import look
from victor.tui.look import MUTED
from victor.tui.pieces import last_line

_BARS = {"working": "▆", "delegating": "─", "waiting": "▒"}


class Rows(ScrollView, can_focus=False):
    DEFAULT_CSS = """
    Rows {
        overflow: hidden auto;
        scrollbar-size-vertical: 1;
        padding: 0 1;
        background: transparent;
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

    def show(self, lanes: Sequence[Lane]) -> None:
        if lanes != self.lanes:
            self.lanes = lanes
            self._names = max((_name(lane).cell_len for lane in lanes), default=0)
            self.virtual_size = Size(0, len(lanes))
            self.refresh()
        self.refresh_lines(0, len(lanes))

    def render_line(self, y: int) -> Strip:
        y, width = y + self.scroll_offset.y, self.scrollable_content_region.width
        if y >= len(self.lanes):
            return Strip.blank(self.size.width, self.rich_style)
        name = look.fit(_name(self.lanes[y]), min(self._names, width // 3)) + " "
        line = Strip(self._row(y, name, width - name.cell_len).render(self.app.console))
        return line.adjust_cell_length(self.size.width).apply_style(self.rich_style)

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
        self.refresh_lines(0, len(self.lanes))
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
        marks = self.lanes[index].marks
        times = [at for at, _ in marks]
        cell = self.end / max(width, 1)

        def state_of(column: int) -> str:
            """The last activity in this column, so that brief work still leaves a trace."""
            first, last = (bisect_right(times, at * cell) for at in (column, column + 1))
            states = (state for _, state in reversed(marks[max(first - 1, 0) : last]))
            return next((state for state in states if state in _BARS), "")

        for state, columns in groupby(map(state_of, range(width))):
            name.append(_BARS.get(state, " ") * len(list(columns)), look.sign(state)[1])
        return name


def _name(lane: Lane) -> Text:
    return look.line("  " * lane.depth + lane.name)
