"""The setting that gives each member of a team a folder of its own."""

import socket
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from victor.errors import ConfigurationError
from victor.journal.journal import Journal
from victor.journal.pages import open_pages
from victor.journal.plain import plain
from victor.journal.records import Noted
from victor.runtime.bridge import in_thread
from victor.runtime.context import RunContext, runtime_of
from victor.runtime.run import Run
from victor.runtime.signals import Failure, Stop
from victor.workspaces.changes import read_changes
from victor.workspaces.delivery import mark_unapplied, pending
from victor.workspaces.git import WorkspaceError, file_errors
from victor.workspaces.layout import WorkspaceLayout, create_layout
from victor.workspaces.manager import WorkspaceManager, file_work
from victor.workspaces.notes import (
    ANSWER,
    CHANGES,
    LAYOUT,
    OWNER,
    files_of,
    is_discarded,
    is_inherited,
    layout_of,
    note,
    report_layout,
)
from victor.workspaces.shelter import is_sheltered, shelter

T = TypeVar("T")


@dataclass(frozen=True)
class WorkspaceIsolation:
    """Members work on copies of a folder, and `Changes.of(team_output)` offers what they did.

    Give it to the outermost team as `workspace`. Relative paths start from the config's
    `workspace`, or else from the current folder.

    Args:
        root: Your folder.
        directory: Where runs keep their files, by default `.victor/workspaces` in `root`.
        ignore: More gitignore patterns, relative to the top of the repository, for untracked files
            that are neither copied nor offered. They outrank the project's own, so `!name` brings
            an ignored file along.

    Raises:
        ConfigurationError: `ignore` is a string, and not a list.
    """

    root: str | Path = "."
    directory: str | Path | None = None
    ignore: Sequence[str] = ()

    def __post_init__(self) -> None:
        if isinstance(self.ignore, str):
            raise ConfigurationError(f"ignore takes a list of patterns: [{self.ignore!r}].")

    async def enclose(self, team: RunContext, formation: Callable[[RunContext], Awaitable[T]]) -> T:
        runtime = runtime_of(team)
        if recorded := runtime.noted(CHANGES):
            # Every member has finished, so this replay needs no files.
            team.details["workspace"] = recorded
            return await formation(team)
        layout = await self._layout(runtime.run)
        manager = WorkspaceManager(runtime.run, layout)
        runtime.defaults["hooks"] = (*runtime.defaults.get("hooks", ()), manager)
        try:
            result = await formation(team)
        except (Failure, Stop):
            with suppress(WorkspaceError):
                await _report(team)
            raise
        with file_work(runtime.run):
            runtime.run.journal.append(
                note(ANSWER, await manager.work_of(runtime.key, layout.first))
            )
            await _report(team)
        runtime.run.journal.append(note(CHANGES, team.details["workspace"]))
        return result

    async def _layout(self, run: Run) -> WorkspaceLayout:
        layout = layout_of(run.journal)
        if layout is None:
            settings = run.node.member_config("")["configurable"]
            last = await _last_run(run)
            if last and await is_discarded(last):
                last = None
            if last:
                with file_work(run):
                    await in_thread(_require_within_reach, last)
            layout = await in_thread(self._create, run.journal.run, settings)
            if last:
                with file_work(run):
                    layout = await in_thread(_follow, last, layout)
            run.journal.append(note(LAYOUT, layout))
        with file_work(run):
            _check_visible(run.journal, layout)
            if is_inherited(run.journal):
                layout = await in_thread(layout.copy_for, run.journal.run)
                run.journal.append(note(LAYOUT, layout))
                run.journal.append(note(OWNER, run.journal.run))
        return layout

    def _create(self, run: str, settings: Mapping[str, Any]) -> WorkspaceLayout:
        here = Path(settings.get("workspace") or ".")
        root = _absolute(here, self.root)
        if not root.is_dir():
            raise ConfigurationError(f"The workspace's root, {root}, is not a folder.")
        directory = _absolute(here, self.directory or root / ".victor" / "workspaces")
        store = Path(settings["victor_store"]).resolve() if "victor_store" in settings else None
        try:
            layout = create_layout(root, directory, run, self.ignore, store)
        except WorkspaceError as error:
            raise ConfigurationError(str(error)) from error
        # A run that the command starts in a subfolder has its files apart from the store.
        if store and is_sheltered(store.parent) and not self.directory:
            shelter(directory.parent)
        return layout


async def _last_run(run: Run) -> Journal | None:
    """The latest earlier run of the conversation that had a workspace."""
    conversation, back = run.conversation, 0
    if conversation is None:
        return None
    turn = conversation.current
    while True:
        for past in reversed(turn.runs):
            if past.get(Noted, "", LAYOUT):
                # A copied thread has the journal itself, and a fork finds it where the link says.
                for thread in (run.journal.pages.thread, past.link.thread):
                    journal = Journal(open_pages(run.node.saver, thread), past.link.run)
                    if await journal.refresh():
                        return journal
        if not await conversation.reach(back):
            return None
        turn, back = conversation.earlier[back], back + 1


def _require_within_reach(last: Journal) -> None:
    """Members remember the last run's changes, so they must not go on without them unasked."""
    earlier = layout_of(last)
    assert earlier
    is_elsewhere = earlier.host != socket.gethostname() and not earlier.is_visible()
    if is_elsewhere and (earlier.start or _authors(last)):
        raise WorkspaceError(
            f"This run builds on the changes of the last one, which are at {earlier.home} on "
            f"{earlier.host}. Resume it there, or put them here. To go on without them, run "
            f"`victor discard {last.run}` first."
        )


def _follow(last: Journal, layout: WorkspaceLayout) -> WorkspaceLayout:
    """Files that are gone from this machine were discarded, and the user's own stand alone."""
    changes = read_changes(last)
    return changes.hand_on(layout) if changes and changes.layout.top == layout.top else layout


def _authors(journal: Journal) -> list[str]:
    return sorted({x.member for x in files_of(journal).values() if x.now != x.start})


def _check_visible(journal: Journal, layout: WorkspaceLayout) -> None:
    try:
        layout.check_visible()
    except WorkspaceError as error:
        authors = _authors(journal)
        lost = f" and the changes of {', '.join(authors)}" if authors else ""
        raise WorkspaceError(
            f"{error} If it was deleted, as `git clean -x` does, then its copy of your project"
            f"{lost} cannot be had again, and you need a new run. Your own files are untouched."
        ) from None


async def _report(team: RunContext) -> None:
    journal = runtime_of(team).run.journal
    await journal.flush()
    changes = await in_thread(read_changes, journal)
    team.details["workspace"] = plain(changes)
    if changes:
        left = await in_thread(pending, changes.layout, changes.snapshot)
        is_unapplied = bool(left or (changes.unfinished and not changes.accepted))
        with file_errors():
            mark_unapplied(changes.layout, is_unapplied)
        if is_unapplied:
            await report_layout(journal, changes.layout)


def _absolute(here: Path, path: str | Path) -> Path:
    return (here / Path(path).expanduser()).resolve()
