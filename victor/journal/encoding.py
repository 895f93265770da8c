"""Plain data as JSON, and back.

JSON has no bytes, dates or whole-number keys. A stored struct that holds any lists their places
under one extra key. The list stands beside the data, so no user's value can be mistaken for it.
"""

import json
import math
from collections.abc import Callable, Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias, TypeVar
from uuid import UUID

import msgspec

from victor.errors import StoreError

T = TypeVar("T")
Place: TypeAlias = tuple[str | int, ...]

TYPES_KEY = b'"$types":'


class Unstorable(str):
    """Stands in the record of a call that ran, for a result that cannot be kept. Says why."""


_NAMES: dict[type, str] = {
    kind: kind.__name__.lower() for kind in (bytes, Decimal, datetime, date, time, timedelta, UUID)
}
_READERS: dict[str, Callable[[Any], Any]] = {
    **{name: partial(msgspec.convert, type=kind) for kind, name in _NAMES.items()},
    "path": Path,
    "unstorable": Unstorable,
    "int keys": lambda mapping: {int(key): item for key, item in mapping.items()},
    "nan": lambda _: math.nan,
    "inf": lambda _: math.inf,
    "-inf": lambda _: -math.inf,
}
_NAMES |= {type(Path()): "path", Unstorable: "unstorable"}
_NATIVE = frozenset({str, int, bool, type(None)})


def _as_string(value: object) -> str:
    if not isinstance(value, Path | str):
        raise TypeError(f"A {type(value).__name__} is not plain data.")
    return str.__str__(value) if isinstance(value, str) else str(value)


_encoder = msgspec.json.Encoder(enc_hook=_as_string)


def well_formed(text: str) -> str:
    """`text` with a replacement character for each lone surrogate, which has no UTF-8 form."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def to_json(value: object) -> bytes:
    """Ordinary JSON, for people and models to read."""
    try:
        return _encoder.encode(value)
    except UnicodeEncodeError:
        builtins = msgspec.to_builtins(value, enc_hook=_as_string)
        text = json.dumps(builtins, ensure_ascii=False, separators=(",", ":"))
        # Only the standard library's parser takes NaN, which its writer does not turn into null.
        return _encoder.encode(json.loads(well_formed(text)))


def encode(value: object) -> bytes:
    """`value` for the store. A struct keeps the types of the plain data in it."""
    data = to_json(value)
    if isinstance(value, msgspec.Struct):
        found: list[tuple[Place, str]] = []
        _find_types(value, (), found)
        if found:
            return b"%b,%b%b}" % (data[:-1], TYPES_KEY, to_json(found))
    return data


def decode(data: bytes, kind: type[T]) -> T:
    try:
        if TYPES_KEY in data:
            return msgspec.convert(with_types(msgspec.json.decode(data)), kind)
        return msgspec.json.decode(data, type=kind)
    except msgspec.DecodeError as error:
        raise StoreError(f"A stored value is damaged: {error}. Restore a backup.") from error


def with_types(struct: Any) -> Any:
    """Restore the types in the decoded JSON of a struct, in place."""
    for (*parents, last), name in struct.pop("$types", ()) if isinstance(struct, dict) else ():
        holder = struct
        for step in parents:
            holder = holder[step]
        holder[last] = _READERS[name](holder[last])
    return struct


def _find_types(value: Any, place: Place, found: list[tuple[Place, str]]) -> None:
    """List inner places first, so that each is restored while its keys are still JSON's."""
    items: Iterable[tuple[str | int, Any]] = ()
    name = _NAMES.get(type(value))
    if isinstance(value, msgspec.Struct):
        items = zip(value.__struct_encode_fields__, msgspec.structs.astuple(value), strict=True)
    elif isinstance(value, dict):
        items = zip(map(str, value), value.values(), strict=True)
        name = "int keys" if value and all(type(key) is int for key in value) else None
    elif isinstance(value, list | tuple):
        items = enumerate(value)
    elif isinstance(value, float) and not math.isfinite(value):
        name = repr(value)
    for step, item in items:
        if type(item) not in _NATIVE:
            _find_types(item, (*place, step), found)
    if name:
        found.append((place, name))
