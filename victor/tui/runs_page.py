"""The screen that lists a store's runs."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Footer, OptionList, Static

from victor.runs import Job, RunSummary
from victor.teamfiles import find_team_files
from victor.tui import look
from victor.tui.base import Page
from victor.tui.dialogs import Ask, Choose
from victor.tui.look import MUTED

MOST_RUNS = 200
_POLL = 1.0


class RunsPage(Page):
    DEFAULT_CSS = """
    RunsPage {
        #title { height: 2; padding: 0 1; background: $surface; }
        OptionList, #empty { height: 1fr; margin: 1; background: $background; }
        OptionList { text-wrap: nowrap; text-overflow: ellipsis; scrollbar-size-vertical: 1; }
        OptionList:focus { background-tint: transparent; }
        #empty { content-align: center middle; text-align: center; }
    }
    """
    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "open", "Open", priority=True),
        Binding("n", "new", "New run"),
        Binding("r", "open(True)", "Resume"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._runs: Sequence[RunSummary] = ()
        self._rows: list[Text] | None = None
        self._list = OptionList(compact=True)
        hint = (
            "" if self.victor.thread else "\n\nPress n to give a team a task, or to see the demo."
        )
        self._empty = Static(f"No runs yet.{hint}", id="empty")

    def compose(self) -> ComposeResult:
        store = look.line(self.victor.runs.name, MUTED)
        self._empty.display = False
        yield Static(Text.assemble(("victor", "bold"), " runs\n", store), id="title")
        yield from (self._list, self._empty, Footer(compact=True))

    def on_mount(self) -> None:
        self.attempt(self._keep_current())

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return bool(self._runs) if action == "open" else action != "new" or not self.victor.thread

    def on_option_list_option_selected(self) -> None:
        self.action_open()

    def action_open(self, resume: bool = False) -> None:
        if (index := self._list.highlighted) is not None:
            run = self._runs[index]
            self.victor.show(run, resume=resume and not (run.final or run.is_live))

    def action_new(self) -> None:
        self.attempt(self._new())

    async def _new(self) -> None:
        files = await asyncio.to_thread(find_team_files, Path())
        teams = [(str(file.path), file.description or file.name) for file in files]
        teams += [("demo", "scripted models, no key needed"), ("other…", "a path, or file.py:team")]
        options = [
            look.line(f"{name}  ", "bold") + look.gist(about, MUTED) for name, about in teams
        ]
        chosen = await self.app.push_screen_wait(Choose("Which team?", options))
        if chosen == len(files):
            self.victor.start(await asyncio.to_thread(_demo))
        elif chosen is not None:
            team: str | None = teams[chosen][0]
            if chosen > len(files):
                team = await self.app.push_screen_wait(Ask("Team file, or file.py:team"))
            if team and (task := await self.app.push_screen_wait(Ask(f"Task for {team}"))):
                self.victor.start(Job.new(team, task))

    async def _keep_current(self) -> None:
        while True:
            runs = await self.victor.runs.list(thread=self.victor.thread, limit=MOST_RUNS)
            rows = [_row(run, self.victor.clock()) for run in runs]
            if rows != self._rows:
                at = self._list.highlighted
                chosen = None if at is None else self._runs[at].id
                self._runs, self._rows = runs, rows
                self._list.set_options(rows)
                self._list.highlighted = next((i for i, r in enumerate(runs) if r.id == chosen), 0)
                self._list.display, self._empty.display = bool(runs), not runs
                self._list.focus()
                self.refresh_bindings()
            await asyncio.sleep(_POLL)


def _demo() -> Job:
    from victor.runs.demo import new_job  # It brings LangGraph, which takes a second.

    return new_job(Path())


def _row(run: RunSummary, now: float) -> Text:
    waiting = f" {run.waiting} to answer " if run.waiting and run.state != "cancelled" else ""
    due = run.due or 0
    return Text.assemble(
        look.fit(look.badge(run.state), 12),
        (f"{run.id[:8]} {_age(now - run.updated):>4}  ", MUTED),
        look.fit(look.line(run.team, "bold"), 14),
        " ",
        (waiting, "reverse yellow"),
        " " * bool(waiting),
        (f"due in {_age(max(due - now, 60))}  " if due > now else "", "yellow"),
        look.gist(run.task),
    )


def _age(seconds: float) -> str:
    for unit, length in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds >= length:
            return f"{seconds // length:.0f}{unit}"
    return "now"
