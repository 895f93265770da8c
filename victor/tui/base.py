"""What the app's screens have in common."""

from collections.abc import Coroutine
from typing import Any, Protocol, cast

from textual.screen import Screen
from textual.widgets import Footer

from victor.errors import VictorError
from victor.runs import Job, RunRef, Runs
from victor.streaming.visible import visible
from victor.tui import look
from victor.tui.dialogs import Choose
from victor.tui.session import Session
from victor.tui.team import WIDE


class RunsApp(Protocol):
    """What a screen asks of the app."""

    runs: Runs
    thread: str | None

    def clock(self) -> float: ...

    def show(self, run: RunRef, *, resume: bool = False) -> Session: ...

    def start(self, job: Job) -> Session: ...

    async def action_write(self) -> None: ...

    async def resume(self, session: Session) -> None: ...

    def complain(self, error: BaseException) -> None: ...


class Page(Screen[None]):
    @property
    def victor(self) -> RunsApp:
        return cast(RunsApp, self.app)

    def on_resize(self) -> None:
        for footer in self.query(Footer):
            footer.compact = self.size.width < WIDE

    def say(self, text: str) -> None:
        self.notify(visible(text), markup=False)

    async def confirm(self, question: str, yes: str, note: str = "") -> bool:
        options = [look.line("No"), look.line(yes)]
        return bool(await self.app.push_screen_wait(Choose(question, options, note=note)))

    def attempt(self, work: Coroutine[Any, Any, object]) -> None:
        """Do `work` beside the screen, and show its mistake if it has one."""

        async def guarded() -> None:
            try:
                await work
            except VictorError as error:
                self.victor.complain(error)

        self.run_worker(guarded())
