"""The approver of a run at which a person sits."""

from __future__ import annotations

import asyncio
import copy
import os
import pwd
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from victor.journal.decisions import ActionRequest

if TYPE_CHECKING:
    from victor.teams.unified_coordinator import UnifiedTeamCoordinator


def login() -> str:
    """The account that runs this process. `$USER` is not asked, since anyone can set it."""
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return f"uid {os.getuid()}"


def signed(decision: Mapping[str, Any]) -> dict[str, Any]:
    """`decision` as given by the person at this terminal."""
    return {**decision, "by": login()}


class InteractiveApprover:
    """Keeps a run live while its requests wait, and spares local answers the inbox's poll."""

    def __init__(self) -> None:
        self._waiting: dict[str, asyncio.Future[Mapping[str, Any] | None]] = {}
        self._deferred: set[str] = set()

    def attach(self, team: UnifiedTeamCoordinator) -> UnifiedTeamCoordinator:
        """A copy of `team` that waits here for whatever its own approver leaves open."""
        from victor.runtime.bridge import call_user

        async def approve(request: ActionRequest) -> Mapping[str, Any] | None:
            decision: Mapping[str, Any] | None = None
            if team.approver:
                decision = await call_user(team.approver, request)
            return await self._wait(request["id"]) if decision is None else decision

        attended = copy.copy(team)
        attended.approver = approve
        return attended

    def deliver(self, request: str, decision: Mapping[str, Any] | None) -> None:
        if (answer := self._waiting.get(request)) and not answer.done():
            answer.set_result(decision)

    def defer(self, request: str) -> None:
        self._deferred.add(request)
        self.deliver(request, None)

    async def _wait(self, request: str) -> Mapping[str, Any] | None:
        """The run cancels this when an answer reaches it another way."""
        if request in self._deferred:
            return None
        answer = self._waiting[request] = asyncio.Future[Mapping[str, Any] | None]()
        try:
            return await answer
        finally:
            self._waiting.pop(request, None)
