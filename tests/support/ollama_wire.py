"""Ollama's chat API: its rules for a request, and the shape of its answers."""

import json

from tests.support.replies import HttpError, fragments, image_type, require

NAME = "ollama"
PATH = r"/api/chat"
STREAM_TYPE = "application/x-ndjson"
OVERFLOW = HttpError(400, "the input length exceeds the context length")
DEFAULT_CONTEXT = 4096


def messages(body):
    return body["messages"]


def turns(body):
    return sum(message["role"] == "assistant" for message in body["messages"])


def tool_names(body):
    return [tool["function"]["name"] for tool in body.get("tools") or ()]


def check(body):
    """The real server cuts a long prompt silently. Here that is a refusal, so that tests see it."""
    require(body.get("messages"), "messages must not be empty")
    for message in body["messages"]:
        require(message["role"] in {"system", "user", "assistant", "tool"}, "unknown role")
        for image in message.get("images", ()):
            require(image_type(image), "image: unknown format")
        for made in message.get("tool_calls", ()):
            require(isinstance(made["function"]["arguments"], dict), "arguments must be an object")
    tokens = sum(len(message.get("content", "")) for message in body["messages"]) // 4
    context = (body.get("options") or {}).get("num_ctx") or DEFAULT_CONTEXT
    require(tokens <= context, f"a prompt of {tokens} tokens would be cut to num_ctx={context}")


def error(failure):
    return {"error": failure.message}


def whole(reply, body):
    message = {"content": reply.text, "thinking": reply.thinking, "tool_calls": _calls(reply)}
    return _response(body, message) | _ending(reply)


def stream(reply, body):
    """The lines that carry the content, and the one that closes the stream."""
    parts = [{"thinking": piece} for piece in fragments(reply.thinking)]
    parts += [{"content": piece} for piece in fragments(reply.text)]
    parts += [{"tool_calls": [made]} for made in _calls(reply)]
    closing = _line(_response(body, {}) | _ending(reply))
    return [_line(_response(body, part)) for part in parts], [closing]


def stream_error():
    return _line({"error": "an error was encountered while running the model"})


def _line(data):
    return json.dumps(data) + "\n"


def _response(body, message):
    message = {"role": "assistant", "content": "", **message}
    return {"model": body["model"], "message": message, "done": False}


def _calls(reply):
    return [{"function": {"name": c.name, "arguments": c.parsed}} for c in reply.raw_calls]


def _ending(reply):
    reason = reply.finish or ("length" if reply.end == "cut_off" else "stop")
    usage = {"prompt_eval_count": reply.input_tokens, "eval_count": reply.output_tokens}
    return {"done": True, "done_reason": reason, **(usage if reply.has_usage else {})}
