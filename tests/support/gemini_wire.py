"""Gemini's generateContent API: its rules for a request, and the shape of its answers."""

import base64
import json
import re

from tests.support.replies import HttpError, fragments, image_type, require

NAME = "gemini"
PATH = r"/v1beta/models/(?P<model>[^:]+):(?:generateContent|(?P<stream>streamGenerateContent))"
STREAM_TYPE = "text/event-stream"
OVERFLOW = HttpError(
    400, "The input token count (9000) exceeds the maximum number of tokens allowed (8192)."
)

FUNCTION_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}")
MEDIA = re.compile(r"image/(png|jpeg|webp|heic|heif)|application/pdf|(audio|video|text)/.+")
SIGNATURE = base64.b64encode(b"signed by the loopback server").decode()
STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
}


def messages(body):
    return body["contents"]


def turns(body):
    return sum(content["role"] == "model" for content in body["contents"])


def tool_names(body):
    return [declared["name"] for declared in _declarations(body)]


def check(body):
    require(body.get("contents"), "contents is not specified")
    for declared in _declarations(body):
        require(FUNCTION_NAME.fullmatch(declared["name"]), "invalid function name")
        schema = declared.get("parameters") or declared.get("parametersJsonSchema")
        require(not schema or schema.get("type", "").lower() == "object", "must be of type OBJECT")
    waiting, before, unsigned = 0, None, False
    for content in body["contents"]:
        require(content["role"] in {"user", "model"}, "please use a valid role: user, model")
        require(content.get("parts"), "contents.parts must not be empty")
        for part in content["parts"]:
            _check_part(part)
        calls = [part for part in content["parts"] if "functionCall" in part]
        answered = sum("functionResponse" in part for part in content["parts"])
        require(answered == waiting, "function responses must match the function call turn")
        if calls:
            require(before == "user", "a function call turn must come after a user turn")
            unsigned = unsigned or "thoughtSignature" not in calls[0]
        elif content["role"] == "user" and not answered:
            unsigned = False  # Signatures are checked only since the user's last message.
        waiting, before = len(calls), content["role"]
    require(before == "user", "the last turn must be the user's")
    needs_signatures = body["model"].startswith("gemini-3")
    require(not (unsigned and needs_signatures), "function call is missing a thought_signature")


def _declarations(body):
    return [one for tool in body.get("tools", ()) for one in tool.get("functionDeclarations", ())]


def _check_part(part):
    require(part, "a part needs one initialized field")
    if media := part.get("inlineData"):
        kind = media.get("mimeType") or media.get("mime_type", "")
        require(MEDIA.fullmatch(kind), f"unsupported MIME type: {kind}")
        is_readable = not kind.startswith("image/") or image_type(media["data"])
        require(is_readable, "unable to process input image")


def error(failure):
    """The wait is in the body, and no header tells it."""
    details = []
    if failure.code:
        violations = [{"quotaId": failure.code}]
        details.append({"@type": _rpc("QuotaFailure"), "violations": violations})
    if failure.retry_after is not None:
        details.append({"@type": _rpc("RetryInfo"), "retryDelay": f"{failure.retry_after}s"})
    fields = {"status": STATUSES.get(failure.status, "INTERNAL"), "details": details}
    return {"error": {"code": failure.status, "message": failure.message, **fields}}


def error_headers(failure):
    return {}


def whole(reply, body):
    return _response(reply, body, _parts(reply, lambda text: [text] * bool(text)), is_last=True)


def stream(reply, body):
    """The events that carry the content, and the one that closes the stream."""
    content = [_event(_response(reply, body, [part])) for part in _parts(reply, fragments)]
    return content, [_event(_response(reply, body, [{"text": ""}], is_last=True))]


def stream_error():
    return _event(error(HttpError(503, "The model is overloaded.")))


def _rpc(name):
    return f"type.googleapis.com/google.rpc.{name}"


def _event(data):
    return f"data: {json.dumps(data)}\r\n\r\n"


def _parts(reply, pieces):
    calls = [{"functionCall": {"name": c.name, "args": c.parsed}} for c in reply.raw_calls]
    if calls:
        calls[0]["thoughtSignature"] = SIGNATURE
    thoughts = [{"text": piece, "thought": True} for piece in pieces(reply.thinking)]
    return [*thoughts, *({"text": piece} for piece in pieces(reply.text)), *calls]


def _response(reply, body, parts, *, is_last=False):
    candidate = {"index": 0, "content": {"role": "model", "parts": parts}}
    response = {"candidates": [candidate], "modelVersion": body["model"]}
    if is_last:
        ending = "MAX_TOKENS" if reply.end == "cut_off" else "STOP"
        candidate["finishReason"] = reply.finish or ending
    if is_last and reply.has_usage:
        response["usageMetadata"] = {
            "promptTokenCount": reply.input_tokens,
            "cachedContentTokenCount": reply.cache_read,
            "candidatesTokenCount": reply.output_tokens,
            "totalTokenCount": reply.input_tokens + reply.output_tokens,
        }
    return response
