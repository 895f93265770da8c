"""The approver of a run at which a person sits."""

import asyncio
from collections.abc import Mapping
from typing import Any

from victor.journal.decisions import ActionRequest


class Attendant:
    """Keeps a run live while its requests wait, and spares local answers the inbox's poll."""

    def __init__(self) -> None:
        self._waiting: dict[str, asyncio.Future[Mapping[str, Any]]] = {}

    async def approve(self, request: ActionRequest) -> Mapping[str, Any]:
        """The run cancels this call when an answer reaches it another way."""
        answer = self._waiting[request["id"]] = asyncio.get_running_loop().create_future()
        try:
            return await answer
        finally:
            self._waiting.pop(request["id"], None)

    def deliver(self, request: str, decision: Mapping[str, Any]) -> None:
        if (answer := self._waiting.get(request)) and not answer.done():
            answer.set_result(decision)
