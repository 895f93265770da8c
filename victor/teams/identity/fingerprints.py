"""Short digests by which inputs, states and contexts are compared, without storing any of them."""

from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import fields, is_dataclass
from typing import Any

from langchain_core.messages import BaseMessage, convert_to_messages
from pydantic import BaseModel, SecretBytes, SecretStr

from victor.text import digest

_DEEPEST = 100
_DEEPEST_OBJECT = 2
"""Objects of the user's own classes may lead anywhere, as a connection does."""


def fingerprint(*values: object) -> str:
    """Equal for equal data, also after a trip through a checkpointer. Message ids do not count."""
    return digest(_outline(values, _DEEPEST, _DEEPEST_OBJECT), length=12)


def fields_of(value: object) -> Mapping[Any, Any] | None:
    """The entries of a mapping, a dataclass or a Pydantic model."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, BaseModel):
        return dict(value)
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return None


def messages_in(value: Any) -> list[BaseMessage]:
    """`value` as messages, if it is one or a list of them in any of LangChain's spellings."""
    with suppress(ValueError, NotImplementedError, TypeError, KeyError):
        return convert_to_messages(value if isinstance(value, list) else [value])
    return []


def input_fingerprint(input: object) -> str:
    """LangGraph stores an input's messages as objects, however the caller spelled them."""
    if (entries := fields_of(input)) is None:
        return fingerprint(input)
    return fingerprint({key: messages_in(value) or value for key, value in entries.items()})


def _outline(value: Any, depth: int, objects: int) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if not depth:
        return type(value).__name__
    if isinstance(value, BaseMessage):
        extras = value.name, value.additional_kwargs, getattr(value, "tool_calls", ())
        return [value.type, _outline([value.content, *extras], depth - 1, objects)]
    if isinstance(value, SecretStr | SecretBytes):
        return repr(value.get_secret_value())
    if (entries := fields_of(value)) is not None:
        return {str(key): _outline(item, depth - 1, objects) for key, item in entries.items()}
    if isinstance(value, Sequence | Set) and not isinstance(value, bytes):
        items = [_outline(item, depth - 1, objects) for item in value]
        return sorted(items, key=repr) if isinstance(value, Set) else items
    if hasattr(value, "tolist"):  # The `repr` of a long array leaves out its middle.
        return _outline(value.tolist(), depth - 1, objects)
    if callable(value) or repr(value) == object.__repr__(value):
        # Such a `repr` holds an address, which tells nothing about equality.
        slots = {name: getattr(value, name, None) for name in getattr(value, "__slots__", ())}
        inside = getattr(value, "__dict__", slots) if objects else {}
        name = getattr(value, "__qualname__", type(value).__qualname__)
        return [name, _outline(dict(inside), depth - 1, objects - 1)]
    return repr(value)
