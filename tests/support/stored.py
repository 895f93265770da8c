"""Everything that a store holds, for tests of what must never reach it."""

import sqlite3
from contextlib import closing

from victor.journal.codec import decode_commit
from victor.journal.plain import encode


def contents(path):
    """The bytes of the store's files, and of its commits once they are decompressed."""
    with closing(sqlite3.connect(path)) as connection:
        query = "SELECT value FROM writes WHERE checkpoint_ns GLOB 'victor.run.*'"
        commits = [encode(decode_commit(data)) for (data,) in connection.execute(query)]
    assert commits
    files = [file.read_bytes() for file in path.parent.glob(f"{path.name}*") if file.is_file()]
    return b"".join([*files, *commits])
