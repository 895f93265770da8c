"""A commit as bytes: JSON in a zstd frame, whose checksum shows up damage."""

import threading
from collections.abc import Sequence

import msgspec
import zstandard

from victor.errors import StoreError
from victor.journal.encoding import TYPES_KEY, encode, with_types
from victor.journal.records import AnyRecord, Commit

FORMAT = 2

# Part of the format, so it never changes. It lets even a short commit shrink by half.
_COMMON = zstandard.ZstdCompressionDict(
    b'{"is":"MemberStarted","key":"","member":"","brief":""},'
    b'{"is":"MemberEnded","key":"","status":"completed"},{"is":"Noted","key":"","value":'
    b'[{"is":"Replied","key":"","step":,"content":"","calls":[{"id":"call_","name":"","args":{"}}],'
    b'"tokens":[,"cost":0.0},{"is":"CallStarted","key":"","step":"/0"}]]]'
    b'[{"is":"CallEnded","key":"/0","result":""},{"is":"ModelStarted","key":"',
    zstandard.DICT_TYPE_RAWCONTENT,
)


class _Zstd(threading.local):
    """A context takes longer to make than to use, and serves one thread at a time."""

    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(1, _COMMON, write_checksum=True).compress
        self.decompress = zstandard.ZstdDecompressor(_COMMON).decompress


_zstd = _Zstd()
_envelope = msgspec.json.Decoder(tuple[int, msgspec.Raw])
_Body = tuple[int, int, int, float, float, list[AnyRecord]]
_body = msgspec.json.Decoder(_Body)


def encode_commit(commit: Commit, encoded: Sequence[bytes] | None = None) -> bytes:
    """`encoded` gives the records' bytes where the caller has them already."""
    records = [msgspec.Raw(data) for data in encoded or map(encode, commit.records)]
    return _zstd.compress(encode((FORMAT, (*msgspec.structs.astuple(commit)[:-1], records))))


def decode_commit(data: bytes) -> Commit:
    try:
        text = _zstd.decompress(data)
        version, body = _envelope.decode(text)
        if version > FORMAT:
            raise StoreError(
                f"This run is stored in format {version}, and this Victor reads up to {FORMAT}. "
                "Upgrade victor-teams to open it."
            )
        if TYPES_KEY not in text:
            return Commit(*_body.decode(body))
        *head, records = msgspec.json.decode(body)
        return Commit(*msgspec.convert([*head, [*map(with_types, records)]], _Body))
    except (msgspec.DecodeError, zstandard.ZstdError, MemoryError) as error:
        raise StoreError(f"A journal commit is damaged: {error}. Restore a backup.") from error
