"""The app: which screen shows, and which runs this process drives."""

import asyncio
import gc
import os
import time
from collections.abc import Callable
from contextlib import aclosing, suppress
from typing import Any, ClassVar

from textual import events
from textual.app import App
from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.widgets import TextArea

from victor.errors import VictorError
from victor.runs import Job, RunRef, Runs
from victor.streaming.actions import RenderAction
from victor.streaming.lanes import RunState
from victor.streaming.visible import visible
from victor.tui import themes
from victor.tui.composer import Composer
from victor.tui.dialogs import Read
from victor.tui.help import HELP
from victor.tui.pieces import prose
from victor.tui.run_page import RunPage
from victor.tui.runs_page import RunsPage
from victor.tui.session import Session


class VictorApp(App[RunState]):
    """Opens on `job` and drives it, or on `run` and follows it, or else on the list of runs."""

    TITLE = "victor"
    ENABLE_COMMAND_PALETTE = False
    CSS = """
    OptionList > .option-list--option-highlighted,
    OptionList:focus > .option-list--option-highlighted {
        color: $foreground;
        background: $primary 25%;
        text-style: bold;
    }
    OptionList:nocolor:focus > .option-list--option-highlighted { text-style: reverse; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+t", "switch_theme", show=False, priority=True),
        Binding("ctrl+c", "quit", show=False, priority=True),
        # Only a priority binding runs before the keys that follow it are handed to a screen.
        Binding("m", "write", "Message", priority=True),
        Binding("question_mark", "help", "Help"),
        Binding("q", "quit", "Quit"),
    ]

    def __init__(
        self,
        runs: Runs,
        job: Job | None = None,
        run: RunRef | None = None,
        *,
        clock: Callable[[], float] = time.time,
    ) -> None:
        super().__init__()
        self.runs, self.clock = runs, clock
        self.thread: str | None = None
        """The one thread whose runs are listed, if not all."""
        self.session: Session | None = None
        """The run that is on screen, or was last."""
        self.sessions: dict[str, Session] = {}
        self._job, self._run = job, run
        self._drivers: set[asyncio.Task[None]] = set()
        self._failure: BaseException | None = None
        self._is_quitting = self._has_frozen = False
        self.ansi_theme_dark, self.ansi_theme_light = themes.DARK_TEXT, themes.LIGHT_TEXT
        self.register_theme(themes.DARK)
        self.register_theme(themes.LIGHT)
        self.theme = (themes.LIGHT if os.getenv("VICTOR_THEME") == "light" else themes.DARK).name

    async def run_async(self, **options: Any) -> RunState | None:
        """The state of the run last shown. Raises what kept the first job from starting."""
        await super().run_async(**options)
        if self._failure or self.return_code:
            raise self._failure or VictorError("The app failed. Every run can be resumed.")
        state = self.session.state if self.session else None
        if state and state.status in ("starting", "queued", "running", "paused"):
            state.stop("waiting" if state.is_waiting else "paused")
        return state

    def on_mount(self) -> None:
        if self._job:
            self.start(self._job)
        elif self._run:
            self.show(self._run)
        else:
            self.action_runs()

    async def on_unmount(self) -> None:
        """Wait for each run to let go of the store, which the caller closes next."""
        for driver in self._drivers:
            driver.cancel()
        await asyncio.gather(*self._drivers, return_exceptions=True)
        if self._has_frozen:
            gc.unfreeze()

    def show(self, run: RunRef, *, resume: bool = False) -> Session:
        self.sessions = {id: kept for id, kept in self.sessions.items() if kept.is_driven}
        self.session = session = self.open(run)
        self._turn_to(page := RunPage(session))
        if resume:
            page.call_later(page.action_do, "resume")
        return session

    def open(self, run: RunRef) -> Session:
        return self.sessions.setdefault(run.id, Session(self.runs, run))

    def start(self, job: Job) -> Session:
        self._launch(session := self.show(job), job)
        return session

    async def resume(self, session: Session) -> None:
        self._launch(session, await self.runs.job(session.run))

    def complain(self, error: BaseException) -> None:
        self.notify(visible(str(error)), severity="error", timeout=15, markup=False)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        is_typing = isinstance(self.focused, TextArea) or isinstance(self.screen, Composer)
        return action != "write" or (self._run_page is not None and not is_typing)

    async def action_write(self) -> None:
        if page := self._run_page:
            await page.write()

    async def on_event(self, event: events.Event) -> None:
        """A paste outside any text box begins a message."""
        if (
            isinstance(event, events.Paste)
            and not event.is_forwarded
            and self.check_action("write", ())
        ):
            await self.action_write()
        await super().on_event(event)

    def action_runs(self) -> None:
        self._turn_to(RunsPage())

    def action_help(self) -> None:
        self.push_screen(Read("Keys", prose(HELP)))

    def action_switch_theme(self) -> None:
        self.theme = (themes.LIGHT if self.current_theme.dark else themes.DARK).name

    async def action_quit(self) -> None:
        """Pause first: a tool that is cut off has an unknown outcome."""
        live = [s for s in self.sessions.values() if s.is_driven and s.state.status == "running"]
        if live and not self._is_quitting:
            self._is_quitting = True
            self.notify("Pausing once the steps under way are recorded. Quit again not to wait.")
            self.run_worker(self._pause_and_exit(live))
        else:
            self.exit()

    async def take(self, session: Session, action: RenderAction) -> None:
        if not self._has_frozen:
            # By now the libraries are loaded. Each full collection would walk their objects
            # again, and hold up the keyboard for a tenth of a second.
            self._has_frozen = True
            gc.freeze()
        await session.take(action)

    def keep(self, driver: asyncio.Task[None]) -> None:
        """Let `driver` go on whichever screen shows, until the app ends."""
        self._drivers.add(driver)
        driver.add_done_callback(self._let_go)

    def _let_go(self, driver: asyncio.Task[None]) -> None:
        self._drivers.discard(driver)
        if not driver.cancelled() and (error := driver.exception()):
            self._failure = error
            self.exit()

    async def _pause_and_exit(self, live: list[Session]) -> None:
        with suppress(VictorError):
            for session in live:
                await self.runs.pause(session.run)
            if self._drivers:
                await asyncio.wait(self._drivers)
        self.exit()

    @property
    def _run_page(self) -> RunPage | None:
        return next((page for page in self.screen_stack if isinstance(page, RunPage)), None)

    def _turn_to(self, page: Screen[None]) -> None:
        while len(self.screen_stack) > 2:
            self.pop_screen()
        (self.switch_screen if len(self.screen_stack) > 1 else self.push_screen)(page)

    def _launch(self, session: Session, job: Job) -> None:
        if not session.is_driven:
            session.is_driven = True
            self.keep(asyncio.create_task(self._drive(session, job)))

    async def _drive(self, session: Session, job: Job) -> None:
        has_begun = False
        try:
            await session.catch_up()
            async with aclosing(self.runs.drive(job, attended=True)) as actions:
                async for action in actions:
                    has_begun = True
                    await self.take(session, action)
        except VictorError as error:
            if job is self._job and not has_begun:
                raise
            self.complain(error)
            if not session.state.seq:
                session.state.result = str(error)
                session.state.stop("failed")
        finally:
            session.is_driven = False
