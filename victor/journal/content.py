"""The readable parts of a message's content, which is text or a list of blocks."""

from typing import Any


def text_of(content: Any) -> str:
    """The readable text of a message's content, without thinking or other blocks."""
    if isinstance(content, str):
        return content
    return "".join(
        block if isinstance(block, str) else block.get("text", "")
        for block in content
        if isinstance(block, str) or block.get("type") == "text"
    )


def attachments_of(content: Any) -> list[Any]:
    """The blocks that are not text, such as images."""
    blocks = () if isinstance(content, str) else content
    return [block for block in blocks if isinstance(block, dict) and block.get("type") != "text"]


def thinking_of(content: Any) -> str:
    """The readable reasoning in a message's content."""
    if isinstance(content, str):
        return ""
    return "".join(
        block.get("thinking") or block.get("reasoning") or _summary_of(block)
        for block in content
        if isinstance(block, dict) and block.get("type") in ("thinking", "reasoning")
    )


def _summary_of(block: dict[str, Any]) -> str:
    return "".join(part.get("text", "") for part in block.get("summary") or ())
