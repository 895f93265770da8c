"""A change to one file: planned on its bytes, shown as a diff, and made in one step."""

import codecs
import os
import re
import secrets
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from victor.runtime.assignment import Refusal
from victor.tools import diffs
from victor.tools.folder import Folder, require_file
from victor.tools.scanner import require_text

LARGEST = 10_000_000


@dataclass(frozen=True)
class FileEdit:
    file: Path
    name: str
    before: bytes | None
    after: bytes

    def diff(self) -> str:
        return diffs.unified(self.name, self.before, self.after)

    def make(self) -> None:
        """Replace the file at once, so that a crash or a full disk leaves the old one whole."""
        self.file.parent.mkdir(parents=True, exist_ok=True)
        draft = self.file.with_name(f".victor-{secrets.token_hex(6)}")
        try:
            with draft.open("xb") as stream:
                if self.before is not None:
                    old = self.file.stat()
                    with suppress(PermissionError):
                        os.fchown(stream.fileno(), old.st_uid, old.st_gid)
                    draft.chmod(stat.S_IMODE(old.st_mode))
                stream.write(self.after)
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(self.file)
        finally:
            draft.unlink(missing_ok=True)


def plan_write(folder: Folder, path: str, content: str) -> FileEdit:
    """A file keeps its byte-order mark and line endings, which the model never sees."""
    file = folder.locate(path)
    if not file.exists():
        return FileEdit(file, folder.name(file), None, content.encode())
    before = _contents(file, path)
    if not _is_utf8(before):
        raise Refusal(f"{path} is not UTF-8, so rewriting would garble it. Use edit_file.")
    after = _with_endings_of(before, content)
    if before.startswith(codecs.BOM_UTF8):
        after = codecs.BOM_UTF8 + after.removeprefix(codecs.BOM_UTF8)
    return FileEdit(file, folder.name(file), before, after)


def plan_edit(folder: Folder, path: str, old: str, new: str, replace_all: bool = False) -> FileEdit:
    """Every byte outside the match stays as it is."""
    file = folder.locate(path)
    before = _contents(file, path)
    if not (old + new).isascii() and not _is_utf8(before):
        raise Refusal(f"{path} is not UTF-8, so both `old` and `new` must be plain ASCII.")
    pattern = re.compile(rb"\r?\n".join(map(re.escape, re.split(rb"\r?\n", old.encode()))))
    count = sum(1 for _ in pattern.finditer(before))
    if not count:
        raise Refusal(f"`old` is not in {path}. Read the file and copy the text exactly.")
    if count > 1 and not replace_all:
        raise Refusal(
            f"`old` is in {path} {count} times. Add the lines around it, or set replace_all."
        )
    replacement = _with_endings_of(before, new)
    if len(before) + count * (len(replacement) - len(old.encode())) > LARGEST:
        raise Refusal(f"This edit would make {path} larger than {LARGEST:,} bytes.")
    return FileEdit(file, folder.name(file), before, pattern.sub(lambda _: replacement, before))


def _contents(file: Path, path: str) -> bytes:
    require_file(file, path)
    status = file.stat()
    if status.st_size > LARGEST:
        raise Refusal(f"{path} is larger than {LARGEST:,} bytes, the most that can be changed.")
    # Replacing a file needs no right to write it, so that right is checked here.
    if not (status.st_mode & 0o222 and os.access(file, os.W_OK)):
        raise Refusal(f"{path} is read-only.")
    require_text(data := file.read_bytes())
    return data


def _is_utf8(data: bytes) -> bool:
    return data.decode(errors="replace").encode() == data


def _with_endings_of(original: bytes, text: str) -> bytes:
    mostly_crlf = 2 * original.count(b"\r\n") > original.count(b"\n")
    return (re.sub(r"\r?\n", "\r\n", text) if mostly_crlf else text).encode()
