"""Where a feature such as isolation takes part in every assignment."""

from __future__ import annotations

from contextlib import AbstractAsyncContextManager, nullcontext
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from victor.runtime.assignment import Assignment, Result
    from victor.runtime.seat import Seat


class AssignmentHook:
    """A team may have any number of these. Each overrides the steps that it needs."""

    def around(self, seat: Seat, assignment: Assignment) -> AbstractAsyncContextManager[None]:
        """Entered around all work of a member, replayed or not."""
        return nullcontext()

    async def after_call(self, seat: Seat, read_only: bool) -> None:
        """Follows each call that ran, before its result is recorded."""

    def folder_of(self, result: Result) -> AbstractAsyncContextManager[str] | None:
        """Lend a folder with the files of `result`, or return None to leave that to others."""
        return None
