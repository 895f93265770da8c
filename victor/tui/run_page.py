"""The screen of one run, and what a person can do to it."""

import asyncio
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Footer, Static

from victor.errors import AnswerError, ConfigurationError
from victor.journal.records import Signature
from victor.runs import Job
from victor.runs.approver import signed
from victor.streaming import wording
from victor.streaming.entries import Request
from victor.tui import composer, look
from victor.tui.approval import ApprovalModal
from victor.tui.base import Page
from victor.tui.dialogs import Ask, Choose, Read
from victor.tui.pieces import cards, prose
from victor.tui.session import Session
from victor.tui.team import TeamView


class RunPage(Page):
    AUTO_FOCUS = ""
    DEFAULT_CSS = """
    RunPage > #changed {
        display: none;
        height: 1;
        padding: 0 1;
        text-wrap: nowrap;
        text-overflow: ellipsis;
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        # The app handles this key. Here it gets a place in the footer that is never cut off.
        Binding("m", "app.write", "Message", priority=True),
        Binding("a", "requests", "Answer"),
        Binding("v", "do('changes')", "Changes"),
        Binding("g", "do('grants')", "Grants"),
        Binding("p", "do('pause')", "Pause"),
        Binding("x", "do('cancel')", "Stop"),
        Binding("r", "do('resume')", "Resume"),
        Binding("o", "do('read')", "Open", show=False),
        Binding("c", "do('copy')", "Copy", show=False),
        Binding("s", "do('save')", "Save", show=False),
        Binding("R", "do('retry')", "Retry"),
        Binding("f", "do('fork')", "Fork"),
        Binding("l", "do('log')", "Log", show=False),
        Binding("i", "do('portfolio')", "Portfolio"),
        Binding("question_mark", "app.help", "Help"),
        Binding("escape", "app.runs", "Runs"),
    ]

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session, self.state = session, session.state
        self.runs, self.run = session.runs, session.run
        self._seen: set[str] = set()
        self._waiting: set[str] = set()
        self._offered: set[str] = set()
        self._pressed = -math.inf
        self._view = TeamView(self.state, clock=self.victor.clock)
        self._changed = Static(id="changed")
        self._has_copies = False
        self._summing_up = asyncio.Lock()
        self._summed_up: object = None

    def compose(self) -> ComposeResult:
        yield self._view
        yield self._changed
        yield Footer(compact=True)

    def on_mount(self) -> None:
        self.attempt(self.session.watch())
        self.set_interval(0.1, self._attend)

    def on_key(self, event: events.Key) -> None:
        self._pressed = time.monotonic()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        name = parameters[0] if action == "do" else action
        return name in self._possible() or action not in ("do", "requests")

    def action_requests(self) -> None:
        if self.is_active:
            modal = ApprovalModal(self.state, self._answer, self._grant, self._approvals)
            modal.hints = ["m message"]
            self.app.push_screen(modal)

    async def write(self) -> None:
        """Open the composer, with the lanes moved up so that it hides none of their lines."""
        view = self._view
        to = view.lanes.zoomed.path if view.lanes.zoomed else ""
        view.styles.padding = (0, 0, composer.HEIGHT - 1 - self._changed.display, 0)
        await self.app.push_screen(composer.Composer(self.session, self._follow_up, to))

    def on_screen_resume(self) -> None:
        if self.is_active:
            self._view.styles.padding = 0

    def action_do(self, name: str) -> None:
        self.attempt(getattr(self, f"_{name}")())

    def _possible(self) -> set[str]:
        state = self.state
        is_live = state.status in ("queued", "running")
        is_idle = not is_live and not self.session.is_driven
        return {
            name
            for names, holds in (
                ("requests", state.requests),
                ("grants", state.grants),
                ("log", state.root.entries),
                ("portfolio", any(n.kind.startswith("portfolio") for n in state.lanes.values())),
                ("pause", is_live),
                ("cancel", is_live or state.status in ("waiting", "crashed")),
                ("resume", is_idle and state.status != "completed"),
                ("fork", is_idle and state.seq),
                ("read copy save", state.status == "completed"),
                ("retry", state.status != "completed" and self._failed()),
                ("changes", self._has_copies),
            )
            if holds
            for name in names.split()
        }

    def _failed(self) -> list[str]:
        lanes = (lane for lane in self.state.root.below() if not lane.is_at_work)
        return [lane.path for lane in lanes if lane.ending in ("failed", "blocked", "stopped")]

    def _attend(self) -> None:
        """Show a new request unasked, but never over a dialog or to someone who presses keys."""
        if not self.app.is_running:
            # A page that was being replaced outlives the app's stack of screens.
            return
        if self._offered != (possible := self._possible()):
            self._offered = possible
            self.refresh_bindings()
            keys = "m follow up · o open · c copy · s save" if "copy" in possible else ""
            self.query_one("#outcome").border_subtitle = keys
        # A run's copies exist by the time that its first member starts.
        now = self.state.status, any(lane.count for lane in self.state.root.below())
        if self._summed_up != now:
            self._summed_up = now
            self.attempt(self._sum_up())
        # One that an approver or a grant answers at once is gone by the next look.
        earlier, self._waiting = self._waiting, set(self.state.requests)
        waiting = self._waiting
        if isinstance(modal := self.app.screen, ApprovalModal) and modal.request:
            self._seen = waiting
        elif (
            (waiting & earlier) - self._seen
            and self.is_active
            and self.state.status != "cancelled"
            and time.monotonic() > self._pressed + ApprovalModal.GUARD
        ):
            self._seen = waiting
            self.app.bell()
            self.action_requests()

    async def _answer(self, request: Request, decision: dict[str, Any]) -> None:
        if missing := await self.runs.answer(self.run, request.id, signed(decision), via="tui"):
            # The dialog shows this, and keeps the request open.
            raise AnswerError(wording.still_needs(missing))
        if self.state.status in ("waiting", "crashed"):
            self.action_do("resume")

    async def _approvals(self, request: Request) -> Sequence[Signature]:
        return await self.runs.approvals(self.run, request.record)

    async def _grant(self, request: Request) -> None:
        for name in request.record.question.offered:
            await self.session.set_grant(request.member, name, True)

    async def _grants(self) -> None:
        grants = sorted(self.state.grants)
        options = [look.line(f"{member} may always call {tool}") for member, tool in grants]
        chosen = await self.app.push_screen_wait(Choose("Withdraw a grant", options))
        if chosen is not None:
            await self.session.set_grant(*grants[chosen], False)

    async def _pause(self) -> None:
        await self.runs.pause(self.run)
        self.say("Pausing once the steps under way are recorded.")

    async def _cancel(self) -> None:
        is_live = self.state.status == "running"
        members = [lane.path for lane in self.state.root.below() if is_live and lane.is_at_work]
        options = ["Nothing", "The run, at once. A tool under way gets an unknown outcome"]
        options += (f"Only {member}. The others go on" for member in members)
        chosen = await self.app.push_screen_wait(Choose("Stop what?", [*map(look.line, options)]))
        if chosen == 1:
            await self.runs.cancel(self.run)
        elif chosen:
            await self.runs.stop_member(self.run, members[chosen - 2])

    async def _retry(self) -> None:
        members = self._failed()
        chosen = await self.app.push_screen_wait(Choose("Retry whom?", [*map(look.line, members)]))
        if chosen is not None:
            await self.runs.retry_member(self.run, members[chosen])
            if "resume" in self._possible():
                await self._resume()

    async def _changes(self) -> None:
        from victor.tui.changes import ChangesPage

        await self.app.push_screen_wait(ChangesPage(self.session))
        await self._sum_up()

    async def _sum_up(self) -> None:
        """Say what has changed, once no member can be changing it."""
        from victor.tui.changes import Listing

        async with self._summing_up:
            listing = await Listing.of(self.session)
        self._has_copies, edited = listing is not None, self.state.edited
        if listing:
            names = look.line(", ".join(file.path for file in listing.files))
            self._changed.update(look.dotted(listing.summary(), names))
        else:
            self._changed.update(look.line("Edited ", "bold") + look.line(", ".join(edited)))
        self._changed.display = self.state.has_ended and bool(listing or edited)

    async def _resume(self) -> None:
        await self.victor.resume(self.session)

    async def _log(self) -> None:
        await self._view.lanes.zoom(self.state.root)

    async def _portfolio(self) -> None:
        from victor.portfolio.tables import tables

        found = tables(await self.runs.history(self.run))
        pieces = [piece for t in found for piece in cards(t.title, t.columns, t.rows)]
        await self.app.push_screen_wait(Read("Portfolio", pieces))

    async def _read(self) -> None:
        await self.app.push_screen_wait(Read("Answer", prose(self.state.result)))

    async def _copy(self) -> None:
        self.app.copy_to_clipboard(self.state.result)
        self.say("Sent the answer to the terminal's clipboard.")

    async def _save(self) -> None:
        name = f"answer-{self.run.id[:8]}.md"
        if typed := await self.app.push_screen_wait(Ask("Save the answer as", name)):
            self.say(f"Saved {await asyncio.to_thread(_create, typed, self.state.result)}.")

    async def _follow_up(self, job: Job, draft: str) -> None:
        """The composer opens on the new run, since its user may still be typing."""
        self.victor.start(job).draft = draft
        await self.victor.action_write()

    async def _fork(self) -> None:
        steps = await self.runs.steps(self.run)
        options = [look.line("  0 the task alone")] + [
            look.line(f"{step.number:3} {step.member} ", "bold") + look.gist(step.text)
            for step in steps
        ]
        at = await self.app.push_screen_wait(Choose("Fork after step", options, len(steps)))
        if at is not None:
            self.victor.start(await self.runs.fork(self.run, at))


def _create(name: str, text: str) -> Path:
    """Never over a file that exists."""
    try:
        with (path := Path(name).expanduser()).open("x", encoding="utf-8") as file:
            file.write(text)
    except (OSError, ValueError, RuntimeError) as error:
        raise ConfigurationError(f"Nothing was saved: {error}. Try another name.") from error
    return path.resolve()
