"""The setting that gives each member of a team a folder of its own."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from victor.errors import ConfigurationError
from victor.journal.records import plain
from victor.runtime.bridge import in_thread
from victor.runtime.signals import Failure, Stop
from victor.workspaces.changes import read_changes
from victor.workspaces.crew import Crew, file_work
from victor.workspaces.git import WorkspaceError
from victor.workspaces.notes import CHANGES, SITE, note, site_of
from victor.workspaces.site import Site, create_site

if TYPE_CHECKING:
    from victor.runtime.context import RunContext
    from victor.runtime.run import Run

T = TypeVar("T")


@dataclass(frozen=True)
class WorkspaceIsolation:
    """Members work on copies of `root`, and `Changes.of(team_output)` offers what they did.

    `directory` is where runs keep their files, by default `.victor/workspaces` in `root`.
    `ignore` holds gitignore patterns of untracked files that are neither copied nor offered.
    """

    root: str | Path = "."
    directory: str | Path | None = None
    ignore: Sequence[str] = ()

    def __post_init__(self) -> None:
        if isinstance(self.ignore, str):
            raise ConfigurationError(f"ignore takes a list of patterns: [{self.ignore!r}].")

    async def enclose(self, team: RunContext, formation: Callable[[RunContext], Awaitable[T]]) -> T:
        if recorded := team.recall(CHANGES):
            # Every member has finished, so this replay needs no files.
            team.details["workspace"] = recorded
            return await formation(team)
        team.surround = Crew(team.run, await self._site(team.run)).surround
        try:
            result = await formation(team)
        except (Failure, Stop):
            with suppress(WorkspaceError):
                await _report(team)
            raise
        with file_work(team.run):
            await _report(team)
        team.run.journal.append(note(CHANGES, team.details["workspace"]))
        return result

    async def _site(self, run: Run) -> Site:
        site = site_of(run.journal)
        if site is None:
            store = run.host.member_config("")["configurable"].get("victor_store")
            site = await in_thread(self._create, run.journal.run, store)
            run.journal.append(note(SITE, site))
        with file_work(run):
            site.check_visible()
        return site

    def _create(self, run: str, store: str | None) -> Site:
        root = _absolute(self.root)
        if not root.is_dir():
            raise ConfigurationError(f"The workspace's root, {root}, is not a folder.")
        directory = _absolute(self.directory or root / ".victor" / "workspaces")
        return create_site(root, directory, run, self.ignore, _absolute(store) if store else None)


async def _report(team: RunContext) -> None:
    await team.run.journal.flush()
    team.details["workspace"] = plain(await in_thread(read_changes, team.run.journal))


def _absolute(path: str | Path) -> Path:
    return Path(path).expanduser().resolve()
