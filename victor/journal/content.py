"""The readable parts of a message's content, which is text or a list of blocks."""

import re
from typing import Any

_THINKING = re.compile(r"\s*<(think|thinking)>(.*?</\1>|.*)\s*", re.DOTALL)
_THINKING_BLOCKS = ("thinking", "reasoning", "reasoning_content")
_END_OF_THINKING = "\n</think>\n"


def text_of(content: Any) -> str:
    """The readable text of a message's content, without thinking or other blocks."""
    if isinstance(content, str):
        return content
    return "".join(
        block if isinstance(block, str) else block.get("text", "")
        for block in content
        if isinstance(block, str) or block.get("type") == "text"
    )


def answer_of(content: Any) -> str:
    """The text without commentary, and without the thinking with which some models begin it."""
    if not isinstance(content, str):
        content = [b for b in content if isinstance(b, str) or b.get("phase") != "commentary"]
    text = text_of(content)
    if thinking := _THINKING.match(text):
        return text[thinking.end() :]
    # Some chat templates put the opening tag in the prompt.
    before, end, after = text.partition(_END_OF_THINKING)
    return after.lstrip() if end and "<think>" not in before else text


def attachments_of(content: Any) -> list[Any]:
    """The blocks that are not text, such as images."""
    blocks = () if isinstance(content, str) else content
    return [block for block in blocks if isinstance(block, dict) and block.get("type") != "text"]


def thinking_of(content: Any) -> str:
    """The readable reasoning in a message's content."""
    if isinstance(content, str):
        return ""
    return "".join(
        block.get("thinking") or block.get("reasoning") or _nested_text(block)
        for block in content
        if isinstance(block, dict) and block.get("type") in _THINKING_BLOCKS
    )


def _nested_text(block: dict[str, Any]) -> str:
    parts = block.get("summary") or [block.get("reasoning_content", {})]
    return "".join(part.get("text", "") for part in parts)
