"""Anthropic's messages API: its rules for a request, and the shape of its answers."""

import hashlib
import json
import re
import uuid
from itertools import groupby, takewhile

from tests.support.replies import HttpError, fragments, image_type, require
from tests.support.replies import server_event as _event

NAME = "anthropic"
PATH = r"/v1/messages"
STREAM_TYPE = "text/event-stream"
OVERFLOW = HttpError(400, "prompt is too long: 200001 tokens > 200000 maximum")

BLOCK_TYPES = {
    "user": {"text", "image", "document", "tool_result"},
    "assistant": {"text", "thinking", "tool_use", "server_tool_use"},
}
BLOCK_FIELDS = {
    "text": {"text", "citations"},
    "image": {"source"},
    "document": {"source", "title", "context", "citations"},
    "thinking": {"thinking", "signature"},
    "tool_use": {"id", "name", "input", "caller"},
    "server_tool_use": {"id", "name", "input", "caller"},
    "tool_result": {"tool_use_id", "content", "is_error"},
}
ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}
IDENTIFIER = re.compile(r"[a-zA-Z0-9_-]{1,128}")


def messages(body):
    return body["messages"]


def turns(body):
    return sum(message["role"] == "assistant" for message in body["messages"])


def tool_names(body):
    return [tool["name"] for tool in body.get("tools", ())]


def signature(model, thinking):
    """Valid for this text from this model alone, in any process."""
    return hashlib.sha256(json.dumps([model, thinking]).encode()).hexdigest()


def check(body):
    require(body.get("max_tokens"), "max_tokens is required")
    require(body.get("messages"), "messages must not be empty")
    names = tool_names(body)
    require(len(set(names)) == len(names), "tool names must be unique")
    for name in names:
        require(IDENTIFIER.fullmatch(name), f"tool name {name!r} does not match the pattern")
    for tool in body.get("tools", ()):
        require(tool["input_schema"].get("type") == "object", "input_schema.type must be object")
        mixed = tool["input_schema"].keys() & {"oneOf", "allOf", "anyOf"}
        require(not mixed, "input_schema does not support oneOf, allOf or anyOf at the top level")
    for message in body["messages"]:
        require(message.get("role") in BLOCK_TYPES, f"unknown role {message.get('role')!r}")
        require(message.get("content"), f"a {message['role']} turn must not be empty")
        for block in _blocks(message):
            _check_block(block, message["role"], body["model"])
    require(body["messages"][0]["role"] == "user", "the first message must be the user's")
    # The API reads neighbouring messages of one role as one turn.
    turns = [
        [block for message in messages for block in _blocks(message)]
        for _, messages in groupby(body["messages"], key=lambda message: message["role"])
    ]
    _check_pairs(turns)
    is_paused = turns[-1][-1]["type"] == "server_tool_use"
    require(
        is_paused or body["messages"][-1]["role"] == "user", "the last message must be the user's"
    )
    for turn in turns:
        require(turn[-1]["type"] != "thinking", "a turn must not end on a thinking block")
    if body.get("thinking", {}).get("type") == "enabled":
        _check_thinking(body, turns)


def _blocks(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _check_block(block, role, model):
    kind = block.get("type")
    require(kind in BLOCK_TYPES[role], f"unknown block type {kind!r}")
    extra = block.keys() - BLOCK_FIELDS[kind] - {"type", "cache_control"}
    require(not extra, f"a {kind} block has unknown fields {extra}")
    match kind:
        case "text":
            require(block["text"].strip(), "a text block must not be blank")
        case "thinking":
            valid = signature(model, block.get("thinking"))
            require(block.get("signature") == valid, "a thinking block has an invalid signature")
        case "tool_use":
            require(IDENTIFIER.fullmatch(block["id"] or ""), "tool id does not match the pattern")
            require(block["name"], "a tool call needs a name")
            require(isinstance(block["input"], dict), "tool input must be an object")
        case "tool_result":
            require(block.get("content") or not block.get("is_error"), "an error needs content")
            for part in block["content"] if isinstance(block.get("content"), list) else ():
                _check_block(part, role, model)
        case "image" if block["source"]["type"] == "base64":
            source = block["source"]
            require(len(source["data"]) <= 5 * 2**20, "image exceeds 5 MB maximum")
            require(image_type(source["data"]) == source["media_type"], "could not process image")
        case "document" if block["source"]["type"] == "base64":
            require(block["source"]["media_type"] == "application/pdf", "a document must be a PDF")


def _values(blocks, kind, field):
    return [block[field] for block in blocks if block["type"] == kind]


def _check_pairs(turns):
    ids = [made for turn in turns for made in _values(turn, "tool_use", "id")]
    require(len(set(ids)) == len(ids), "tool call ids must be unique")
    for before, turn in zip([[], *turns], [*turns, []], strict=True):
        waiting = set(_values(before, "tool_use", "id"))
        leading = takewhile(lambda block: block["type"] == "tool_result", turn)
        missing = waiting - {block["tool_use_id"] for block in leading}
        require(not missing, f"tool calls {missing} have no result directly after their turn")
        for answered in _values(turn, "tool_result", "tool_use_id"):
            require(answered in waiting, f"result {answered} answers no open tool call")
            waiting.remove(answered)


def _check_thinking(body, turns):
    forced = body.get("tool_choice", {}).get("type") in {"any", "tool"}
    require(not forced, "tool_choice must not force a tool while thinking is on")
    # Turns alternate from the user's, and a tool loop runs from the last one that is not a result.
    prompt = max(n for n in range(0, len(turns), 2) if turns[n][0]["type"] != "tool_result")
    if loop := turns[prompt + 1 :]:
        require(loop[0][0]["type"] == "thinking", "a tool loop must start with its thinking block")


def error(failure):
    kind = ERROR_TYPES.get(failure.status, "api_error")
    return {"type": "error", "error": {"type": kind, "message": failure.message}}


def whole(reply, body):
    content = []
    if reply.thinking:
        signed = signature(body["model"], reply.thinking)
        content.append({"type": "thinking", "thinking": reply.thinking, "signature": signed})
    if reply.text:
        content.append({"type": "text", "text": reply.text})
    content += [_tool_use(made.name, made.parsed) for made in reply.raw_calls]
    content += [_search()] * (reply.finish == "pause_turn")
    return _message(body, content, _stop_reason(reply), _usage(reply))


def stream(reply, body):
    """The events that carry the content, and those that close the stream."""
    usage = _usage(reply)
    begun = _message(body, [], None, usage | {"output_tokens": 0})
    content = [_event("message_start", message=begun)]
    for index, (start, deltas) in enumerate(_streamed_blocks(reply, body["model"])):
        content.append(_event("content_block_start", index=index, content_block=start))
        content += [_event("content_block_delta", index=index, delta=delta) for delta in deltas]
        content.append(_event("content_block_stop", index=index))
    stop = {"stop_reason": _stop_reason(reply), "stop_sequence": None}
    return content, [_event("message_delta", delta=stop, usage=usage), _event("message_stop")]


def _streamed_blocks(reply, model):
    def deltas(kind, field, text):
        return [{"type": f"{kind}_delta", field: piece} for piece in fragments(text)]

    if reply.thinking:
        signed = {"type": "signature_delta", "signature": signature(model, reply.thinking)}
        start = {"type": "thinking", "thinking": "", "signature": ""}
        yield start, [*deltas("thinking", "thinking", reply.thinking), signed]
    if reply.text:
        yield {"type": "text", "text": ""}, deltas("text", "text", reply.text)
    for made in reply.raw_calls:
        yield _tool_use(made.name, {}), deltas("input_json", "partial_json", made.arguments)
    if reply.finish == "pause_turn":
        yield _search() | {"input": {}}, deltas("input_json", "partial_json", '{"query": "Oslo"}')


def _search():
    """A call of one of the provider's own tools, in which a turn may be paused."""
    return _tool_use("web_search", {"query": "Oslo"}) | {"type": "server_tool_use"}


def stream_error():
    return _event("error", error=error(HttpError(529))["error"])


def _message(body, content, stop_reason, usage):
    return {
        "id": f"msg_{uuid.uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": content,
        "stop_reason": stop_reason,
        "stop_sequence": None,
        "usage": usage,
    }


def _tool_use(name, arguments):
    return {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": name, "input": arguments}


def _usage(reply):
    written = {
        "ephemeral_5m_input_tokens": reply.cache_write - reply.cache_write_1h,
        "ephemeral_1h_input_tokens": reply.cache_write_1h,
    }
    usage = {
        "input_tokens": reply.uncached_tokens,
        "cache_read_input_tokens": reply.cache_read,
        "cache_creation_input_tokens": reply.cache_write,
        "cache_creation": written,
        "output_tokens": reply.output_tokens,
    }
    return usage if reply.has_usage else {"input_tokens": 0, "output_tokens": 0}


def _stop_reason(reply):
    ending = "tool_use" if reply.calls else "end_turn"
    return reply.finish or ("max_tokens" if reply.end == "cut_off" else ending)
