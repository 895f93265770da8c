"""Follows a live run: which assignment has which folder, and whose work it starts from."""

from __future__ import annotations

import asyncio
import itertools
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING

from msgspec.structs import replace

from victor.runtime.assignment import AssignmentHook
from victor.runtime.bridge import in_thread
from victor.runtime.signals import Stop
from victor.workspaces.folders import Folder
from victor.workspaces.git import WorkspaceError, file_errors, slug
from victor.workspaces.layout import WorkspaceLayout
from victor.workspaces.merging import merge
from victor.workspaces.notes import FILES, Files, files_of, note

if TYPE_CHECKING:
    from victor.runtime.assignment import Assignment, Result
    from victor.runtime.assignment_context import AssignmentContext
    from victor.runtime.run import Run
    from victor.runtime.team import TeamRuntime

_enclosing: ContextVar[AssignmentContext | None] = ContextVar("victor_workspace", default=None)


@contextmanager
def file_work(run: Run) -> Iterator[None]:
    """Files that cannot be used pause the run. No member is to blame, and none goes on without."""
    try:
        with run.activity.working(), file_errors():
            yield
    except WorkspaceError as error:
        run.halt(stop := Stop("paused", str(error)))
        raise stop from error


class WorkspaceManager(AssignmentHook):
    """An assignment starts from the work that it comes `after`, and from its member's earlier work.

    One that is asked inside another also starts from that one's files, and is merged back into
    them: at once for a supervisor, and at its end for a nested team, whose members start alike.
    """

    def __init__(self, run: Run, layout: WorkspaceLayout) -> None:
        self._run = run
        self._layout = layout
        self._files = files_of(run.journal)
        self._busy = {files.folder for files in self._files.values() if not files.done}
        self._finished: defaultdict[str, dict[str, list[str]]] = defaultdict(dict)
        """The snapshots that assignments ended with, by their team's key and their member."""
        self._teams: dict[str, TeamRuntime] = {}
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @asynccontextmanager
    async def around(self, ctx: AssignmentContext, assignment: Assignment) -> AsyncIterator[None]:
        outer = _enclosing.get()
        outer = outer if outer and outer.run is self._run else None
        self._teams[ctx.team.key] = ctx.team
        if ctx.key not in self._files:
            with file_work(self._run):
                await self._start(ctx, assignment, outer)
        files = self._files[ctx.key]
        if files.folder:
            folder = Folder(self._layout, files.folder)
            ctx.configure(workspace=str(folder.workspace), victor_copy=folder)
        if files.folder and not files.done:
            with file_work(self._run):
                await self._open(ctx.key)
        token = _enclosing.set(ctx)
        try:
            yield
        finally:
            _enclosing.reset(token)
        if not files.done:
            with file_work(self._run):
                await self._finish(ctx, outer)
        self._own(ctx).append(self._files[ctx.key].now)

    @asynccontextmanager
    async def folder_of(self, result: Result) -> AsyncIterator[str]:
        """Lend a folder with the files of `result`. What is written there is not offered."""
        files = self._files[result.key]
        name = self._free_folder(files.member)
        try:
            folder = Folder(self._layout, name)
            with file_work(self._run):
                await self._run.journal.flush()
                await in_thread(folder.lay_out, files.now, "lent")
            yield str(folder.workspace)
        finally:
            self._busy.discard(name)

    async def work_of(self, team: str, start: str) -> str:
        """The work that a finished team's answer rests on, or else all that its members did."""
        context, finished = self._teams.pop(team, None), self._finished.pop(team, {})
        basis = [self._files[key].now for key in context.basis if key] if context else []
        works = basis or itertools.chain(*finished.values())
        return await in_thread(merge, self._layout.snapshots, [start, *works])

    def _own(self, ctx: AssignmentContext) -> list[str]:
        return self._finished[ctx.team.key].setdefault(ctx.member.id, [])

    async def _start(
        self, ctx: AssignmentContext, assignment: Assignment, outer: AssignmentContext | None
    ) -> None:
        sources = [self._files[outer.key].now if outer else self._layout.first]
        sources += [self._files[result.key].now for result in assignment.after if result.key]
        # Items are independent, and which of them finish first is a matter of timing.
        if (not ctx.team.has_items or assignment.remember) and not assignment.afresh:
            sources += self._own(ctx)
        start = await in_thread(merge, self._layout.snapshots, sources)
        files = Files(member=ctx.path, team=ctx.team.key, start=start, now=start)
        if _needs_folder(ctx):
            files = replace(files, folder=self._free_folder(ctx.path), laid=start)
        self._note(ctx.key, files)

    def _free_folder(self, member: str) -> str:
        names = (slug(member) + (f"-{n}" if n > 1 else "") for n in itertools.count(1))
        self._busy.add(name := next(name for name in names if name not in self._busy))
        return name

    async def _open(self, key: str) -> None:
        files = self._files[key]
        folder = Folder(self._layout, files.folder)
        if folder.holds(files.claim(key)):
            await in_thread(folder.unlock)
            await self._save(key)
        else:
            await self._lay_out(key)

    async def after_call(self, ctx: AssignmentContext, read_only: bool) -> None:
        key = ctx.key
        if not self._files[key].folder or self._files[key].done:
            return
        if read_only:
            self._note(key, self._files[key])  # Tells a fork that the snapshot still holds.
            return
        # The run has been told to pause, and the call's result must still be recorded.
        with suppress(Stop), file_work(self._run):
            async with self._locks[key]:
                await self._save(key)

    async def _finish(self, ctx: AssignmentContext, outer: AssignmentContext | None) -> None:
        async with self._locks[ctx.key]:
            await self._save(ctx.key)
            files = self._files[ctx.key]
            now = await self.work_of(ctx.key, files.now)
            if outer and outer.key != ctx.team.key and now != files.start:
                await self._hand_back(now, outer.key)
            self._note(ctx.key, replace(files, now=now, done=True))
            self._busy.discard(files.folder)

    async def _hand_back(self, work: str, key: str) -> None:
        async with self._locks[key]:
            if self._files[key].done:
                return
            await self._save(key)
            files = self._files[key]
            merged = await in_thread(merge, self._layout.snapshots, [files.now, work])
            if merged != files.now:
                self._note(key, replace(files, now=merged, laid=merged if files.folder else ""))
                if files.folder:
                    await self._lay_out(key, in_use=True)

    async def _save(self, key: str) -> None:
        """Noted even if nothing has changed, so that a fork knows as much."""
        files = self._files[key]
        if files.folder and not files.done:
            folder = Folder(self._layout, files.folder)
            if not folder.holds(files.claim(key)):
                raise WorkspaceError(f"{folder.path} is gone. Resume to restore its last snapshot.")
            now = await in_thread(folder.capture, files.now, files.member)
            if now != files.now:
                replaced = await in_thread(folder.replaced, files.now, now, files.replaced)
                files = replace(files, now=now, replaced=replaced)
            self._note(key, files)

    async def _lay_out(self, key: str, *, in_use: bool = False) -> None:
        # The journal must say that the folder's last work is safe before that work is replaced.
        await self._run.journal.flush()
        files = self._files[key]
        folder = Folder(self._layout, files.folder)
        await in_thread(folder.lay_out, files.now, files.claim(key), in_use=in_use)

    def _note(self, key: str, files: Files) -> None:
        self._files[key] = files
        self._run.journal.append(note(FILES, files, key))


def _needs_folder(ctx: AssignmentContext) -> bool:
    """A nested team, or a model without tools, only passes files on."""
    from victor.members.member import Member

    member = ctx.member
    return not isinstance(member, Member) or bool(
        member.tools or (member.agent and not member.team)
    )
