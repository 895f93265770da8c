"""The connection of one assignment to an MCP server, and what each way of failing means."""

import asyncio
import json
import os
import re
import tempfile
from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

import httpx2
from fastmcp import Client
from fastmcp.client.transports import SSETransport, StdioTransport, StreamableHttpTransport
from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt
from mcp import MCPError, types

from victor.environment import fill_in
from victor.errors import ConfigurationError
from victor.journal.content import text_of
from victor.runtime.assignment import Refusal
from victor.runtime.signals import OutcomeUnknown
from victor.text import describe, redact
from victor.tools.mcp.elicitation import Questions, ask, question_for
from victor.tools.mcp.results import content_of
from victor.tools.mcp.settings import ServerSettings

_START_SECONDS = 120
_LOG_TAIL = 1000
_DENIALS: Mapping[int | None, str] = {
    401: "It needs a login (HTTP 401). Give it a valid token in `headers`.",
    403: "It denies access (HTTP 403). Give it a token with more rights in `headers`.",
}
# The client makes these up itself when no answer, or no readable one, arrives.
_UNANSWERED = (types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT)
_UNREADABLE = (types.PARSE_ERROR, types.INVALID_REQUEST)


@dataclass(eq=False)
class _Attempt:
    questions: Questions = field(default_factory=Questions)
    status: int | None = None
    """The HTTP status of the call itself, which the client's errors leave out."""
    session_expired: bool = False


_attempt: ContextVar[_Attempt | None] = ContextVar("victor_mcp_attempt", default=None)


class Connection:
    """Connects at first use, and anew after the connection or its session was lost."""

    def __init__(self, server: ServerSettings) -> None:
        self.tools: list[types.Tool] = []
        """What the server listed on connecting."""
        self._server = server
        self._name = _name_of(server)
        self._url = ""
        self._sessions = AsyncExitStack()
        self._client: Client[Any] | None = None
        self._connecting = asyncio.Lock()
        self._secrets: list[str] = []
        self._under_way: set[_Attempt] = set()
        self._denial = ""

    async def aclose(self) -> None:
        await self._sessions.aclose()

    async def client(self) -> Client[Any]:
        async with self._connecting:
            self._client = self._client or await self._connect()
            return self._client

    async def call(self, name: str, args: dict[str, Any], *, may_renew: bool = True) -> Any:
        """The result of a call that succeeded.

        Raises:
            Refusal: The server turned the call down, or reported that it failed.
            OutcomeUnknown: It may have taken effect.
            GraphInterrupt: The server has a question for a person, and the call has ended.
        """
        client, attempt = await self.client(), _Attempt()
        try:
            result = await self._send(client, attempt, name, args)
        except GraphInterrupt:
            raise
        except Exception as error:
            failure = self._failure(name, attempt, error)
            is_lost = attempt.session_expired or isinstance(failure, OutcomeUnknown)
            if is_lost and self._client is client:
                self._client = None
            if attempt.session_expired and may_renew:
                return await self.call(name, args, may_renew=False)
            raise failure from None
        if result is None:
            return await self.call(name, args)
        if result.is_error:
            text = text_of(content_of(result)) or f"{name} reported an error, with no reason."
            raise Refusal(redact(text, self._secrets))
        return result

    async def _send(
        self, client: Client[Any], attempt: _Attempt, name: str, args: dict[str, Any]
    ) -> types.CallToolResult | None:
        """None where the call was lost while a person answered its question."""
        token = _attempt.set(attempt)
        call = asyncio.Task(client.call_tool_mcp(name, args))
        _attempt.reset(token)
        self._under_way.add(attempt)
        try:
            while True:
                asked = asyncio.Task(attempt.questions.unanswered.get())
                await asyncio.wait([call, asked], return_when=asyncio.FIRST_COMPLETED)
                if call.done():
                    return call.result()
                question, place = asked.result()
                said = await ask(question)
                if call.done() and call.exception():
                    return None
                if not place.done():
                    place.set_result(said)
        finally:
            asked.cancel()
            call.cancel()
            await asyncio.gather(call, return_exceptions=True)
            self._under_way.discard(attempt)
            attempt.questions.give_up()

    def _failure(self, name: str, attempt: _Attempt, error: Exception) -> Exception:
        """A call counts as not carried out only on the server's own word."""
        status = attempt.status
        if denial := _DENIALS.get(status):
            return Refusal(f"The MCP server {self._name} did not run {name}. {denial}")
        reason = (f"HTTP {status}. " if status and status >= 300 else "") + self._describe(error)
        if not (isinstance(error, MCPError) and _is_answer(error, status)):
            return OutcomeUnknown(
                f"The MCP server {self._name} gave no result for {name}. {reason}"
            )
        if error.code == types.URL_ELICITATION_REQUIRED:
            with suppress(ValueError, IndexError):
                data = types.ElicitationRequiredErrorData.model_validate(error.data)
                return GraphInterrupt([Interrupt(question_for(data.elicitations[0]))])
        return Refusal(f"The MCP server {self._name} refused {name}. {reason}")

    async def _answer(self, message: str, kind: Any, params: Any, context: Any) -> Any:
        """Before protocol 2026-07-28, a question does not say which call it belongs to."""
        own = _attempt.get()
        attempts = {own} if own in self._under_way else self._under_way
        if len(attempts) != 1:
            raise RuntimeError("A person can be asked only while one call runs. Call it alone.")
        [attempt] = attempts
        assert attempt
        return await attempt.questions.answer(params)

    async def _note_status(self, response: httpx2.Response) -> None:
        request, status = response.request, response.status_code
        self._denial = _DENIALS.get(status, self._denial)
        if (attempt := _attempt.get()) and request.method == "POST":
            if json.loads(await request.aread()).get("method") != "tools/call":
                return
            attempt.status = status
            has_session = "mcp-session-id" in request.headers
            attempt.session_expired = has_session and status == HTTPStatus.NOT_FOUND

    def _http_client(self, *args: Any, **settings: Any) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(*args, **settings, event_hooks={"response": [self._note_status]})

    async def _connect(self) -> Client[Any]:
        server, self._denial = self._server, ""
        # A server's own messages would garble the terminal. They matter only if it fails to start.
        log = self._sessions.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
        transport: StdioTransport | StreamableHttpTransport | SSETransport
        if server.url:
            self._url = self._filled(server.url)
            if not self._url.startswith(("http://", "https://")):
                raise ConfigurationError(f"{self._name} must give an http:// or https:// address.")
            headers = {name: self._filled(value) for name, value in server.headers.items()}
            if server.sse:
                transport = SSETransport(self._url, headers)
            else:
                transport = StreamableHttpTransport(self._url, headers, None, self._http_client)
        else:
            program, *args = map(self._filled, server.command)
            env = {name: self._filled(value) for name, value in server.env.items()}
            cwd = os.fspath(server.cwd or ".")
            transport = StdioTransport(program, args, env, cwd, keep_alive=False, log_file=log)
        client: Client[Any] = Client(
            transport,
            elicitation_handler=self._answer,
            timeout=server.timeout,
            init_timeout=_START_SECONDS,
        )
        try:
            await self._sessions.enter_async_context(client)
            self.tools = await client.list_tools()
        except Exception as error:
            log.seek(0)
            said = redact(log.read(), self._secrets)[-_LOG_TAIL:]
            reason = self._denial or self._describe(error)
            raise ConfigurationError(
                f"The MCP server {self._name} is not available. {reason}\n{said}".strip()
            ) from None
        return client

    def _describe(self, error: Exception) -> str:
        return describe(error, self._secrets).replace(self._url or self._name, self._name)

    def _filled(self, text: str) -> str:
        return fill_in(text, "An MCP server", self._secrets)


def _name_of(server: ServerSettings) -> str:
    """The program, or the address without its credentials and query."""
    if not server.url:
        return server.command[0]
    return re.sub(r"//[^/]*@|[?#].*", lambda match: "//" * ("@" in match[0]), server.url)


def _is_answer(error: MCPError, status: int | None) -> bool:
    """Whether the error is the server's. A gateway may fail after it has passed the call on."""
    if status is None:
        return error.code not in _UNANSWERED
    if 400 <= status < 500:
        return status != HTTPStatus.REQUEST_TIMEOUT
    return status == HTTPStatus.OK and error.code not in (*_UNANSWERED, *_UNREADABLE)
