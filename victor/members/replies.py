"""A model's message as a record, and the record as a message again."""

import re
from typing import Any, Literal

from langchain_core.messages import AIMessage, BaseMessage

from victor.journal.content import text_of
from victor.journal.plain import plain
from victor.journal.records import Replied, ToolCall
from victor.runtime.limits import Price

FINISH_KEYS = ("finish_reason", "stop_reason", "done_reason", "status")
UNCLOSED = "unclosed_calls"
"""In a reply's metadata, the ids of the calls whose arguments the model did not finish."""

_CUT_OFF = {"length", "max_tokens", "model_context_window_exceeded", "incomplete", "pause_turn"}
_REFUSED = {"refusal", "content_filter", "safety", "guardrail_intervened", "prohibited_content"}
_CALL_BLOCKS = {"tool_use", "invalid_tool_call", "tool_call_chunk"}
_CALL_OPTIONS = {"tool_calls", "function_call"}
_FORMAT_KEYS = ("model_provider", "output_version")


def record_of(
    said: BaseMessage, key: str = "", turn: int = 0, author: str = "", price: Price | None = None
) -> Replied:
    """Calls are stored once: clients rebuild their own forms of them from `tool_calls`."""
    message = said if isinstance(said, AIMessage) else AIMessage(said.content)
    content, ending = _content(plain(message.content)), _ending(message)
    options = {k: v for k, v in message.additional_kwargs.items() if v and k not in _CALL_OPTIONS}
    extras = {}
    if options or not isinstance(content, str):
        metadata = message.response_metadata
        form = {name: metadata[name] for name in _FORMAT_KEYS if name in metadata}
        extras = plain({"additional_kwargs": options, "response_metadata": form})
    tokens, cost = _usage(message, price)
    return Replied(
        key=key,
        step=turn,
        content=content,
        calls=_calls(message, turn, ending),
        author=author if extras else "",
        extras=extras,
        ending=ending,
        tokens=tokens,
        cost=cost,
    )


def _usage(message: AIMessage, price: Price | None) -> tuple[tuple[int, int], float]:
    """Input and output tokens, and their cost."""
    if not (usage := message.usage_metadata):
        return (0, 0), 0.0
    tokens = usage["input_tokens"], usage["output_tokens"]
    cached = usage.get("input_token_details", {})
    read, written = cached.get("cache_read") or 0, cached.get("cache_creation") or 0
    return tokens, price.of(*tokens, read, written) if price else 0.0


def message_of(reply: Replied, reader: str) -> AIMessage:
    """Signed blocks are valid only for their author, and only if they ran to their end."""
    calls = [{"name": legal_name(c.name), "args": c.args, "id": c.id} for c in reply.calls]
    if reply.author == reader:
        if reply.ending == "done":
            return AIMessage(reply.content, tool_calls=calls, **reply.extras)
        # A call that was cut off follows its thinking, without which it is not accepted back.
        signed = [b for b in reply.content if isinstance(b, dict) and b.get("signature")]
        if signed and calls:
            return AIMessage([*signed], tool_calls=calls)
    return AIMessage(reply.text if reply.text.strip() else "", tool_calls=calls)


def _content(content: str | list[Any]) -> str | list[Any]:
    if isinstance(content, str):
        return content
    blocks = [{"type": "text", "text": b} if isinstance(b, str) else b for b in content]
    blocks = [block for block in blocks if block.get("type") not in _CALL_BLOCKS]
    if all(block.keys() <= {"type", "text", "index"} and "text" in block for block in blocks):
        return text_of(blocks)
    return blocks


def _ending(message: AIMessage) -> Literal["done", "cut_off", "refused"]:
    metadata = message.response_metadata
    reasons = {str(metadata[key]).lower() for key in FINISH_KEYS if key in metadata}
    if reasons & _REFUSED or message.additional_kwargs.get("refusal"):
        return "refused"
    return "cut_off" if reasons & _CUT_OFF else "done"


def problem_in(reply: Replied) -> str:
    """Why a reply can be no answer, if so, worded for the model."""
    if reply.ending == "cut_off":
        return "Your reply was cut off. Give a shorter one that is complete."
    if reply.ending == "refused":
        return "The provider refused that reply. Answer another way if you can."
    if reply.calls:
        return next((call.problem for call in reply.calls if call.problem), "")
    return "" if reply.text.strip() else "Your reply was empty. Give your answer."


def _calls(message: AIMessage, turn: int, ending: str) -> tuple[ToolCall, ...]:
    """A client completes the JSON of a call that was cut off, so no call of such a reply runs."""
    unfinished = "" if ending == "done" else "Your reply was cut off, so this call did not run."
    malformed = unfinished or "The arguments were not valid JSON, so this call did not run."
    problems = dict.fromkeys(message.response_metadata.get(UNCLOSED, ()), malformed)
    made = [
        (c["id"], c["name"], plain(c["args"]), problems.get(c["id"], unfinished))
        for c in message.tool_calls
    ]
    made += [(c["id"], c["name"] or "", {}, malformed) for c in message.invalid_tool_calls]
    calls: dict[str, ToolCall] = {}
    for id, name, args, problem in made:
        # Some local servers give no ids, or one id to every call.
        unique = id if id and id not in calls else f"call_{turn}_{len(calls)}"
        calls[unique] = ToolCall(unique, name or "unnamed", args, problem)
    return tuple(calls.values())


def legal_name(name: str) -> str:
    """In the letters that providers allow for a tool. They refuse any other even in a past turn."""
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:64]
