import errno
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from victor.runtime.assignment import Refusal
from victor.tools import changes, diffs, edit_file, write_file
from victor.tools.changes import FileEdit

BOM = b"\xef\xbb\xbf"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"a\nb\nc\n", b"x\\1\ny\nc\n"),
        (b"a\nb\nc", b"x\\1\ny\nc"),
        (BOM + b"a\r\nb\r\nc\r\n", BOM + b"x\\1\r\ny\r\nc\r\n"),
        (b"a\nb\nc\r\nd\n", b"x\\1\ny\nc\r\nd\n"),
        (b"a\nb\ncaf\xe9\n", b"x\\1\ny\ncaf\xe9\n"),
    ],
)
def test_an_edit_keeps_the_other_bytes_and_the_mode(use, put, before, after):
    file = put("a.sh", before)
    file.chmod(0o750)
    use(edit_file, path="a.sh", old="a\nb", new="x\\1\ny")
    assert file.read_bytes() == after
    assert file.stat().st_mode & 0o777 == 0o750


def test_a_write_creates_folders_and_a_rewrite_keeps_the_files_style(use, put, root):
    assert use(write_file, path="a/b/é.txt", content="é\n") == "Created a/b/é.txt."
    assert (root / "a/b/é.txt").read_bytes() == "é\n".encode()
    file = put("w.txt", BOM + b"old\r\n")
    use(write_file, path="w.txt", content="one\ntwo\n")
    assert file.read_bytes() == BOM + b"one\r\ntwo\r\n"
    assert "already" in use(write_file, path="w.txt", content="one\ntwo\n")


@pytest.mark.parametrize(
    ("data", "tool", "args", "reason"),
    [
        (b"a a", edit_file, {"old": "b", "new": ""}, "is not in"),
        (b"a a", edit_file, {"old": "a", "new": ""}, "2 times"),
        (b"a \xe9", edit_file, {"old": "a", "new": "é"}, "plain ASCII"),
        (b"a \xe9", write_file, {"content": "a \ufffd"}, "not UTF-8"),
        (b"a\0", edit_file, {"old": "a", "new": "b"}, "binary"),
        (b"a\0", write_file, {"content": "b"}, "binary"),
        (b"a" * 101, write_file, {"content": "b"}, "larger than 100 bytes"),
        (b"a" * 60, edit_file, {"old": "a", "new": "bb", "replace_all": True}, "larger than"),
    ],
)
def test_a_refused_change_leaves_the_file(use, put, monkeypatch, data, tool, args, reason):
    monkeypatch.setattr(changes, "LARGEST", 100)
    file = put("a", data)
    with pytest.raises(Refusal, match=reason):
        use(tool, path="a", **args)
    assert file.read_bytes() == data


def test_a_read_only_file_is_not_replaced(use, put):
    put("a").chmod(0o444)
    with pytest.raises(Refusal, match="read-only"):
        use(write_file, path="a", content="b")


def test_a_full_disk_leaves_the_old_file_and_no_litter(use, put, root, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    file = put("a", "old")
    with pytest.raises(Refusal, match="a: No space left"):
        use(write_file, path="a", content="new")
    assert (list(root.iterdir()), file.read_text()) == ([file], "old")


def test_simultaneous_edits_of_one_file_all_land(use, put):
    file = put("a", "".join(f"<{n}>" for n in range(16)))
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda n: use(edit_file, path="a", old=f"<{n}>", new="x"), range(16)))
    assert file.read_text() == "x" * 16


def test_a_small_edit_to_a_large_file_has_a_small_diff(root):
    before = b"".join(b"%d\n" % n for n in range(1, 50_000))
    diff = FileEdit(root, "a", before, before.replace(b"\n30000\n", b"\nnew\n")).diff()
    assert diff.splitlines()[2:] == [
        "@@ -29997,7 +29997,7 @@",
        *(" 29997", " 29998", " 29999", "-30000", "+new", " 30001", " 30002", " 30003"),
    ]


texts = st.lists(st.sampled_from(["a\n", "b\n", "--\n", "@@ -1\n", "\n", "c"]), max_size=12).map(
    "".join
)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(texts, texts, texts, texts, st.sampled_from([2, 5000]))
def test_git_turns_the_diff_into_the_same_change(tmp_path_factory, head, old, new, tail, most):
    before, after = (head + old + tail).encode(), (head + new + "!" + tail).encode()
    file = tmp_path_factory.mktemp("diff") / "a"
    file.write_bytes(before)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(diffs, "MOST_COMPARED", most)
        diff = FileEdit(file, "a", before, after).diff()
    subprocess.run(["git", "apply"], input=diff.encode(), cwd=file.parent, check=True)
    assert file.read_bytes() == after
