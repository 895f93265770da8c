"""Bedrock's Converse API: its rules for a request, and the shape of its answers."""

import json
import re
import struct
import uuid
import zlib

from tests.support.anthropic_wire import signature
from tests.support.replies import HttpError, fragments, image_type, require

NAME = "bedrock"
PATH = r"/model/(?P<model>[^/]+)/converse(?P<stream>-stream)?"
STREAM_TYPE = "application/vnd.amazon.eventstream"
OVERFLOW = HttpError(400, "Input is too long for requested model.")

TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
CALL_ID = re.compile(r"[a-zA-Z0-9_.:-]{1,64}")
DOCUMENT_NAME = re.compile(r"(?!.*\s\s)[a-zA-Z0-9\s()\[\]-]{1,200}")
DOCUMENT_FORMATS = {"pdf", "csv", "doc", "docx", "xls", "xlsx", "html", "txt", "md"}
EXCEPTIONS = {
    400: "ValidationException",
    401: "UnrecognizedClientException",
    408: "ModelTimeoutException",
    413: "RequestEntityTooLargeException",
    429: "ThrottlingException",
    503: "ServiceUnavailableException",
}


def messages(body):
    return body["messages"]


def turns(body):
    return sum(message["role"] == "assistant" for message in body["messages"])


def tool_names(body):
    return [spec["name"] for spec in _specs(body)]


def check(body):
    require(body.get("messages"), "a conversation must start with a user message")
    for spec in _specs(body):
        require(TOOL_NAME.fullmatch(spec["name"]), "tool name does not match the pattern")
        require(spec["inputSchema"]["json"].get("type") == "object", "type must be object")
    waiting, documents = set(), []
    for index, message in enumerate(body["messages"]):
        require(message["role"] == ("user", "assistant")[index % 2], "roles must alternate")
        require(message["content"], "the content field is empty")
        for block in message["content"]:
            _check_block(block, body, documents)
        answered = {result["toolUseId"] for result in _all(message["content"], "toolResult")}
        require(answered == waiting, f"expected toolResult blocks for {waiting}")
        waiting = {made["toolUseId"] for made in _all(message["content"], "toolUse")}
        require(not waiting or _specs(body), "toolConfig must be defined when using toolUse")
    require(len(body["messages"]) % 2, "the last message must be the user's")
    require(len(set(documents)) == len(documents), "messages can't contain duplicate documents")


def _specs(body):
    return _all(body.get("toolConfig", {}).get("tools", ()), "toolSpec")


def _all(blocks, kind):
    return [block[kind] for block in blocks if kind in block]


def _check_block(block, body, documents):
    match block:
        case {"text": text}:
            require(text.strip(), "the text field is blank")
        case {"image": image}:
            is_right = image_type(image["source"]["bytes"]) == f"image/{image['format']}"
            require(is_right, "could not process image")
        case {"document": document}:
            require(document["format"] in DOCUMENT_FORMATS, "unknown document format")
            require(DOCUMENT_NAME.fullmatch(document["name"]), "invalid document file name")
            documents.append(document["name"])
        case {"toolUse": made}:
            require(TOOL_NAME.fullmatch(made["name"]), "tool name does not match the pattern")
            require(CALL_ID.fullmatch(made["toolUseId"]), "tool id does not match the pattern")
            require(isinstance(made["input"], dict), "tool input must be an object")
        case {"toolResult": result}:
            for part in result["content"]:
                _check_block(part, body, documents)
        case {"reasoningContent": {"reasoningText": thought}}:
            valid = signature(body["model"], thought["text"])
            require(thought.get("signature") == valid, "invalid signature in thinking block")


def error(failure):
    return {"message": failure.message}


def error_headers(failure):
    name = failure.code or EXCEPTIONS.get(failure.status, "InternalServerException")
    return {"x-amzn-ErrorType": name}


def whole(reply, body):
    content = []
    if reply.thinking:
        thought = {"text": reply.thinking, "signature": signature(body["model"], reply.thinking)}
        content.append({"reasoningContent": {"reasoningText": thought}})
    if reply.text:
        content.append({"text": reply.text})
    content += [{"toolUse": _tool_use(c) | {"input": c.parsed}} for c in reply.raw_calls]
    output = {"message": {"role": "assistant", "content": content}}
    return {"output": output, "stopReason": _stop_reason(reply), **_metadata(reply)}


def stream(reply, body):
    """The frames that carry the content, and those that close the stream."""
    content = [_event("messageStart", role="assistant")]
    for index, (start, deltas) in enumerate(_streamed_blocks(reply, body["model"])):
        if start:
            content.append(_event("contentBlockStart", contentBlockIndex=index, start=start))
        content += [_event("contentBlockDelta", contentBlockIndex=index, delta=d) for d in deltas]
        content.append(_event("contentBlockStop", contentBlockIndex=index))
    stop = _event("messageStop", stopReason=_stop_reason(reply))
    return content, [stop, _event("metadata", **_metadata(reply))]


def stream_error():
    headers = {":message-type": "exception", ":exception-type": "modelStreamErrorException"}
    return _frame(headers, {"message": "The stream failed. Retry your request."})


def _streamed_blocks(reply, model):
    if reply.thinking:
        parts = [{"text": piece} for piece in fragments(reply.thinking)]
        parts.append({"signature": signature(model, reply.thinking)})
        yield None, [{"reasoningContent": part} for part in parts]
    if reply.text:
        yield None, [{"text": piece} for piece in fragments(reply.text)]
    for made in reply.raw_calls:
        deltas = [{"toolUse": {"input": piece}} for piece in fragments(made.arguments)]
        yield {"toolUse": _tool_use(made)}, deltas


def _tool_use(made):
    return {"toolUseId": f"tooluse_{uuid.uuid4().hex}", "name": made.name}


def _stop_reason(reply):
    ending = "tool_use" if reply.calls else "end_turn"
    return reply.finish or ("max_tokens" if reply.end == "cut_off" else ending)


def _metadata(reply):
    usage = {
        "inputTokens": reply.uncached_tokens,
        "cacheReadInputTokens": reply.cache_read,
        "cacheWriteInputTokens": reply.cache_write,
        "outputTokens": reply.output_tokens,
        "totalTokens": reply.input_tokens + reply.output_tokens,
    }
    return {"usage": usage if reply.has_usage else {}, "metrics": {"latencyMs": 1}}


def _event(kind, **fields):
    return _frame({":message-type": "event", ":event-type": kind}, fields)


def _frame(headers, data):
    """One message of AWS's event stream encoding, in which 7 is the type of a text header."""
    head = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name.encode(), 7, len(value)) + value.encode()
        for name, value in headers.items()
    )
    payload = json.dumps(data).encode()
    prelude = struct.pack(">II", len(head) + len(payload) + 16, len(head))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + head + payload
    return message + struct.pack(">I", zlib.crc32(message))
