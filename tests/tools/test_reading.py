import os
import re

import pytest

from victor.runtime.assignment import Refusal
from victor.tools import file_tools, list_files, read_file, reading, scanner, search_files


@pytest.mark.parametrize(
    "data", [b"caf\xc3\xa9\nb\n", b"\xef\xbb\xbfcaf\xc3\xa9\r\nb\r\n", b"caf\xc3\xa9\nb"]
)
def test_a_file_reads_the_same_however_it_was_saved(use, put, data):
    put("a.txt", data)
    assert use(read_file, path="a.txt") == "1\tcafé\n2\tb"
    assert use(search_files, pattern="^café$") == "a.txt:1: café"


def test_bytes_that_are_not_utf8_are_marked(use, put):
    put("a.txt", "café".encode("latin-1"))
    assert use(read_file, path="a.txt") == "1\tcaf\ufffd"


def test_pages_add_up_to_the_file(use, put):
    lines = [f"line {n} " + "x" * 50 for n in range(1000)]
    put("a.txt", "\n".join(lines))
    seen, start = [], 1
    while start:
        page = use(read_file, path="a.txt", start_line=start)
        assert len(page) < 20_000
        seen += re.findall(r"^\d+\t(.*)", page, re.MULTILINE)
        start = (more := re.search(r"start_line=(\d+)", page)) and int(more[1])
    assert seen == lines
    assert use(read_file, path="a.txt", start_line=2, line_count=1).startswith(f"2\t{lines[1]}\n[")
    assert use(read_file, path="a.txt", start_line=1001) == "[a.txt ends at line 1000.]"


def test_a_huge_line_is_cut_with_a_mark_and_counts_once(use, put):
    put("a.js", "x" * 1000 + "needle" + "x" * 3 * scanner.LONGEST_LINE + "\nnext\n")
    assert "more characters on this line]" in use(read_file, path="a.js")
    assert use(read_file, path="a.js", start_line=2) == "2\tnext"
    assert re.fullmatch("a.js:1: …x{150}needlex{144}…", use(search_files, pattern="needle"))


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("image.png", "binary"),
        ("wide.txt", "UTF-16"),
        ("missing", "does not exist"),
        (".", "is a folder"),
        ("pipe", "not a regular file"),
        ("loop", "loop of links"),
        ("a\0b", "not a path"),
        ("x" * 300, "too long"),
    ],
)
def test_what_cannot_be_read_is_named(use, put, root, path, reason):
    put("image.png", b"\x89PNG\0needle")
    put("wide.txt", "needle".encode("utf-16"))
    os.mkfifo(root / "pipe")
    (root / "loop").symlink_to("loop")
    with pytest.raises(Refusal, match=reason):
        use(read_file, path=path)


def test_search_passes_over_what_is_not_text(use, put, root):
    put("image.png", b"\x89PNG\0needle")
    os.mkfifo(root / "pipe")
    (root / "loop").symlink_to("loop")
    (root / "self").symlink_to(".")
    put(os.fsdecode(b"caf\xe9.txt"), "NEEDLE")
    assert use(search_files, pattern="needle", ignore_case=True) == "caf?.txt:1: NEEDLE"
    assert use(search_files, pattern="needle") == "[No matches.]"


def test_listing_follows_gitignore_unless_the_folder_is_named(use, put):
    put(".gitignore", "\ufeff*.log\r\nbuild/\r\n!\r\n")
    put("src/.gitignore", "!keep.log\n/local.py\n")
    for name in ("a.log", "build/b.py", "src/keep.log", "src/x.log", "src/local.py", "src/c/d.py"):
        put(name)
    in_src = ["src/.gitignore", "src/c/d.py", "src/keep.log"]
    assert use(list_files).split() == [".gitignore", *in_src]
    assert use(list_files, path="src").split() == in_src
    assert use(list_files, path="build") == "build/b.py"
    assert use(search_files, pattern="text", path="a.log") == "a.log:1: text"


@pytest.mark.parametrize(
    ("path", "glob"), [(".", "*.py"), (".", "./src/**/*.py"), ("src", "c/*.py"), ("src", "src/c/*")]
)
def test_globs(use, put, path, glob):
    put("src/c/d.py")
    put("src/e.md")
    assert use(list_files, path=path, glob=glob) == "src/c/d.py"


def test_long_answers_say_that_they_are_cut(use, put, monkeypatch):
    monkeypatch.setattr(reading, "MOST_NAMES", 2)
    for name in "abc":
        put(name, "hit\n" * 100)
    assert use(list_files).startswith("a\nb\n[Only the first 2 files.")
    assert "b:100: hit\n[Only the first 200 matches." in use(search_files, pattern="hit")


def test_a_pattern_that_is_malformed_or_never_ends_is_refused(use, put, monkeypatch):
    monkeypatch.setattr(reading, "SEARCH_SECONDS", 0.05)
    put("a.txt", "a" * 60 + "!")
    with pytest.raises(Refusal, match="not a regular expression"):
        use(search_files, pattern="f(")
    with pytest.raises(Refusal, match=r"stopped after 0\.05 s"):
        use(search_files, pattern="(a+)+$")


def test_the_workspace_wins_over_the_root_and_the_root_over_the_current_folder(
    put, root, config, monkeypatch
):
    put("inner/deep/a.txt")
    monkeypatch.chdir(root / "inner/deep")
    rooted = file_tools(root / "inner")[1]
    assert list_files.invoke({}) == "a.txt"
    assert rooted.invoke({}) == "deep/a.txt"
    assert rooted.invoke({}, config) == "inner/deep/a.txt"


def test_a_glob_may_have_alternatives(use, put):
    for name in ("app/a.ts", "app/b.tsx", "lib/c.ts", "lib/d.js", "old/e.ts", "{{name}}/f.md"):
        put(name)
    found = use(list_files, glob="{app,lib}/*.{ts,tsx}")
    assert found.split() == ["app/a.ts", "app/b.tsx", "lib/c.ts"]
    assert use(list_files, glob="{{name}}/*") == "{{name}}/f.md"
    with pytest.raises(Refusal, match="not a glob"):
        use(list_files, glob="{a,b}" * 40)
