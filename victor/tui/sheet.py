"""Scrolling text, as one widget however long it grows."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import RenderableType
from rich.segment import Segment
from textual.geometry import Size

from victor.streaming.lane import Lane
from victor.tui import look
from victor.tui.canvas import Canvas
from victor.tui.pieces import newest_first


class Sheet(Canvas, can_focus=True):
    """Shows hashable renderables, and draws only those that it did not show last time."""

    DEFAULT_CSS = "Sheet { padding-left: 1; }"

    def __init__(self, pieces: Sequence[RenderableType] = (), *, id: str | None = None) -> None:
        super().__init__(id=id)
        self._pieces = pieces
        self._lines: list[list[Segment]] = []
        self._drawn: dict[RenderableType, list[list[Segment]]] = {}
        self._width = 0

    def show(self, pieces: Sequence[RenderableType]) -> None:
        self._pieces = pieces
        self.redraw()

    def on_resize(self) -> None:
        self.redraw()

    def redraw(self) -> None:
        self._lay_out(reversed(self._pieces))

    def scroll_to(self, *place: Any, **options: Any) -> None:
        """At once: lines may come or go before an animation has arrived."""
        options["animate"] = False
        super().scroll_to(*place, **options)

    def action_scroll_end(self) -> None:
        self.scroll_to(y=self.max_scroll_y)

    def line(self, index: int) -> Iterable[Segment]:
        return self._lines[index] if index < len(self._lines) else ()

    def _lay_out(self, last_first: Iterable[RenderableType], enough: int | None = None) -> None:
        width = self.size.width - 1
        if width <= 0:
            return
        known = self._drawn if width == self._width else {}
        self._drawn, self._width = {}, width
        console, lines = self.app.console, list[list[Segment]]()
        options = console.options.update(width=width, height=None, highlight=False, markup=False)
        for piece in last_first:
            if piece not in known:
                known[piece] = console.render_lines(piece, options, pad=False)
            self._drawn[piece] = known[piece]
            lines += reversed(known[piece])
            if enough and len(lines) > enough:
                break
        lines.reverse()
        pairs = enumerate(zip(self._lines, lines, strict=False))
        same = next((y for y, (old, new) in pairs if old != new), min(len(lines), len(self._lines)))
        self.refresh_lines(same, max(len(lines), len(self._lines)) - same)
        self._lines, self.virtual_size = lines, Size(width, len(lines))


class LaneView(Sheet):
    """One lane. It follows its member until it is scrolled up, and again from the bottom."""

    DEFAULT_CSS = """
    LaneView {
        width: 1fr;
        height: 1fr;
        border: round $foreground 25%;
        border-title-color: $foreground;
        border-subtitle-color: $foreground;
        &.waiting { border: round $warning; }
        &.failed, &.blocked { border: round $error; }
        &:focus { border: heavy $primary; }
    }
    """

    def __init__(self, lane: Lane) -> None:
        super().__init__()
        self.lane = lane
        self._full = False
        self._is_following = self._is_partial = True
        self._shown: object = None
        self._titles: object = None

    def sync(self, *, full: bool) -> None:
        if self._shown != (now := (self.lane, self.lane.version, full)):
            self._shown, self._full = now, full
            self.redraw()

    def switch(self, lane: Lane) -> None:
        self.lane, self._is_following = lane, True
        self.sync(full=self._full)

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self._is_following = new_value >= self.max_scroll_y
        if self._is_partial and not self._is_following:
            self.call_next(self.redraw)

    def redraw(self) -> None:
        """Only the last few screenfuls while it follows."""
        following, from_end = self._is_following, self.max_scroll_y - self.scroll_y
        enough = 3 * self.size.height if following else None
        self._lay_out(newest_first(self.lane, full=self._full), enough)
        # The earlier lines arrive above the view, and must not move it unless it is at the top.
        if following or (self._is_partial and self.scroll_y):
            self.scroll_target_y = self.scroll_y = self.max_scroll_y - (not following) * from_end
        self._is_partial = following
        self._label()

    def _label(self) -> None:
        lane = self.lane
        title = look.line(lane.path or "team", "bold")
        if lane.path:
            title += look.line(" ") + look.badge(lane.standing)
        if self._titles != (titles := (title, look.spent(lane.usage))):
            self._titles = self.border_title, self.border_subtitle = titles
            self.set_classes(lane.state)
