"""The files that a run changed in its copies: to read, and to apply or discard."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from rich.console import RenderableType
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container
from textual.widgets import Footer, OptionList, Static

from victor.runs.changes import apply_changes, discard_changes, require_changes
from victor.streaming.wording import count
from victor.tui import look
from victor.tui.base import Page
from victor.tui.look import MUTED
from victor.tui.pieces import Aside, diff
from victor.tui.session import Session
from victor.tui.sheet import Sheet
from victor.tui.team import WIDE
from victor.workspaces import Changes, UnsafeApplyError
from victor.workspaces.snapshots import FileChange

_POLL = 0.5
_MOST_LINES = 5000
_LETTERS = {"added": ("A", "green"), "modified": ("M", "yellow"), "deleted": ("D", "red")}


@dataclass(frozen=True)
class Listing:
    """The team's files, with those of the members still at work, or else one member's."""

    changes: Changes
    files: Sequence[FileChange]
    warnings: Sequence[str]

    @classmethod
    async def of(cls, session: Session, member: str | None = None) -> "Listing | None":
        def read(changes: Changes) -> Listing:
            shown = changes if changes.accepted else changes.with_unfinished()
            files = shown.file_changes(member if member in shown.members else None)
            return cls(shown, files, shown.warnings())

        changes = await session.runs.changes(session.run)
        return await asyncio.to_thread(read, changes) if changes else None

    def summary(self) -> Text:
        left = sum(not file.applied for file in self.files)
        if not self.files:
            return look.line("No file changed", "bold")
        applied = "applied" if not left else f"{left} not applied" if left < len(self.files) else ""
        return look.dotted(
            look.line(f"{count(len(self.files), 'file')} changed ", "bold") + _lines(self.files),
            look.line(applied or "not applied", "yellow" if left else "green"),
        )


class ChangesPage(Page):
    DEFAULT_CSS = """
    ChangesPage {
        #title { height: auto; max-height: 6; padding: 0 1; background: $surface; }
        Container { height: 1fr; }
        OptionList, Sheet {
            border: round $foreground 25%;
            border-title-color: $foreground;
            background: $background;
            &:focus { border: heavy $primary; background-tint: transparent; }
        }
        OptionList {
            height: auto;
            max-height: 35%;
            text-wrap: nowrap;
            text-overflow: ellipsis;
            scrollbar-size-vertical: 1;
        }
        Sheet { height: 1fr; width: 1fr; }
        Container.wide { layout: horizontal; }
        .wide OptionList { width: 30%; height: 1fr; max-height: 100%; }
    }
    """
    AUTO_FOCUS = "OptionList"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("space", "choose", "Choose"),
        Binding("a", "apply", "Apply"),
        Binding("x", "discard", "Discard"),
        Binding("w", "whose", "Whose"),
        Binding("pagedown", "page(1)", show=False, priority=True),
        Binding("pageup", "page(-1)", show=False, priority=True),
        Binding("escape,v", "dismiss", "Back", key_display="esc"),
    ]

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._listing: Listing | None = None
        self._member: str | None = None
        self._chosen: set[str] = set()
        self._path = ""
        self._reading = asyncio.Lock()
        self._title, self._list, self._diff = Static(id="title"), OptionList(), Sheet()

    def compose(self) -> ComposeResult:
        yield from (self._title, Container(self._list, self._diff), Footer(compact=True))

    def on_mount(self) -> None:
        self._list.border_title = look.line("files", "bold")
        self.attempt(self._keep_current())

    def on_resize(self) -> None:
        self.query_one(Container).set_class(self.size.width >= WIDE, "wide")

    def on_option_list_option_highlighted(self) -> None:
        self.attempt(self._show_diff())

    def on_option_list_option_selected(self) -> None:
        self._diff.focus()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        listing = self._listing
        members = listing.changes.members if listing else {}
        return {
            "choose": bool(self._files),
            "apply": bool(self._files),
            "discard": listing is not None,
            "whose": len(members) > 1 or bool(listing and members and not listing.changes.accepted),
        }.get(action, True)

    def action_page(self, by: int) -> None:
        self._diff.scroll_relative(y=by * self._diff.size.height, animate=False)

    def action_choose(self) -> None:
        if file := self._file:
            self._chosen ^= {file.path}
            self._draw(file)

    def action_whose(self) -> None:
        members = [None, *(self._listing.changes.members if self._listing else ())]
        at = members.index(self._member) if self._member in members else 0
        self._member = members[(at + 1) % len(members)]
        self.attempt(self._read())

    def action_apply(self) -> None:
        self.attempt(self._apply())

    def action_discard(self) -> None:
        self.attempt(self._discard())

    @property
    def _files(self) -> Sequence[FileChange]:
        return self._listing.files if self._listing else ()

    @property
    def _file(self) -> FileChange | None:
        at = self._list.highlighted
        return None if at is None else self._files[at]

    async def _keep_current(self) -> None:
        state, seen = self._session.state, None
        while True:
            if seen != (now := (state.seq, state.status, len(state.requests))):
                seen = now
                await self._read()
            await asyncio.sleep(_POLL)

    async def _read(self) -> None:
        async with self._reading:
            listing = await Listing.of(self._session, self._member)
            file, self._listing = self._file, listing
            self._chosen &= {file.path for file in self._files}
            self._draw(file)
        await self._show_diff()

    def _draw(self, highlighted: FileChange | None) -> None:
        paths, state = [file.path for file in self._files], self._session.state
        self._list.set_options(_row(file, file.path in self._chosen) for file in self._files)
        if paths:
            path = highlighted.path if highlighted else ""
            self._list.highlighted = paths.index(path) if path in paths else 0
        title = look.dotted(
            look.line(state.team, "bold") + " " + look.badge(state.status),
            look.line(f"as {self._member} left them", "cyan") if self._member else "",
            self._listing.summary() if self._listing else "This run has no copies of files here",
            look.line(f"◆ {len(state.requests)} to answer", "yellow") if state.requests else "",
        )
        warnings = self._listing.warnings if self._listing else ()
        self._title.update(Text("\n").join([title, *(look.line(x, "yellow") for x in warnings)]))
        self.refresh_bindings()

    async def _show_diff(self) -> None:
        async with self._reading:
            listing, file, member = self._listing, self._file, self._member
            path, pieces = "", []
            if listing and file:
                patch = await asyncio.to_thread(listing.changes.diff, member, [path := file.path])
                pieces = _hunks(file, patch)
            if self._path != path:
                self._path, self._diff.border_title = path, look.line(path, "bold")
                self._diff.scroll_home(animate=False)
            self._diff.show(pieces)

    async def _apply(self) -> None:
        runs, run, member = self._session.runs, self._session.run, self._member
        paths = sorted(self._chosen)
        which = count(len(paths), "chosen file") if paths else "all changes"
        if not await self.confirm(f"Apply {which} to your folder?", "Yes, apply"):
            return
        try:
            written = await apply_changes(runs, run, paths=paths, member=member)
        except UnsafeApplyError as error:
            # The list includes unfinished work, which is applied only as one member's files.
            finished = await require_changes(runs, run)
            note = "\n".join([str(error), *(() if member else finished.warnings())])
            if not await self.confirm("Apply them anyway?", "Yes, force it", note):
                return
            written = await apply_changes(runs, run, paths=paths, member=member, force=True)
        self._chosen.clear()
        self.say(f"Changed {count(len(written), 'file')} in your folder.")
        await self._read()

    async def _discard(self) -> None:
        if await self.confirm("Discard these changes?", "Yes, delete all that is not applied"):
            await discard_changes(self._session.runs, self._session.run)
            self.say("Deleted the run's copies.")
            await self._read()


def _lines(files: Sequence[FileChange]) -> Text:
    added, removed = sum(f.added or 0 for f in files), sum(f.removed or 0 for f in files)
    return Text.assemble((f"+{added}", "green"), " ", (f"-{removed}", "red"))


def _row(file: FileChange, is_chosen: bool) -> Text:
    return Text.assemble(
        ("[x] ", "bold") if is_chosen else ("[ ] ", MUTED),
        _LETTERS[file.status],
        " ",
        look.line(file.path),
        "  ",
        ("binary", MUTED) if file.added is None else _lines([file]),
        ("  ✓ applied" * file.applied, "green"),
    )


def _hunks(file: FileChange, patch: bytes) -> list[RenderableType]:
    """Of git's header, only the modes say more than the list of files does."""
    head, at, hunks = patch.decode(errors="backslashreplace").partition("\n@@")
    modes = [Aside("", line) for line in head.split("\n") if line.startswith(("new ", "old "))]
    if not at:
        return [*modes, Aside("", "A binary file." if file.added is None else "No line changed.")]
    lines = f"@@{hunks}".replace("\r\n", "\n").split("\n")
    more = [Aside("… ", "`victor diff` prints the rest.")] * (len(lines) > _MOST_LINES)
    return [*modes, *diff("\n".join(lines[:_MOST_LINES])), *more]
