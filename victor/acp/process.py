"""A running agent: its process, its connection and its session."""

import asyncio
import os
import sys
import tempfile
from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any, NamedTuple

from acp import PROTOCOL_VERSION, RequestError
from acp.connection import Connection

from victor.acp import reaper
from victor.acp.program import Program
from victor.journal.plain import as_text, plain
from victor.runtime.signals import Failure
from victor.text import shorten

PERMISSION = "session/request_permission"
UPDATE = "session/update"

_START_SECONDS = 120
_LOGIN_NEEDED = RequestError.auth_required().code
_LAST_WORDS = 1000


class Incoming(NamedTuple):
    """What the agent has sent. A request is answered through `reply`."""

    method: str
    params: Any
    reply: asyncio.Future[Any]


class AgentError(Failure):
    """The agent answered a request with an error."""


class AgentLost(Failure):
    """The agent's process has ended, or no longer answers."""


class AgentProcess(AsyncExitStack):
    """Once closed, or if Victor is killed, the agent ends with all that it has started."""

    def __init__(self, agent: Program, folder: Path) -> None:
        super().__init__()
        self._agent = agent
        self._folder = folder
        self.inbox: asyncio.Queue[Incoming | asyncio.Task[Any]] = asyncio.Queue()
        """All that the agent sends, in order. Its reader adds its own tasks as they end."""
        self.session = ""
        self.capabilities: Mapping[str, Any] = {}
        self.cost = 0.0
        """The agent's running total for its session, as far as that is on record."""
        self.servers: list[dict[str, Any]] = []

    async def start(self, argv: list[str], environment: Mapping[str, str]) -> None:
        self._log = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._process = process = await asyncio.create_subprocess_exec(
            *argv,
            stdin=PIPE,
            stdout=PIPE,
            stderr=self._log,
            cwd=self._folder,
            env=environment,
            start_new_session=True,
        )
        self._watcher: asyncio.subprocess.Process | None = None
        self.push_async_callback(self._end)
        assert process.stdin
        # The watcher keeps the agent's input open, or the agent could leave before its children
        # have been found.
        self._watcher = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", reaper.__file__, str(process.pid)),
            stdin=PIPE,
            stdout=DEVNULL,
            pass_fds=[process.stdin.get_extra_info("pipe").fileno()],
            start_new_session=True,
        )
        self._connection = Connection(self.receive, process.stdin, process.stdout)
        self.push_async_callback(self._disconnect)
        greeting = await self._set_up("initialize", protocolVersion=PROTOCOL_VERSION)
        self.capabilities = greeting.get("agentCapabilities") or {}

    async def open_session(self, earlier: str = "") -> bool:
        """Load the session `earlier`, or begin one, and make it ask. False if it is gone."""
        meta = self._agent.preset.meta
        where = {"cwd": str(self._folder), "mcpServers": self.servers, "_meta": meta}
        if not earlier:
            opened = await self._set_up("session/new", **where)
        elif not self.capabilities.get("loadSession"):
            return False
        else:
            try:
                opened = await self._set_up("session/load", sessionId=earlier, **where)
            except AgentError:
                return False
        self.session = earlier or opened["sessionId"]
        if (mode := self._agent.preset.mode) and mode not in _modes(opened):
            raise Failure(
                f"{self._agent.title} has no mode {mode!r}, so it cannot be made to ask before it "
                f"acts, and was given no work. It has: {', '.join(_modes(opened)) or 'none'}."
            )
        await self.keep_asking(None)
        # Loading a session plays its history again, which is on record already.
        for message in [self.inbox.get_nowait() for _ in range(self.inbox.qsize())]:
            if isinstance(message, Incoming) and message.method != UPDATE:
                self.inbox.put_nowait(message)
        return True

    async def keep_asking(self, current: str | None) -> None:
        """Put the session in the mode in which it asks, unless that is its `current` one."""
        if (mode := self._agent.preset.mode) and mode != current:
            await self._set_up("session/set_mode", sessionId=self.session, modeId=mode)

    async def prompt(self, content: list[dict[str, Any]]) -> Any:
        return await self._request("session/prompt", sessionId=self.session, prompt=content)

    async def cancel(self) -> None:
        with suppress(ConnectionError):
            await self._connection.send_notification("session/cancel", {"sessionId": self.session})

    async def receive(self, method: str, params: Any, is_notification: bool) -> Any:
        if method not in (PERMISSION, UPDATE) and not is_notification:
            raise RequestError.method_not_found(method)
        reply = self.post(method, params)
        return None if is_notification else await reply

    def post(self, method: str, params: Any) -> asyncio.Future[Any]:
        reply = asyncio.get_running_loop().create_future()
        self.inbox.put_nowait(Incoming(method, plain(params), reply))
        return reply

    async def _set_up(self, method: str, **params: Any) -> Any:
        try:
            async with asyncio.timeout(_START_SECONDS):
                return await self._request(method, **params)
        except TimeoutError:
            raise self._lost(f"did not answer {method} in {_START_SECONDS} s") from None

    async def _request(self, method: str, **params: Any) -> Any:
        agent = self._agent
        try:
            return await self._connection.send_request(method, params) or {}
        except ConnectionError:
            raise self._lost("ended unexpectedly") from None
        except RequestError as error:
            said = shorten(f"{error} {as_text(error.data or '')}".strip(), _LAST_WORDS)
            if error.code == _LOGIN_NEEDED:
                reason = f"{agent.title} needs a login ({said}). {agent.preset.login}"
                raise Failure(reason, "model") from None
            raise AgentError(f"{agent.title} refused {method}: {said}", "model") from None

    def _lost(self, what: str) -> Failure:
        log = self._log.fileno()
        words = os.pread(log, _LAST_WORDS, max(os.fstat(log).st_size - _LAST_WORDS, 0))
        return AgentLost(f"{self._agent.title} {what}. {words.decode(errors='replace')}".strip())

    async def _disconnect(self) -> None:
        # An agent that saw its requests fail would go on working, so it is ended first.
        reaper.end_tree(self._process.pid)
        with suppress(ConnectionError):
            await self._connection.close()

    async def _end(self) -> None:
        self.session = ""
        if self._watcher:
            with suppress(ProcessLookupError):
                self._watcher.kill()
            await self._watcher.communicate(b"")
        else:
            reaper.end_tree(self._process.pid)
        # A daemon that has left the tree may hold the pipes open for ever.
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                await self._process.communicate(b"")


def _modes(session: Mapping[str, Any]) -> list[str]:
    modes = [mode["id"] for mode in (session.get("modes") or {}).get("availableModes", ())]
    options = [o for o in session.get("configOptions") or () if o.get("category") == "mode"]
    return modes or [choice.get("value", "") for o in options for choice in o["options"]]
