"""A model's message as a record, and the record as a message again."""

import re
from collections.abc import Collection
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from msgspec.structs import replace

from victor.journal.content import answer_of, text_of
from victor.journal.plain import plain
from victor.journal.records import Replied, ReplyEnding, ToolCall
from victor.providers.endings import ending_of
from victor.providers.prices import Pricing, tokens_of

UNCLOSED = "unclosed_calls"
"""In a reply's metadata, the ids of the calls whose arguments the model did not finish."""

_PROBLEMS: dict[ReplyEnding, str] = {
    "cut_off": "Your reply was cut off. Give a shorter one that is complete.",
    "refused": "The provider refused that reply. Answer another way if you can.",
    "malformed": "Your tool call was malformed and did not run. Make it again, with a JSON object "
    "as its arguments.",
    "paused": "Your turn was paused before you had answered. Go on.",
    "unfinished": "Your reply was cut off by a fault. Give it again in full.",
}
_WRITTEN_CALL = re.compile(
    r"^[ \t]*(<tool_(call|response)>|<function_calls>|<function=|\[TOOL_CALLS\]|<\|python_tag\|>)",
    re.MULTILINE,
)
_BARE_CALL = re.compile(r'\[?\s*\{\s*"name":\s*"([^"]+)",\s*"(arguments|parameters)":')
_PYTHON_CALL = re.compile(r"^[ \t`]*(?:functions\.)?([\w-]+)\(\s*(?:\w+\s*=|[{)])", re.MULTILINE)
_CALL_BLOCKS = {"tool_use", "invalid_tool_call", "tool_call_chunk"}
_CALL_OPTIONS = {"tool_calls", "function_call"}
_FORMAT_KEYS = ("model_provider", "output_version")
_UNPRICED = Pricing()


def record_of(
    said: BaseMessage, key: str = "", turn: int = 0, author: str = "", pricing: Pricing = _UNPRICED
) -> Replied:
    """Calls are stored once: clients rebuild their own forms of them from `tool_calls`."""
    message = said if isinstance(said, AIMessage) else AIMessage(said.content)
    content, ending = _content(plain(message.content)), ending_of(message)
    options = {k: v for k, v in message.additional_kwargs.items() if v and k not in _CALL_OPTIONS}
    extras = {}
    if options or not isinstance(content, str):
        metadata = message.response_metadata
        form = {name: metadata[name] for name in _FORMAT_KEYS if name in metadata}
        extras = plain({"additional_kwargs": options, "response_metadata": form})
    reply = Replied(
        key=key,
        step=turn,
        content=content,
        calls=_calls(message, turn, ending),
        author=author,
        extras=extras,
        ending=ending,
    )
    return charged(reply, message, pricing)


def charged(reply: Replied, given: BaseMessage | None, pricing: Pricing) -> Replied:
    """With the usage and the cost of the message that a model gave, if one was called."""
    if not isinstance(given, AIMessage):
        return replace(reply, tokens=(0, 0), cached=(0, 0), cost=0.0, is_free=True)
    tokens = tokens_of(given)
    cost = pricing.cost(given, tokens)
    return replace(
        reply,
        tokens=(tokens.input, tokens.output),
        cached=(tokens.cache_read, tokens.cache_write),
        cost=cost or 0.0,
        is_free=cost == 0,
    )


def message_of(reply: Replied, reader: str) -> AIMessage:
    """Signed blocks are valid only for their author, and only if they ran to their end."""
    calls = [{"name": legal_name(c.name), "args": c.args, "id": c.id} for c in reply.calls]
    if reply.extras and reply.author == reader:
        if reply.ending in ("done", "paused"):
            content = reply.content
            if not isinstance(content, str):
                content = [_sent_back(block, reply) for block in content]
            return AIMessage(content, tool_calls=calls, **reply.extras)
        # A call that was cut off follows its thinking, without which it is not accepted back.
        signed = [b for b in reply.content if isinstance(b, dict) and b.get("signature")]
        if signed and calls:
            return AIMessage([*signed], tool_calls=calls)
    return AIMessage(reply.text if reply.text.strip() else "", tool_calls=calls)


def _sent_back(block: dict[str, Any], reply: Replied) -> dict[str, Any]:
    if block.get("type") == "function_call":
        return {**block, "name": legal_name(block["name"])}
    if block.get("type") == "tool_use":
        call = next(call for call in reply.calls if call.id == block["id"])
        return {**block, "name": legal_name(call.name), "input": call.args}
    return block


def _content(content: str | list[Any]) -> str | list[Any]:
    if isinstance(content, str):
        return content
    blocks = [{"type": "text", "text": b} if isinstance(b, str) else b for b in content]
    while blocks and blocks[-1].get("type") in _CALL_BLOCKS:
        blocks.pop()
    # A call that other blocks follow leaves a mark, since thinking must go back in its order.
    is_signed = any(block.get("signature") for block in blocks)
    blocks = [
        {"type": "tool_use", "id": block["id"]} if block.get("type") == "tool_use" else block
        for block in blocks
        if block.get("type") not in _CALL_BLOCKS or (is_signed and block["type"] == "tool_use")
    ]
    if all(block.keys() <= {"type", "text", "index"} and "text" in block for block in blocks):
        return text_of(blocks)
    return blocks


def problem_in(reply: Replied, tools: Collection[str] = ()) -> str:
    """Why a reply can be no answer, if so, worded for a model that was offered `tools`."""
    if reply.ending != "done":
        return _PROBLEMS[reply.ending]
    if reply.calls:
        return next((call.problem for call in reply.calls if call.problem), "")
    answer = answer_of(reply.content).strip()
    if _is_written_call(answer, tools):
        return (
            "You wrote a tool call as text, so it did not run. Make a real call, or give your "
            "answer. If that text is itself the answer, put it in a code block."
        )
    return "" if answer else "Your reply was empty. Give your answer."


def _is_written_call(text: str, tools: Collection[str]) -> bool:
    """A server that cannot parse a model's call passes it on as text, and a model may type one."""
    outside_code = "".join(text.split("```")[::2])
    names = [bare[1]] if (bare := _BARE_CALL.match(text)) else []
    if outside_code.rstrip("`").endswith(")"):
        names += _PYTHON_CALL.findall(outside_code.rpartition("\n\n")[2])
    return bool(_WRITTEN_CALL.search(outside_code)) or any(name in tools for name in names)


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
