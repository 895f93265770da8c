"""The base of every view that draws its own lines."""

from collections.abc import Iterable

from rich.segment import Segment
from rich.style import Style
from textual.geometry import Region
from textual.scroll_view import ScrollView
from textual.strip import Strip


class Canvas(ScrollView):
    """Lines stay segments until they are on screen: a strip brings seven caches with it."""

    DEFAULT_CSS = """
    Canvas { overflow: hidden auto; scrollbar-size-vertical: 1; background: transparent; }
    """

    _ground: tuple[Style, int]

    def render_lines(self, crop: Region) -> list[Strip]:
        # Textual works these out afresh each time, which takes longer than drawing a line.
        self._ground = self.rich_style, self.size.width
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        style, width = self._ground
        line = Segment.apply_style(self.line(y + self.scroll_offset.y), style)
        return Strip(Segment.adjust_line_length(list(line), width, style), width)

    def line(self, index: int) -> Iterable[Segment]:
        """Nothing, past the last line."""
        raise NotImplementedError
