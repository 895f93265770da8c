"""The setting that gives each member of a team a folder of its own."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from victor.errors import ConfigurationError
from victor.journal.plain import plain
from victor.runtime.bridge import in_thread
from victor.runtime.context import RunContext, runtime_of
from victor.runtime.run import Run
from victor.runtime.signals import Failure, Stop
from victor.workspaces.changes import read_changes
from victor.workspaces.git import WorkspaceError
from victor.workspaces.layout import WorkspaceLayout, create_layout
from victor.workspaces.manager import WorkspaceManager, file_work
from victor.workspaces.notes import ANSWER, CHANGES, LAYOUT, OWNER, is_inherited, layout_of, note

T = TypeVar("T")


@dataclass(frozen=True)
class WorkspaceIsolation:
    """Members work on copies of `root`, and `Changes.of(team_output)` offers what they did.

    `directory` is where runs keep their files, by default `.victor/workspaces` in `root`.
    Relative paths start from the config's `workspace`, or else from the current folder.
    `ignore` holds gitignore patterns of untracked files that are neither copied nor offered.
    They outrank the project's own, so `!name` brings an ignored file along.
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
                note(ANSWER, await manager.work_of(runtime.key, layout.base))
            )
            await _report(team)
        runtime.run.journal.append(note(CHANGES, team.details["workspace"]))
        return result

    async def _layout(self, run: Run) -> WorkspaceLayout:
        layout = layout_of(run.journal)
        if layout is None:
            settings = run.node.member_config("")["configurable"]
            layout = await in_thread(self._create, run.journal.run, settings)
            run.journal.append(note(LAYOUT, layout))
        with file_work(run):
            layout.check_visible()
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
            return create_layout(root, directory, run, self.ignore, store)
        except WorkspaceError as error:
            raise ConfigurationError(str(error)) from error


async def _report(team: RunContext) -> None:
    await runtime_of(team).run.journal.flush()
    team.details["workspace"] = plain(await in_thread(read_changes, runtime_of(team).run.journal))


def _absolute(here: Path, path: str | Path) -> Path:
    return (here / Path(path).expanduser()).resolve()
