"""A scripted HTTP server on 127.0.0.1 that each provider's real client can talk to."""

import json
import re
import socket
import struct
import threading
import uuid
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from langchain.chat_models import init_chat_model

from tests.support import (
    anthropic_wire,
    bedrock_wire,
    gemini_wire,
    ollama_wire,
    openai_wire,
    openrouter_wire,
    responses_wire,
)
from tests.support.replies import BadKey, HttpError, Overflow, RawCall, Refusal, Reply, Reset
from victor.testing import Call

__all__ = [
    "APIS",
    "KEY",
    "PROVIDERS",
    "BadKey",
    "HttpError",
    "Loopback",
    "Overflow",
    "RawCall",
    "Reply",
    "Request",
    "Reset",
]

KEY = "sk-loopback-0123456789abcdef"
PROVIDERS = (openai_wire.NAME, anthropic_wire.NAME)
WIRES = {
    wire.NAME: wire
    for wire in (
        openai_wire,
        responses_wire,
        anthropic_wire,
        gemini_wire,
        bedrock_wire,
        ollama_wire,
        openrouter_wire,
    )
}
APIS = tuple(WIRES)
"""All that the server speaks. Most tests need only `PROVIDERS`, whose clients load fastest."""
PREFIXES = {"responses": "openai", "gemini": "google_genai", "bedrock": "bedrock_converse"}


@dataclass(frozen=True)
class Request:
    provider: str
    body: dict
    key: str
    tools: list[str]
    headers: dict

    @property
    def messages(self):
        return WIRES[self.provider].messages(self.body)

    @property
    def turn(self):
        """How many assistant turns the conversation has so far."""
        return WIRES[self.provider].turns(self.body)


class Loopback:
    """Serves inside a `with` block, one step per request, or `always` for every request.

    A step is a string, a `call(...)` or `RawCall` or a list of them, a `Reply`, `HttpError`,
    `Overflow`, `BadKey` or `Reset`, or a function from the `Request` to a step.

    A request that breaks the provider's rules gets a 400, uses no step and is noted in `problems`.
    One whose messages are over `context` characters of JSON gets the overflow error.

    `keep_alive` leaves connections open, as a provider does. Use it only from a loop that outlives
    the client, which closes its connections whenever it is collected.
    """

    def __init__(self, *steps, always=None, context=None, keep_alive=False):
        self.requests = []
        self.problems = []
        self._steps = deque(steps)
        self._always = always
        self._context = context
        self._keep_alive = keep_alive
        self._lock = threading.Lock()

    def __enter__(self):
        self._server = _Server(self._answer, self._keep_alive)
        # LangChain caches HTTP clients by URL, and ports are reused. A path of its own keeps a
        # server from inheriting connections that belong to an earlier test's event loop.
        self.url = f"http://127.0.0.1:{self._server.server_port}/{uuid.uuid4().hex}"
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.close()

    @property
    def env(self):
        """The variables that send models built from `provider:model` strings here."""
        return {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": KEY,
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": KEY,
        }

    def name(self, api, name="loopback"):
        """The string by which a member names a model of this API."""
        return f"{PREFIXES.get(api, api)}:{name}"

    def options(self, api):
        """The `model_options` that send a model of this API here, with a dummy key."""
        path = {"openai": "/v1", "responses": "/v1", "openrouter": "/api/v1"}.get(api, "")
        particular = {
            "responses": {"use_responses_api": True},
            "bedrock": {"region_name": "us-east-1", "provider": "anthropic"},
        }
        key = {"api_key": KEY}
        if api == "ollama":
            key = {"client_kwargs": {"headers": {"authorization": f"Bearer {KEY}"}}}
        elif api == "bedrock":
            key = {"aws_access_key_id": KEY, "aws_secret_access_key": "dummy"}
        return {"base_url": self.url + path, **key, **particular.get(api, {})}

    def model(self, api, name="loopback", **options):
        """The API's real LangChain client, pointed here, with its own retries off."""
        defaults = self.options(api) | {"max_retries": 0}
        if api in PROVIDERS:
            defaults["stream_usage"] = True
        elif api == "bedrock":
            defaults["disable_streaming"] = False
        elif api == "openrouter":
            defaults["model_kwargs"] = {"retries": None}
        return init_chat_model(self.name(api, name), **defaults | options)

    def assert_done(self):
        """Fail if a request was refused or unscripted, or if a step is unused."""
        if self.problems or self._steps:
            raise AssertionError(f"Problems: {self.problems}. Unused steps: {list(self._steps)}.")

    def _answer(self, wire, body, headers):
        names = ("x-api-key", "x-goog-api-key", "api-key", "authorization")
        key = next(filter(None, map(headers.get, names)), "")
        key = re.sub(r"^Bearer |^AWS4\S+ Credential=|/\d{8}/.*", "", key)
        request = Request(wire.NAME, body, key, wire.tool_names(body), headers)
        self.requests.append(request)
        try:
            wire.check(body)
            if self._context and len(json.dumps(request.messages)) > self._context:
                return wire.OVERFLOW
            return _outcome(self._next_step(), request, wire)
        except Exception as error:
            # The test cannot see an exception on this thread, and clients do not retry a 400.
            problem = str(error) if isinstance(error, Refusal) else repr(error)
            self.problems.append(problem)
            return HttpError(400, problem)

    def _next_step(self):
        with self._lock:
            step = self._steps.popleft() if self._steps else self._always
        if step is None:
            raise Refusal("the script has no step left for this request")
        return step


def _outcome(step, request, wire):
    match step:
        case Reply() | HttpError() | Reset():
            return step
        case str():
            return Reply(step)
        case Call() | RawCall():
            return Reply(calls=[step])
        case list():
            return Reply(calls=step)
        case Overflow():
            return wire.OVERFLOW
        case BadKey():
            return HttpError(401, f"The key {request.key} is wrong.", code="invalid_api_key")
        case _:
            return _outcome(step(request), request, wire)


def _route(path):
    """The API that a path belongs to, and what the path says of the model and of streaming."""
    for wire in WIRES.values():
        if found := re.fullmatch(rf"/\w+{wire.PATH}", path.partition("?")[0]):
            return wire, {name: unquote(text) for name, text in found.groupdict().items() if text}
    return None, {}


def _error_headers(wire, failure):
    if hasattr(wire, "error_headers"):
        headers = wire.error_headers(failure)
    else:
        headers = {} if failure.retry_after is None else {"Retry-After": failure.retry_after}
    return headers | (failure.headers or {})


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, answer, keep_alive):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        self.keep_alive = keep_alive
        self._connections = []

    def process_request(self, request, client_address):
        self._connections.append(request)
        super().process_request(request, client_address)

    def close(self):
        self.shutdown()
        # Clients keep connections open, and each holds a thread.
        for connection in self._connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        # Tests cancel and kill their clients, also in the middle of a request's body.
        with suppress(ConnectionError, json.JSONDecodeError):
            super().handle()

    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        wire, named = _route(self.path)
        if wire is None:
            self.send_error(404, f"The loopback server speaks only {', '.join(WIRES)}")
            return
        body |= named
        headers = {name.lower(): value for name, value in self.headers.items()}
        match self.server.answer(wire, body, headers):
            case Reset():
                self._reset()
            case HttpError() as failure:
                self._begin(failure.status, "application/json", _error_headers(wire, failure))
                self._send([json.dumps(wire.error(failure))])
            case reply if body.get("stream"):
                content, closing = wire.stream(reply, body)
                self._begin(200, wire.STREAM_TYPE, reply.headers or {})
                failed = [wire.stream_error()]
                last = {"early": [], "dropped": [], "error": failed}.get(reply.end, closing)
                self._send(content + last, drop=reply.end == "dropped")
            case reply:
                self._begin(200, "application/json", reply.headers or {})
                text = json.dumps(wire.whole(reply, body))
                drop = reply.end in {"early", "dropped", "error"}
                self._send([text[: len(text) // 2] if drop else text], drop=drop)

    def _begin(self, status, content_type, headers=()):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Transfer-Encoding", "chunked")
        if not self.server.keep_alive:
            self.send_header("Connection", "close")
        for name, value in dict(headers).items():
            self.send_header(name, str(value))
        self.end_headers()

    def _send(self, pieces, *, drop=False):
        for piece in pieces:
            piece = piece.encode() if isinstance(piece, str) else piece
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
        if drop:
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")

    def _reset(self):
        # Closing with no time to linger sends RST in place of FIN.
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.rfile.close()
        self.connection.close()
        self.close_connection = True
