"""OpenAI's Responses API: its rules for a request, and the shape of its answers."""

import uuid

from tests.support import openai_wire
from tests.support.openai_wire import OVERFLOW, TOOL_NAME, check_file, check_image, error
from tests.support.replies import fragments, require, server_event

__all__ = ["OVERFLOW", "error"]

NAME = "responses"
PATH = r"/v1/responses"
STREAM_TYPE = openai_wire.STREAM_TYPE

INPUT_PARTS = {"input_text", "input_image", "input_file"}
ITEM_FIELDS = {
    "message": {"role", "content", "phase"},
    "reasoning": {"summary", "content", "encrypted_content"},
    "function_call": {"call_id", "name", "arguments", "namespace"},
    "function_call_output": {"call_id", "output"},
}


def messages(body):
    return body["input"]


def turns(body):
    said = [_is_output(item) for item in body["input"]]
    return sum(now and not before for before, now in zip([False, *said], said, strict=False))


def tool_names(body):
    return [tool["name"] for tool in body.get("tools", ())]


def check(body):
    require(body.get("input"), "input must not be empty")
    require("stream_options" not in body, "unknown parameter stream_options.include_usage")
    for tool in body.get("tools", ()):
        openai_wire.check_function(tool)
    waiting, ids = set(), [item["id"] for item in body["input"] if "id" in item]
    require(len(set(ids)) == len(ids), "duplicate item found")
    for item, following in zip(body["input"], [*body["input"][1:], {}], strict=True):
        kind = item.get("type", "message")
        require(kind in ITEM_FIELDS, f"unknown item type {kind!r}")
        extra = item.keys() - ITEM_FIELDS[kind] - {"type", "id", "status"}
        require(not extra, f"a {kind} item has unknown fields {extra}")
        if kind == "message":
            is_reply = item["role"] == "assistant"
            _check_parts(item["content"], {"output_text", "refusal"} if is_reply else INPUT_PARTS)
        elif kind == "reasoning":
            is_known = body.get("store") is not False or item.get("encrypted_content")
            require(is_known, "items are not persisted when store is false")
            require(
                _is_output(following),
                "an item of type 'reasoning' was provided without its required following item",
            )
        elif kind == "function_call":
            require(TOOL_NAME.fullmatch(item["name"]), "tool name does not match the pattern")
            require(0 < len(item["call_id"]) <= 64, "a call_id has 1 to 64 characters")
            waiting.add(item["call_id"])
        else:
            require(item["call_id"] in waiting, f"no tool call found for {item['call_id']}")
            waiting.remove(item["call_id"])
            _check_parts(item["output"], INPUT_PARTS)
    require(not waiting, f"no tool output found for function calls {waiting}")


def _is_output(item):
    return item.get("role") == "assistant" or item.get("type") in {"reasoning", "function_call"}


def _check_parts(content, allowed):
    for part in content if isinstance(content, list) else ():
        require(part.get("type") in allowed, f"unknown block type {part.get('type')!r}")
        if part["type"] == "input_image":
            check_image(part.get("image_url", ""))
        elif part["type"] == "input_file":
            check_file(part)


def whole(reply, body):
    reason = reply.finish or ("max_output_tokens" if reply.end == "cut_off" else None)
    usage = {
        "input_tokens": reply.input_tokens,
        "input_tokens_details": {"cached_tokens": reply.cache_read},
        "output_tokens": reply.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": reply.input_tokens + reply.output_tokens,
    }
    return {
        "id": _id("resp"),
        "object": "response",
        "created_at": 0,
        "model": body["model"],
        "status": "incomplete" if reason else "completed",
        "incomplete_details": {"reason": reason} if reason else None,
        "output": list(_items(reply)),
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "service_tier": reply.tier or "default",
        "usage": usage if reply.has_usage else None,
    }


def stream(reply, body):
    """The events that carry the content, and those that close the stream."""
    response = whole(reply, body)
    begun = response | {"status": "in_progress", "output": [], "usage": None}
    content = [server_event("response.created", response=begun)]
    for index, item in enumerate(response["output"]):
        content += _item_events(item, index)
    return content, [server_event(f"response.{response['status']}", response=response)]


def stream_error():
    return server_event("error", code="server_error", message="The server had an error.")


def _item_events(item, index):
    def event(kind, **fields):
        return server_event(f"response.{kind}", output_index=index, item_id=item["id"], **fields)

    if item["type"] == "message":
        text = item["content"][0]["text"]
        yield event("output_item.added", item=item | {"content": []})
        for piece in fragments(text):
            yield event("output_text.delta", content_index=0, delta=piece)
        yield event("output_text.done", content_index=0, text=text)
    elif item["type"] == "function_call":
        yield event("output_item.added", item=item | {"arguments": ""})
        for piece in fragments(item["arguments"]):
            yield event("function_call_arguments.delta", delta=piece)
    else:
        yield event("output_item.added", item=item | {"summary": []})
        yield event("reasoning_summary_part.added", summary_index=0)
        for piece in fragments(item["summary"][0]["text"]):
            yield event("reasoning_summary_text.delta", summary_index=0, delta=piece)
    yield event("output_item.done", item=item)


def _items(reply):
    if reply.thinking:
        summary = [{"type": "summary_text", "text": reply.thinking}]
        yield {
            "type": "reasoning",
            "id": _id("rs"),
            "summary": summary,
            "encrypted_content": "e30=",
        }
    for phase, text in ("commentary", reply.commentary), ("final_answer", reply.text):
        if text:
            content = [{"type": "output_text", "text": text, "annotations": []}]
            fields = {"role": "assistant", "status": "completed", "phase": phase}
            yield {"type": "message", "id": _id("msg"), "content": content, **fields}
    for made in reply.raw_calls:
        fields = {"call_id": _id("call"), "name": made.name, "arguments": made.arguments}
        yield {"type": "function_call", "id": _id("fc"), **fields}


def _id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"
