"""Plain data: the values that the store keeps, each with its type."""

import dataclasses
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Set, ValuesView
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path, PurePath
from typing import Any
from uuid import UUID

import msgspec

from victor.errors import DataError
from victor.journal.encoding import Unstorable, decode, encode, to_json, well_formed
from victor.text import shorten

__all__ = ["DEEPEST", "as_text", "decode", "depth_of", "encode", "holds_bytes", "packable", "plain"]

DEEPEST = 100
"""How deeply data may nest in a graph's state, with room for what Victor puts around it."""

_UNCHANGED = frozenset({type(None), bool, int, float, bytes, Unstorable})
_SCALARS: Mapping[Any, Callable[[Any], Any]] = {
    Enum: lambda member: _plain(member.value),
    str: lambda text: well_formed(str.__str__(text)),
    int: int.__int__,
    float: float.__float__,
    bytes | bytearray | memoryview: bytes,
    Decimal: Decimal,
    datetime: lambda moment: datetime.fromisoformat(moment.isoformat()),
    date: lambda day: date(day.year, day.month, day.day),
    time: lambda moment: time.fromisoformat(moment.isoformat()),
    timedelta: lambda span: timedelta(span.days, span.seconds, span.microseconds),
    UUID: lambda id: UUID(int=id.int),
    PurePath: lambda path: Path(well_formed(str(path))),
}
"""How each type and its subclasses read back. The first that fits counts."""


def plain(value: object) -> Any:
    """A copy of `value` as it reads back from the store.

    Raises `DataError` for a value that cannot be kept.
    """
    try:
        return _plain(value)
    except RecursionError:
        raise DataError("Data that holds itself, or nests this deeply, cannot be stored.") from None


def _plain(value: Any) -> Any:
    kind = type(value)
    if kind is str:
        return well_formed(value)
    if kind in _UNCHANGED:
        return value
    if kind is list:
        return [*map(_plain, value)]
    if kind is dict:
        return _mapping(value)
    for scalar, convert in _SCALARS.items():
        if isinstance(value, scalar):
            return convert(value)
    return _plain(_parts(value))


def _mapping(value: dict[Any, Any]) -> dict[Any, Any]:
    keys = [*map(_plain, value)]
    if {*map(type, keys)} - {str} and not all(type(k) is int and _fits(k) for k in keys):
        raise DataError(
            f"A dict with the keys {shorten(repr([*value]), 100)} cannot be stored. "
            "Its keys must all be text, or all be whole numbers of up to 64 bits."
        )
    return dict(zip(keys, map(_plain, value.values()), strict=True))


def _parts(value: Any) -> Any:
    """The simpler value that stands for a container or a record."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple | Set | deque | range | ValuesView | Iterator):
        return list(value)
    if isinstance(value, msgspec.Struct):
        kept = bytes, datetime, date, time, timedelta, Decimal, UUID
        return msgspec.to_builtins(value, builtin_types=kept, enc_hook=_plain_or_text)
    if hasattr(type(value), "__array__") and hasattr(value, "tolist"):
        return value.tolist()
    # Without Pydantic loaded there can be no model, and a reader of the store is spared its import.
    pydantic = sys.modules.get("pydantic")
    if pydantic and isinstance(value, pydantic.BaseModel):
        return _dump(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    raise DataError(
        f"A value of the type {type(value).__name__} cannot be stored. Give text, numbers, "
        "booleans, bytes, lists, dicts, dataclasses or Pydantic models."
    )


def _plain_or_text(value: object) -> Any:
    return str(value) if isinstance(value, PurePath) else _plain(value)


def _dump(model: Any) -> Any:
    """A model's own JSON form, unless it has no such form or that form would make text of bytes."""
    fields = model.model_dump(by_alias=True, fallback=_plain, warnings=False)
    if "ser_json_bytes" in model.model_config or not holds_bytes(fields):
        with suppress(ValueError):
            return model.model_dump(mode="json", by_alias=True, fallback=_plain, warnings=False)
    return fields


def holds_bytes(value: object) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(holds_bytes, value.values() if isinstance(value, dict) else value))
    return isinstance(value, bytes)


def depth_of(value: object) -> int:
    if isinstance(value, dict | list):
        return 1 + max(
            map(depth_of, value.values() if isinstance(value, dict) else value), default=0
        )
    return 0


def packable(value: Any, levels: int = DEEPEST + 20) -> Any:
    """Plain data within the bounds of LangGraph's msgpack, for a graph's state or interrupt.

    A whole number beyond 64 bits becomes the equal `Decimal`. Nesting that is too deep is shown as
    JSON text, while the journal keeps the data itself.
    """
    match value:
        case dict() if levels:
            return {key: packable(item, levels - 1) for key, item in value.items()}
        case list() if levels:
            return [packable(item, levels - 1) for item in value]
        case dict() | list():
            return as_text(value)
        case int() if not _fits(value):
            return Decimal(value)
    return value


def _fits(number: int) -> bool:
    return -(2**63) <= number < 2**64


def as_text(value: object) -> str:
    """Text as it is, and any other plain data as JSON."""
    return well_formed(value) if isinstance(value, str) else to_json(value).decode()


def as_data(value: object) -> Any:
    """`value` as plain data that a graph's state can also hold. Raises `DataError` otherwise."""
    data = plain(value)
    if depth_of(data) > DEEPEST:
        raise DataError(f"Data that nests more than {DEEPEST} levels deep cannot be stored.")
    return data
