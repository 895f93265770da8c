"""The lanes of a run, arranged for the room there is."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.geometry import Size
from textual.widget import Widget
from textual.widgets import Static

from victor.streaming.lane import Lane
from victor.streaming.lanes import RunState
from victor.tui import look
from victor.tui.rows import Roster
from victor.tui.sheet import LaneView

TILE = Size(38, 8)
"""The least room in which a lane can be read."""
MOST_TILES = 8
_BEFORE_LANES = {"starting": "Loading the team…", "queued": "Waiting for a worker…"}


@dataclass(frozen=True)
class _Tiles:
    rows: tuple[tuple[Lane, ...], ...]
    members: int
    idle: tuple[Lane, ...] = ()
    """Those with nothing to show yet, which share one line."""


@dataclass(frozen=True)
class _Listed:
    with_preview: bool


_Plan: TypeAlias = _Tiles | _Listed | Lane
"""Side by side, a roster, or one lane zoomed."""


class Lanes(Widget):
    """A Textual widget with the lanes alone: a few members side by side, or many as a roster.

    Args:
        state: The run. Await `sync` after it has changed.
    """

    DEFAULT_CSS = """
    Lanes { height: 1fr; content-align: center middle; }
    Lanes Horizontal { height: 1fr; }
    Lanes #idle { height: 1; padding: 0 1; text-wrap: nowrap; text-overflow: ellipsis; }
    Lanes Roster { width: 1fr; height: 1fr; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "zoom", "Zoom"),
        Binding("escape", "unzoom", "Back"),
        Binding("d", "details", "Details"),
        Binding("left", "step(-1)", show=False),
        Binding("right", "step(1)", show=False),
    ]

    def __init__(self, state: RunState) -> None:
        super().__init__()
        self.state = state
        self.zoomed: Lane | None = None
        self._full = False
        self._selected = ""
        self._plan: _Plan = _Tiles((), 0)

    def compose(self) -> ComposeResult:
        match self._plan:
            case Lane() as lane:
                yield LaneView(lane)
            case _Tiles(rows, _, idle):
                for row in rows:
                    yield Horizontal(*map(_tile, row))
                if idle:
                    names = look.line(", ".join(lane.path for lane in idle))
                    yield Static(look.badge("idle") + " " + names, id="idle")
            case _Listed(with_preview):
                with Horizontal():
                    yield Roster()
                    if with_preview:
                        yield LaneView(self._selection)

    def render(self) -> str:
        return _BEFORE_LANES.get(self.state.status, "")

    async def sync(self) -> None:
        """Redraw what has changed in the state."""
        async with self.lock:
            is_new = self._plan != (plan := self._arrange())
            self._plan = plan
            if not self.children:
                self.refresh()
            if is_new:
                await self._rebuild()
            for frame in self.query(TeamFrame):
                frame.sync()
                frame.styles.width = _share(frame.lane)
            for roster in self.query(Roster):
                roster.show(list(self.state.root.below()))
            for view in self.query(LaneView):
                view.sync(full=self._full)
                if isinstance(plan, _Tiles):
                    view.styles.width = _share(view.lane)

    async def zoom(self, lane: Lane | None) -> None:
        self.zoomed = lane
        await self.sync()
        self.refresh_bindings()

    async def action_zoom(self) -> None:
        await self.zoom(self._selection)

    async def action_unzoom(self) -> None:
        await self.zoom(None)

    async def action_details(self) -> None:
        self._full = not self._full
        await self.sync()

    async def action_step(self, by: int) -> None:
        shown = self.state.root.below() if self.zoomed else (v.lane for v in self.query(LaneView))
        paths = [lane.path for lane in shown]
        if paths and not isinstance(self._plan, _Listed):
            at = paths.index(self._selected) if self._selected in paths else -by
            self._selected = paths[(at + by) % len(paths)]
            await self.zoom(self.zoomed and self._selection)
            self.focus_selection()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != ("zoom" if self.zoomed else "unzoom")

    def focus_selection(self) -> None:
        views = list(self.query(LaneView))
        chosen = (view for view in views if view.lane.path == self._selected)
        self.screen.set_focus(next(iter([*self.query(Roster), *chosen, *views]), None))

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        if isinstance(self._plan, _Tiles) and isinstance(view := self.screen.focused, LaneView):
            self._selected = view.lane.path

    def on_roster_moved(self) -> None:
        for roster in self.query(Roster):
            self._selected = roster.lanes[roster.cursor].path
            for view in self.query(LaneView):
                view.switch(self._selection)

    async def on_click(self, event: events.Click) -> None:
        if event.chain == 2:
            await self.zoom(None if self.zoomed else self._selection)

    @property
    def _selection(self) -> Lane:
        root = self.state.root
        chosen = self._selected and self.state.lanes.get(self._selected)
        return chosen or next(iter(_begun(root)), root)

    async def _rebuild(self) -> None:
        had_focus = self.has_focus_within or self.screen.focused is None
        await self.recompose()
        for roster in self.query(Roster):
            roster.show(lanes := list(self.state.root.below()))
            roster.action_move(lanes.index(self._selection))
        if had_focus:
            self.focus_selection()

    def _arrange(self) -> _Plan:
        if self.zoomed:
            return self.state.lanes.get(self.zoomed.path, self.state.root)
        # The height of the parent, so that a panel that opens below does not shuffle the lanes.
        height = self.parent.size.height if isinstance(self.parent, Widget) else self.size.height
        root, columns = self.state.root, max(self.size.width // TILE.width, 1)
        if sum(not lane.children for lane in root.below()) > MOST_TILES:
            return _Listed(columns >= 3)
        members = _members(root)
        rows = _pack(_begun(root), math.ceil(members / math.ceil(members / columns)))
        widest = max((sum(map(_members, row)) for row in rows), default=0)
        if widest > columns or len(rows) > max(height // TILE.height, 1):
            return _Listed(columns >= 3)
        return _Tiles(rows, members, tuple(_idle(root)))


class TeamFrame(Horizontal):
    """A nested team, around the lanes of its members."""

    DEFAULT_CSS = """
    TeamFrame { border: dashed $secondary 60%; border-title-color: $foreground; }
    """

    def __init__(self, lane: Lane) -> None:
        super().__init__(*map(_tile, _begun(lane)))
        self.lane = lane
        self._version = -1

    def sync(self) -> None:
        lane = self.lane
        if self._version != lane.version:
            self._version = lane.version
            progress = look.gist(lane.progress.get("text", ""), "cyan")
            name = look.line(lane.name, "bold") + " " + look.badge(lane.state)
            self.border_title = look.dotted(name, look.formation(lane.kind), progress)


def _tile(lane: Lane) -> Widget:
    tile = TeamFrame(lane) if lane.children else LaneView(lane)
    tile.styles.width, tile.styles.min_width = _share(lane), TILE.width - 2
    return tile


def _share(lane: Lane) -> str:
    """A member whose work has ended leaves most of the row to those at work."""
    return f"{_members(lane) * (1 if lane.state in ('done', 'dismissed') else 2)}fr"


def _begun(team: Lane) -> list[Lane]:
    """Its members that have something to show, or all of them until one has."""
    return [lane for lane in team.children if lane.count or lane.state != "idle"] or team.children


def _idle(team: Lane) -> Iterator[Lane]:
    begun = _begun(team)
    for lane in team.children:
        yield from _idle(lane) if lane in begun else [lane]


def _members(lane: Lane) -> int:
    return sum(map(_members, _begun(lane))) or 1


def _pack(lanes: list[Lane], per_row: int) -> tuple[tuple[Lane, ...], ...]:
    rows: list[list[Lane]] = []
    for lane in lanes:
        if not rows or sum(map(_members, [*rows[-1], lane])) > per_row:
            rows.append([])
        rows[-1].append(lane)
    return tuple(map(tuple, rows))
