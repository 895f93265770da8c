"""OpenRouter: chat completions under OpenAI's rules, with its own errors and a cost in usage."""

import json

from tests.support import openai_wire
from tests.support.openai_wire import STREAM_TYPE, check, messages, tool_names, turns
from tests.support.replies import HttpError

__all__ = ["STREAM_TYPE", "check", "messages", "tool_names", "turns"]

NAME = "openrouter"
PATH = r"/api/v1/chat/completions"
OVERFLOW = HttpError(400, "This endpoint's maximum context length is 8192 tokens.")


def error(failure):
    return {"error": {"code": failure.status, "message": failure.message}}


def whole(reply, body):
    return openai_wire.whole(reply, body, **_cost(reply)) | {"system_fingerprint": None}


def stream(reply, body):
    """Usage comes whether or not it was asked for."""
    asked = body | {"stream_options": {"include_usage": True}}
    return openai_wire.stream(reply, asked, **_cost(reply))


def stream_error():
    envelope = {"id": "gen-1", "object": "chat.completion.chunk", "created": 0, "model": ""}
    choice = {"index": 0, "delta": {"content": ""}, "finish_reason": "error"}
    chunk = envelope | error(HttpError(502, "The provider disconnected.")) | {"choices": [choice]}
    return f"data: {json.dumps(chunk)}\n\n"


def _cost(reply):
    return {} if reply.cost is None else {"cost": reply.cost}
