"""OpenAI's chat completions API: its rules for a request, and the shape of its answers."""

import json
import re
import uuid

from tests.support.replies import HttpError, fragments, image_type, require

NAME = "openai"
PATH = r"/(?:v1|openai/deployments/[^/]+)/chat/completions"
STREAM_TYPE = "text/event-stream"
OVERFLOW = HttpError(400, "The messages exceed the context length.", code="context_length_exceeded")

PART_TYPES = {
    "system": {"text"},
    "developer": {"text"},
    "user": {"text", "image_url", "input_audio", "file"},
    "assistant": {"text", "refusal"},
    "tool": {"text"},
}
TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
SPEAKER_NAME = re.compile(r"[^\s<|\\/>]{1,64}")


def messages(body):
    return body["messages"]


def turns(body):
    return sum(message["role"] == "assistant" for message in body["messages"])


def tool_names(body):
    return [tool["function"]["name"] for tool in body.get("tools", ())]


def check(body):
    require(body.get("messages"), "messages must not be empty")
    require(body.get("tools") != [], "tools must not be an empty list")
    require("tools" in body or "tool_choice" not in body, "tool_choice needs tools")
    for tool in body.get("tools", ()):
        check_function(tool["function"])
    waiting = set()
    for message in body["messages"]:
        _check_content(message)
        if message["role"] == "tool":
            answered = message.get("tool_call_id")
            require(answered in waiting, f"result {answered} answers no open tool call")
            waiting.remove(answered)
        else:
            require(not waiting, f"tool calls {waiting} have no result directly after their turn")
            waiting = _call_ids(message)
    require(not waiting, f"tool calls {waiting} have no result directly after their turn")


def check_function(function):
    name, schema = function["name"], function.get("parameters")
    require(TOOL_NAME.fullmatch(name), f"tool name {name!r} does not match the pattern")
    require(not schema or schema.get("type") == "object", "a schema must be of type object")


def check_image(url):
    is_readable = not url.startswith("data:") or image_type(url.partition(",")[2])
    require(is_readable, "you uploaded an unsupported image")


def check_file(file):
    if "file_data" in file:
        require(file.get("filename"), "file_data needs a filename")
        require(file["file_data"].startswith("data:application/pdf;"), "unsupported MIME type")


def _check_content(message):
    role, content = message.get("role"), message.get("content")
    require(role in PART_TYPES, f"unknown role {role!r}")
    require(SPEAKER_NAME.fullmatch(message.get("name", role)), "name does not match the pattern")
    if role == "assistant":
        require(content or message.get("tool_calls"), "an assistant turn must not be empty")
    else:
        require(content not in (None, []), f"a {role} message needs content")
    for part in content if isinstance(content, list) else ():
        require(isinstance(part, dict), "a content part must be an object")
        require(part.get("type") in PART_TYPES[role], f"unknown block type {part.get('type')!r}")
        if part["type"] == "image_url":
            check_image(part["image_url"]["url"])
        elif part["type"] == "file":
            check_file(part["file"])


def _call_ids(message):
    require(message.get("tool_calls") != [], "tool_calls must not be an empty list")
    ids = set()
    for made in message.get("tool_calls", ()):
        function = made["function"]
        require(0 < len(made.get("id") or "") <= 40, "a tool call id has 1 to 40 characters")
        require(made["id"] not in ids, "tool call ids must be unique")
        require(TOOL_NAME.fullmatch(function["name"] or ""), "tool name does not match the pattern")
        require(isinstance(function["arguments"], str), "tool arguments must be a string")
        ids.add(made["id"])
    return ids


def error(failure):
    kind = "server_error" if failure.status >= 500 else "invalid_request_error"
    return {"error": {"message": failure.message, "type": kind, "code": failure.code}}


def whole(reply, body, **usage):
    message = {"role": "assistant", "content": reply.text or (None if reply.calls else "")}
    if reply.calls:
        message["tool_calls"] = [_call(made.name, made.arguments) for made in reply.raw_calls]
    choice = {"index": 0, "message": message, "finish_reason": _finish_reason(reply)}
    return {
        **_envelope("chat.completion", reply, body),
        "choices": [choice],
        **_usage(reply, usage),
    }


def stream(reply, body, **usage):
    """The events that carry the content, and those that close the stream."""
    envelope = _envelope("chat.completion.chunk", reply, body)

    def event(**fields):
        return f"data: {json.dumps(envelope | fields)}\n\n"

    def delta(finish_reason=None, **fields):
        return event(choices=[{"index": 0, "delta": fields, "finish_reason": finish_reason}])

    content = [delta(role="assistant", content="")]
    content += [delta(content=piece) for piece in fragments(reply.text)]
    for index, made in enumerate(reply.raw_calls):
        parts = [{"function": {"arguments": piece}} for piece in fragments(made.arguments)]
        content += [
            delta(tool_calls=[{"index": index, **part}]) for part in [_call(made.name, ""), *parts]
        ]
    closing = [delta(_finish_reason(reply))]
    if body.get("stream_options", {}).get("include_usage"):
        closing.append(event(choices=[], **_usage(reply, usage)))
    return content, [*closing, "data: [DONE]\n\n"]


def stream_error():
    return f"data: {json.dumps(error(HttpError(500)))}\n\n"


def _envelope(kind, reply, body):
    name = f"chatcmpl-{uuid.uuid4().hex}"
    tier = {"service_tier": reply.tier} if reply.tier else {}
    return {"id": name, "object": kind, "created": 0, "model": body["model"], **tier}


def _call(name, arguments):
    function = {"name": name, "arguments": arguments}
    return {"id": f"call_{uuid.uuid4().hex}", "type": "function", "function": function}


def _finish_reason(reply):
    ending = "tool_calls" if reply.calls else "stop"
    return reply.finish or ("length" if reply.end == "cut_off" else ending)


def _usage(reply, more):
    usage = {
        "prompt_tokens": reply.input_tokens,
        "prompt_tokens_details": {"cached_tokens": reply.cache_read},
        "completion_tokens": reply.output_tokens,
        "total_tokens": reply.input_tokens + reply.output_tokens,
    }
    return {"usage": usage | more} if reply.has_usage else {}
