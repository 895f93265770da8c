"""Where a person writes to a run: a message while it goes on, and a follow-up once it has ended."""

from collections.abc import Awaitable, Callable
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widgets import Static

from victor.errors import TooLateError, VictorError
from victor.runs import Job
from victor.streaming.visible import visible
from victor.tui import look
from victor.tui.editor import Editor
from victor.tui.session import Session
from victor.tui.team import FRAME

HEIGHT = 3
"""The rows that it covers while it holds one line."""


class Composer(ModalScreen[None]):
    """It takes every key and stays open after a message, so that no typing reaches a hotkey."""

    DEFAULT_CSS = """
    Composer {
        align: center bottom;
        background: transparent;
        & > Vertical {
            height: auto;
            padding: 0 1;
            background: $surface;
            border: heavy $primary;
            border-title-color: $foreground;
            border-subtitle-color: $text-muted;
        }
        Editor { height: auto; max-height: 40vh; background: $surface; }
        #problem { color: $text-error; display: none; }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "close"),
        Binding("tab", "address(1)"),
        Binding("shift+tab", "address(-1)"),
        Binding("ctrl+s", "send(True)"),
    ]

    def __init__(
        self, session: Session, follow_up: Callable[[Job, str], Awaitable[None]], to: str = ""
    ) -> None:
        super().__init__()
        self._session, self._state, self._start = session, session.state, follow_up
        self._to = to
        self._editor, self._problem = Editor(session.draft), Static(id="problem")
        self._box = Vertical(self._editor, self._problem)
        self._titles: object = None

    def compose(self) -> ComposeResult:
        yield self._box

    def on_mount(self) -> None:
        self.set_focus(self._editor)
        self._editor.move_cursor(self._editor.document.end)
        self._label()
        self.set_interval(FRAME, self._label)

    def action_close(self) -> None:
        if self.is_active:
            self._session.draft = self._editor.text
            self.dismiss()

    def action_address(self, by: int) -> None:
        choices = self._addressees()
        self._to = choices[(choices.index(self._addressee) + by) % len(choices)]
        self._label()

    async def on_editor_submitted(self) -> None:
        await self.action_send(False)

    async def action_send(self, interrupt: bool) -> None:
        """What could not be sent is put back, before whatever has been typed since."""
        if not (text := self._editor.text.strip()):
            return
        self._editor.clear()
        self._session.draft, problem = "", ""
        try:
            if self._is_follow_up:
                await self._follow_up(text)
                return
            await self._session.send(text, self._addressee, interrupt=interrupt)
        except TooLateError:
            problem = "The run has just ended. Press enter to send this as a follow-up."
        except VictorError as error:
            problem = str(error)
        if problem:
            self._editor.insert(text, (0, 0))
        self._problem.update(Text(visible(problem)))
        self._problem.display = bool(problem)

    async def _follow_up(self, task: str) -> None:
        runs = self._session.runs
        job = await runs.follow_up(self._session.run, task)
        await runs.check(job)
        typed_since, self._editor.text = self._editor.text, ""
        await self._start(job, typed_since)

    @property
    def _addressee(self) -> str:
        return self._to if self._to in self._addressees() else ""

    @property
    def _is_follow_up(self) -> bool:
        return self._state.has_ended and not self._addressee

    def _addressees(self) -> list[str]:
        """A member of a run that failed reads its message when the run is resumed."""
        lanes = (
            () if self._state.status in ("completed", "superseded") else self._state.root.below()
        )
        return ["", *(lane.path for lane in lanes if not lane.children)]

    def _label(self) -> None:
        waiting, whom = len(self._state.requests), self._addressee or "the team"
        title = look.dotted(
            look.line("Follow up" if self._is_follow_up else f"Message to {whom}", "bold"),
            look.line(f"{len(self._state.unread)} unread", "yellow") if self._state.unread else "",
            look.line(f" ◆ {waiting} to answer after esc ", "reverse yellow") if waiting else "",
        )
        keys = look.dotted(
            "enter send",
            "^s interrupt" * (self._state.status == "running"),
            "tab addressee" * (len(self._addressees()) > 1),
            "^j new line",
            "esc close",
        )
        if self._titles != (title, keys):
            self._titles = self._box.border_title, self._box.border_subtitle = title, keys
