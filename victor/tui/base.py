"""What the app's screens have in common."""

from __future__ import annotations

from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, cast

from textual.screen import Screen
from textual.widgets import Footer

from victor.errors import VictorError
from victor.streaming.visible import visible
from victor.tui.team import WIDE

if TYPE_CHECKING:
    from victor.tui.app import VictorApp


class Page(Screen[None]):
    @property
    def victor(self) -> VictorApp:
        return cast("VictorApp", self.app)

    def on_resize(self) -> None:
        for footer in self.query(Footer):
            footer.compact = self.size.width < WIDE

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
