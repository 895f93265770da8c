"""One run on screen: header, lanes, timeline and answer, all redrawn by one timer."""

import time
from collections.abc import Callable
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widget import Widget
from textual.widgets import Static

from victor.streaming import wording
from victor.streaming.lanes import RunState
from victor.tui import look
from victor.tui.lanes import Lanes
from victor.tui.look import MUTED
from victor.tui.pieces import Aside, plan, prose, unread
from victor.tui.rows import Timeline
from victor.tui.sheet import Sheet

FRAME = 1 / 12
TALL = 36
WIDE = 120
_METER = 10
_DRAWING_SHARE = 0.25
_SLOWEST_FRAME = 0.75


class Header(Static):
    """How the formation stands, and how much of the budget is used."""

    DEFAULT_CSS = "Header { height: 2; padding: 0 1; background: $surface; }"

    def __init__(self, state: RunState) -> None:
        super().__init__()
        self._state = state

    def sync(self, now: float, outer_width: int) -> None:
        """Read the state with the lanes: by the time of painting, it may be ahead of them."""
        state, width = self._state, outer_width - self.gutter.width
        name = look.line(state.team or "victor", "bold")
        kind = look.formation(state.root.kind) if width >= WIDE or not state.root.progress else ""
        progress = look.gist(state.root.progress.get("text", ""), "cyan")
        waiting, granted = len(state.requests), len(state.grants)
        notices = look.dotted(
            look.line(f"{granted} always allowed", "magenta") if granted else "",
            look.line(f" ◆ {waiting} to answer ", "bold reverse yellow") if waiting else "",
        )
        top = look.dotted(name + " " + look.badge(state.status), kind, progress)
        bottom = look.spread(look.gist(state.task, MUTED), self._budget(now, width), width)
        self.update(Text.assemble(look.spread(top, notices, width), "\n", bottom), layout=False)

    def _budget(self, now: float, width: int) -> Text:
        usage, limits = self._state.root.usage, self._state.limits
        tool_calls = usage.tool_calls if "max_tool_calls" in limits else 0
        parts, fullest = [], 0.0
        seconds = self._state.seconds(now)
        # Each is the amount, its limit's name, how to write them, their unit, and any own wording.
        amounts: list[tuple[float, str, Callable[[float], str], str, str]] = [
            (usage.model_calls, "max_model_calls", look.count, " calls", ""),
            (tool_calls, "max_tool_calls", look.count, " tools", ""),
            (usage.tokens, "max_tokens", look.count, " tok", ""),
            (0, "", look.count, "", look.cached(usage)),
            (usage.cost, "max_cost", look.money, "", look.cost(usage)),
            (seconds, "max_seconds", look.duration, "", ""),
        ]
        for used, name, written, unit, formatting in amounts:
            shown = formatting or written(used)
            if limit := limits.get(name):
                fullest = max(fullest, used / limit)
                parts.append(Text.assemble(shown, (f"/{written(limit)}{unit}", MUTED)))
            elif used or formatting:
                parts.append(Text.assemble(shown, (unit, MUTED)))
        if width < WIDE:
            return look.dotted(*parts)
        filled = min(round(fullest * _METER), _METER)
        colour = "red" if fullest >= 0.8 else "blue"
        meter = ("━" * filled, colour), ("┄" * (_METER - filled), MUTED)
        return Text.assemble(*meter, " ", look.dotted(*parts))


class TeamView(Widget):
    """A Textual widget with a run's header, timeline, lanes and answer. It redraws by itself.

    Args:
        state: The run. Apply its events to this as they come.
        clock: Gives the time now, in Unix time.
    """

    DEFAULT_CSS = """
    TeamView { height: 1fr; }
    TeamView > #outcome {
        height: auto;
        max-height: 35%;
        border: round $warning;
        border-title-color: $foreground;
        border-subtitle-color: $text-muted;
        &.completed { border: round $success; }
        &:focus { border: heavy $primary; }
    }
    TeamView > #plan {
        height: auto;
        max-height: 28%;
        border: round $foreground 25%;
        border-title-color: $foreground;
        &:focus { border: heavy $primary; }
    }
    TeamView > #unread { height: auto; max-height: 3; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("t", "timeline", "Timeline", show=False),
        Binding("b", "plan", "Plan", show=False),
    ]

    def __init__(self, state: RunState, *, clock: Callable[[], float] = time.time) -> None:
        super().__init__()
        self.state = state
        self.lanes = Lanes(state)
        self._clock = clock
        self._header, self._timeline = Header(state), Timeline()
        self._outcome, self._plan = Sheet(id="outcome"), Sheet(id="plan")
        self._unread = Sheet(id="unread")
        self._wants_plan: bool | None = None
        self._wants_timeline: bool | None = None
        self._shown: object = None
        self._second: object = None
        self._result = ""
        self._next_frame = 0.0

    def compose(self) -> ComposeResult:
        self._timeline.display = False
        for sheet in self._plan, self._unread, self._outcome:
            sheet.display = sheet.can_focus = False
        yield from (self._header, self._timeline, self._plan, self.lanes)
        yield from (self._unread, self._outcome)

    def on_mount(self) -> None:
        self.set_interval(FRAME, self._frame)

    async def _frame(self) -> None:
        """Frames come less often where they are slow, since the run shares this thread."""
        if (began := time.monotonic()) >= self._next_frame and await self.sync():
            self.call_after_refresh(self._rest, began)

    def _rest(self, began: float) -> None:
        self._next_frame = began + min((time.monotonic() - began) / _DRAWING_SHARE, _SLOWEST_FRAME)

    async def sync(self) -> bool:
        """Draw what has changed, and say whether anything had."""
        state, now = self.state, self._clock()
        layout = self.size, self.lanes.zoomed, self._wants_timeline, self._wants_plan
        # Tokens change only their lane. The rest follows recorded events, and the clock.
        notices = state.status, state.result, len(state.requests), len(state.grants)
        second = state.seq, int(2 * state.clock(now)), notices, len(state.messages), layout
        if not self.size or (self._shown, self._second) == (state.version, second):
            return False
        self._shown = state.version
        await self.lanes.sync()
        if self._second != second:
            self._second = second
            self._header.sync(now, self.size.width)
            self._sync_outcome()
            self._sync_plan()
            self._unread.display = bool(state.unread)
            self._unread.show(unread(state.unread))
            self._sync_timeline(now)
        return True

    async def action_timeline(self) -> None:
        self._wants_timeline = not self._timeline.display
        await self.sync()

    async def action_plan(self) -> None:
        self._wants_plan = not self._plan.display
        await self.sync()

    def _sync_plan(self) -> None:
        tasks, sheet = self.state.plan, self._plan
        has_room = self.size.height >= TALL or self.state.status != "completed"
        is_wanted = has_room if self._wants_plan is None else self._wants_plan
        is_shown = bool(tasks) and is_wanted and not self.lanes.zoomed
        sheet.display = sheet.can_focus = is_shown
        if is_shown:
            done = sum(task.status == "done" for task in tasks.values())
            sheet.border_title = look.dotted(
                look.line("plan", "bold"), f"{done} of {len(tasks)} done"
            )
            sheet.show(plan(tasks))

    def _sync_timeline(self, now: float) -> None:
        timeline, wanted = self._timeline, self._wants_timeline
        has_room = self.size.height >= TALL and not self.lanes.zoomed
        timeline.display = has_room if wanted is None else wanted
        if timeline.display:
            timeline.end = self.state.clock(now)
            timeline.show(list(self.state.root.below()))

    def _sync_outcome(self) -> None:
        state, sheet = self.state, self._outcome
        result = "" if state.status == "waiting" else state.result
        sheet.display = sheet.can_focus = bool(result) and not self.lanes.zoomed
        if self._result != result:
            self._result, is_answer = result, state.status == "completed"
            sheet.set_class(is_answer, "completed")
            sheet.border_title = (
                look.line("answer", "bold") if is_answer else look.badge(state.status)
            )
            sheet.show(prose(wording.answer(result)) if is_answer else [Aside("", result, "")])
