"""An MCP result as content that a model can be sent."""

import base64
from typing import Any

from mcp import types

from victor.journal.plain import as_text

# A provider refuses any other kind of attachment, and would do so again on every resume.
_BLOCK_TYPES = {
    **dict.fromkeys(("image/png", "image/jpeg", "image/gif", "image/webp"), "image"),
    "application/pdf": "file",
}


def content_of(result: types.CallToolResult) -> list[dict[str, Any]]:
    """One block of all the text, with a line break between the parts, and then the attachments."""
    parts = [*map(_part, result.content)]
    texts = [part for part in parts if isinstance(part, str)]
    has_text = any(isinstance(b, types.TextContent) and b.text for b in result.content)
    if result.structured_content is not None and not has_text:
        texts.insert(0, as_text(result.structured_content))
    attachments = [part for part in parts if not isinstance(part, str)]
    return [{"type": "text", "text": "\n".join(texts)}, *attachments]


def _part(block: types.ContentBlock) -> str | dict[str, Any]:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent() | types.AudioContent():
            return _media(block.data, block.mime_type, "Content")
        case types.ResourceLink():
            about = filter(None, [block.name, block.mime_type, block.description])
            return f"[Link to {block.uri}: {', '.join(about)}]"
    resource = block.resource
    if isinstance(resource, types.TextResourceContents):
        return resource.text
    return _media(resource.blob, resource.mime_type or "unknown", resource.uri)


def _media(data: str, mime_type: str, name: str) -> str | dict[str, Any]:
    if kind := _BLOCK_TYPES.get(mime_type):
        return {"type": kind, "base64": data, "mime_type": mime_type}
    if mime_type.startswith("text/") or mime_type == "application/json":
        try:
            return base64.b64decode(data).decode(errors="replace")
        except ValueError:
            return f"[{name} of the type {mime_type} was returned, but is not valid base64.]"
    return f"[{name} of the type {mime_type} was returned, which cannot be shown here.]"
