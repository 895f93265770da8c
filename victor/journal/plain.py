"""Plain data: what JSON can hold, and so what the store keeps."""

import json
from typing import Any, TypeVar

import msgspec

from victor.errors import StoreError

T = TypeVar("T")

_encoder = msgspec.json.Encoder()


def encode(value: object) -> bytes:
    try:
        return _encoder.encode(value)
    except UnicodeEncodeError:
        # A lone surrogate, as in an undecodable file name, has no UTF-8 form.
        return json.dumps(msgspec.to_builtins(value), ensure_ascii=False).encode(errors="replace")


def decode(data: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except msgspec.DecodeError as error:
        raise StoreError(f"A stored value is damaged: {error}. Restore a backup.") from error


def plain(value: object) -> Any:
    """`value` as it reads back from the store. What JSON cannot hold becomes its `str`."""
    return msgspec.json.decode(encode(msgspec.to_builtins(value, enc_hook=str, str_keys=True)))


def packable(value: Any, levels: int = 100) -> Any:
    """Plain data for LangGraph's msgpack. Numbers too large or data too deep for it become text."""
    match value:
        case dict() if levels:
            return {key: packable(item, levels - 1) for key, item in value.items()}
        case list() if levels:
            return [packable(item, levels - 1) for item in value]
        case dict() | list():
            return as_text(value)
        case int() if value.bit_length() > 63:
            return str(value)
    return value


def as_text(value: object) -> str:
    """Text as it is, and any other plain data as JSON."""
    return value if isinstance(value, str) else encode(value).decode()
