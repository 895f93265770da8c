"""What the app's screens have in common."""

from __future__ import annotations

from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, ClassVar, cast

from textual.binding import Binding, BindingType
from textual.screen import Screen

from victor.errors import VictorError
from victor.streaming.visible import visible
from victor.tui.dialogs import Read
from victor.tui.help import HELP
from victor.tui.pieces import prose

if TYPE_CHECKING:
    from victor.tui.app import VictorApp


class Page(Screen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("question_mark", "help", "Help", key_display="?"),
        Binding("q", "app.quit", "Quit"),
    ]

    @property
    def victor(self) -> VictorApp:
        return cast("VictorApp", self.app)

    def action_help(self) -> None:
        self.app.push_screen(Read("Keys", prose(HELP)))

    def say(self, text: str) -> None:
        self.notify(visible(text), markup=False)

    def attempt(self, work: Coroutine[Any, Any, object]) -> None:
        """Do `work` beside the screen, and show its mistake if it has one."""

        async def guarded() -> None:
            try:
                await work
            except VictorError as error:
                self.victor.complain(error)

        self.run_worker(guarded())
