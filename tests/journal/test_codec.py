import pytest

from victor import StoreError
from victor.journal import codec
from victor.journal.records import CallEnded, Commit

COMMIT = Commit(1, 1, 0, 1.5, 0.5, [CallEnded(key="a", step="1/0", result="Paid 100.")])


def test_no_damaged_byte_changes_a_commit_unseen():
    data = codec.encode_commit(COMMIT)
    refused = 0
    for index in range(len(data)):
        damaged = data[:index] + bytes([data[index] ^ 1]) + data[index + 1 :]
        try:
            assert codec.decode_commit(damaged) == COMMIT
        except StoreError:
            refused += 1
    assert refused > len(data) / 2


def test_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as newer:
        newer.setattr(codec, "FORMAT", codec.FORMAT + 1)
        data = codec.encode_commit(COMMIT)
    with pytest.raises(StoreError, match="Upgrade victor-teams"):
        codec.decode_commit(data)
