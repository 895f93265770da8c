"""What a call returned: as it is recorded, and as a model or other code gets it back."""

import base64
import copy
import dataclasses
import inspect
import io
import itertools
import json
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.messages.tool import ToolOutputMixin
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.types import Command, Send
from pydantic import BaseModel

from victor.calls.traits import Args
from victor.errors import DataError, StepFailed
from victor.journal.content import attachments_of, text_of
from victor.journal.plain import as_data, as_text, plain
from victor.journal.records import CallEnded, CallStatus, Packed
from victor.runtime.assignment import as_json
from victor.text import without

LONGEST_RESULT = 1_000_000
LONGEST_MEDIA = 20_000_000
UNSTORED: Packed = ("", "")
"""In place of a value that would not read back as it was."""

_PAYLOADS = {"base64", "url", "data", "source", "image_url", "file", "file_id", "content", "json"}
_BLOCKS = {"image", "image_url", "audio", "video", "file", "document", "search_result", "json"}


@dataclass(frozen=True)
class ToolOutput:
    """The outcome of an attempt, before it is recorded. The fields are those of `CallEnded`."""

    result: Any
    status: CallStatus = "ok"
    artifact: Any = None
    value: Packed | None = None
    raised: str = ""
    updates: Packed | None = None
    is_whole: bool = False
    """Code reads the result, so it must not be cut."""

    def redacted(self, secrets: Sequence[str]) -> "ToolOutput":
        result, artifact = redacted([self.result, self.artifact], secrets)
        return replace(self, result=result, artifact=artifact)

    def bounded(self) -> "ToolOutput":
        if self.is_whole:
            return self
        text, media = text_of(self.result), attachments_of(self.result)
        if len(text) > LONGEST_RESULT:
            text = f"{text[:LONGEST_RESULT]}\n[The rest of {len(text)} characters was not kept.]"
        if media and len(as_text(media)) > LONGEST_MEDIA:
            text, media = f"{text}\n[Attachments of over {LONGEST_MEDIA} bytes were not kept.]", []
        blocks = [{"type": "text", "text": text}, *media] if text else media
        fits = self.artifact is None or len(as_text(self.artifact)) <= LONGEST_MEDIA
        return replace(
            self, result=blocks if media else text, artifact=self.artifact if fits else None
        )

    def record(self, key: str, step: str, edited: Args | None) -> CallEnded:
        fields = {name: value for name, value in vars(self).items() if name != "is_whole"}
        return CallEnded(key=key, step=step, edited=edited, **fields)


def is_lazy(value: object) -> bool:
    is_iterator = isinstance(value, Iterator | AsyncIterator) and not isinstance(value, io.IOBase)
    return is_iterator or inspect.isawaitable(value)


async def settled(value: Any) -> Any:
    """`value` awaited or read to its end, since its work belongs to the call that returned it."""
    while inspect.isawaitable(value):
        value = await value
    if isinstance(value, AsyncIterator):
        items = []
        async for item in value:
            items.append(item)
            _require_end(items)
        return items
    return consumed(value)


def consumed(value: Any) -> Any:
    if isinstance(value, Iterator) and is_lazy(value):
        _require_end(value := [*itertools.islice(value, LONGEST_RESULT + 1)])
    return value


def _require_end(items: list[Any]) -> None:
    if len(items) > LONGEST_RESULT:
        raise StepFailed(f"The call ran, and gave more than {LONGEST_RESULT} items.")


def for_model(value: Any) -> Any:
    """LangChain would take a list of texts, or of records with a `type`, for content blocks."""
    items = value if isinstance(value, list | tuple) else [value]
    if isinstance(value, str) or (items and all(isinstance(i, ToolOutputMixin) for i in items)):
        return value
    blocks = [item for item in items if not isinstance(item, str)]
    if items is value and blocks and all(map(_is_block, blocks)):
        return [*items]
    data = shown(value)
    return (
        data if isinstance(data, str) else json.dumps(json.loads(as_text(data)), ensure_ascii=False)
    )


def _is_block(item: object) -> bool:
    match item:
        case {"type": "text", "text": str()}:
            return True
        case {"type": str(kind), **rest}:
            return kind in _BLOCKS and not _PAYLOADS.isdisjoint(rest)
    return False


def shown(value: Any) -> Any:
    """`value` for a model or a person to read, with the text of whatever is not data."""
    try:
        return as_data(value)
    except DataError:
        return as_json(value)


def output_of(returned: Any, id: str | None) -> ToolOutput:
    """What a model reads of a message, of a `Command` that holds one, or of a list of those."""
    parts = returned if isinstance(returned, list) else [returned]
    said = [m for part in parts for m in _messages_in(part) if isinstance(m, ToolMessage)]
    message = next((m for m in reversed(said) if m.tool_call_id == id or m is returned), None)
    if message is None:
        is_control = any(isinstance(part, Command) for part in parts)
        return ToolOutput("Done." if is_control else as_text(shown(returned)))
    content, artifact = message.content, shown(message.artifact)
    if not isinstance(content, str):
        text = "\n".join(filter(None, (text_of([block]) for block in content)))
        content = [{"type": "text", "text": text}, *plain(attachments_of(content))]
    if message.status == "error":
        return ToolOutput(plain(text_of(content)), "error", artifact)
    return ToolOutput(plain(content), "ok", artifact)


def part_for(returned: Any, id: str | None) -> Any:
    """Of what a `ToolNode` returned, the message or the `Command` that answers the call `id`."""
    for part in returned if isinstance(returned, list) else [returned]:
        for message in _messages_in(part):
            if isinstance(message, ToolMessage) and message.tool_call_id == id:
                return part if isinstance(part, Command) else message
    return None


def messages_of(returned: Any) -> list[object]:
    """Those in what a graph's node returned."""
    parts = returned if isinstance(returned, list) else [returned]
    return [message for part in parts for message in _messages_in(part)]


def _messages_in(part: object) -> Sequence[object]:
    update = part.update if isinstance(part, Command) else part
    messages = update.get("messages", []) if isinstance(update, dict) else update
    return messages if isinstance(messages, list) else [messages]


def content_of(ended: CallEnded) -> Any:
    """A recorded result as a message's content."""
    edit = edit_notice(ended)
    if is_media(ended.result):
        return [{"type": "text", "text": edit}, *ended.result] if edit else ended.result
    return edit + as_text(ended.result)


def edit_notice(ended: CallEnded) -> str:
    return f"A person changed the arguments to {as_text(ended.edited)}.\n" if ended.edited else ""


def is_media(result: object) -> bool:
    """A person's `respond` may be any list, and a tool's list is always of content blocks."""
    return (
        isinstance(result, list)
        and bool(result)
        and all(isinstance(block, dict) and "type" in block for block in result)
    )


def redacted(value: Any, secrets: Sequence[str], depth: int = 100) -> Any:
    """`value` itself, or a copy of it without `secrets` if it holds any."""
    if isinstance(value, str):
        return value if (text := without(value, secrets)) == value else text
    if not secrets or not depth:
        return value
    parts = _parts(value)
    changed = {
        key: clean
        for key, part in parts.items()
        if (clean := redacted(part, secrets, depth - 1)) is not part
    }
    if not changed:
        return value
    if isinstance(value, dict | list | tuple):
        merged = parts | changed
        return merged if isinstance(value, dict) else type(value)(merged.values())
    twin = copy.copy(value)
    for name, part in changed.items():
        object.__setattr__(twin, name, part)
    return twin


def _parts(value: Any) -> dict[Any, Any]:
    if isinstance(value, dict):
        return value
    if type(value) in (list, tuple):
        return dict(enumerate(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Send):
        return {"arg": value.arg}
    return vars(value) if isinstance(value, BaseModel) else {}


def pack(serde: SerializerProtocol, value: Any, secrets: Sequence[str] = ()) -> Packed:
    """`value` in the form that the checkpointer gives it, unless it has none or holds a secret."""
    try:
        kind, data = serde.dumps_typed(value)
    except Exception:
        return UNSTORED
    text = data.decode("latin-1")
    return (kind, base64.b64encode(data).decode()) if without(text, secrets) == text else UNSTORED


def unpack(serde: SerializerProtocol, packed: Sequence[str]) -> Any:
    return serde.loads_typed((packed[0], base64.b64decode(packed[1])))


def class_of(error: BaseException) -> str:
    return f"{type(error).__module__}:{type(error).__name__}"


def error_of(ended: CallEnded) -> Exception:
    """A recorded error, which a handler of its class catches again. Nothing is imported for it."""
    module, _, name = ended.raised.partition(":")
    kind = getattr(sys.modules.get(module), name, StepFailed)
    text = ended.result.removeprefix(f"{name}: ")
    # The class's own methods may need attributes that were not recorded.
    methods = {"__init__": Exception.__init__, "__str__": lambda _: text}
    with suppress(TypeError):
        if issubclass(kind, Exception) and kind is not StepFailed:
            error: Exception = type(name, (kind,), methods)(text)
            return error
    return StepFailed(ended.result)
