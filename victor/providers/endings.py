"""How a reply ended, from the words that providers have for it."""

import re
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from pydantic import ValidationError

from victor.journal.records import ReplyEnding

UNREPORTED = "unreported"
"""The reason that Victor gives a reply which should have had one."""

_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
_MALFORMED = "malformed_function_call"
_ENDINGS: dict[ReplyEnding, str] = {
    "refused": "refusal|content_filter(ed)?|guardrail_intervened|(image_)?safety|blocklist|spii"
    "|(image_)?recitation|(image_)?prohibited_content",
    "cut_off": "length|model_length|max_(output_)?tokens|model_context_window_exceeded",
    "malformed": f"{_MALFORMED}|malformed_tool_use|unexpected_tool_call",
    "paused": "pause_turn",
    "done": "stop|stop_sequence|end_turn|eos|eos_token|completed?|tool_calls?|tool_use"
    "|function_call",
}
_PATTERNS = {ending: re.compile(f"({words})+") for ending, words in _ENDINGS.items()}
"""A reason that a stream gives twice is joined into one word, such as "stopstop"."""


def ending_of(message: BaseMessage) -> ReplyEnding:
    """Only a known reason is "done", or none at all, as from a scripted or custom model."""
    metadata, reasons = message.response_metadata, _reasons(message)
    normalized = metadata.get("normalized_finish_reason")
    if normalized == "refusal" or message.additional_kwargs.get("refusal") or _is_refusal(message):
        return "refused"
    details = metadata.get("incomplete_details") or {}
    for ending, pattern in _PATTERNS.items():
        if any(map(pattern.fullmatch, [*reasons, str(details.get("reason"))])):
            return ending
    is_whole = normalized in ("stop", "tool_call") or not (reasons or details)
    return "done" if is_whole else "unfinished"


def reports_ending(message: BaseMessage) -> bool:
    return bool(_reasons(message)) or _is_refusal(message)


def malformed_reply(error: BaseException) -> AIMessage | None:
    """The reply behind an error that a client raises for arguments which are not an object."""
    if not isinstance(error, ValidationError):
        return None
    for problem in error.errors():
        place = problem["loc"]
        if place[-1:] in (("args",), ("arguments",)) and {"tool_calls", "functionCall"} & {*place}:
            return AIMessage("", response_metadata={"finish_reason": _MALFORMED})
    return None


def _reasons(message: BaseMessage) -> list[str]:
    metadata = message.response_metadata
    return [str(metadata[key]).lower() for key in _KEYS if metadata.get(key)]


def _is_refusal(message: BaseMessage) -> bool:
    """Gemini gives no reply at all to a prompt that it blocks, and Responses gives a block."""
    feedback: Any = message.response_metadata.get("prompt_feedback") or {}
    blocks = (
        [block for block in message.content if isinstance(block, dict)]
        if isinstance(message.content, list)
        else []
    )
    return bool(feedback.get("block_reason")) or any(b.get("type") == "refusal" for b in blocks)
