import sys
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from victor.streaming.visible import visible


@pytest.mark.parametrize(
    ("raw", "shown"),
    [
        ("\x1b[2Jgone", r"\x1b[2Jgone"),
        ("rm -rf /\rls", r"rm -rf /\rls"),
        ("\x9b31m\x07\x00", r"\x9b31m\x07\x00"),
        ("gpj.\u202eexe", r"gpj.\u202eexe"),
        ("pay\u200bpal a\u200db", r"pay\u200bpal a\u200db"),
        ("hi\U000e0041\U000e0100", r"hi\U000e0041\U000e0100"),
        ("✓\ufe0f\ufe0f\ufe01", "✓\ufe0f" + r"\ufe0f\ufe01"),
        ("bad\udcffname", r"bad\udcffname"),
        ("ls" + " " * 2000 + "; rm x", "ls<2000 spaces>; rm x"),
        ("ls" + "\t\u3000" * 20 + "x", "ls<40 spaces>x"),
        ("ls" + "\n  " * 50 + "rm", "ls\n<49 blank lines>\n  rm"),
    ],
)
def test_what_hides_is_shown(raw, shown):
    assert visible(raw) == shown


@pytest.mark.parametrize(
    "text",
    [
        "[/] [a=1,b=2] [b",
        "def f():\n\n\n" + " " * 32 + "return\t1\n",
        "naïve 日本語 שלום",
        "می\u200cخواهم",  # noqa: RUF001
        "⚠\ufe0f 👩\u200d🔬 ❤\ufe0f\u200d🔥",
    ],
)
def test_ordinary_text_is_untouched(text):
    assert visible(text) == text


def test_one_line():
    assert visible("a\nb\tc", one_line=True) == r"a\nb\tc"


def test_no_control_or_invisible_character_survives():
    shown = visible("x".join(map(chr, range(sys.maxunicode + 1))))
    left = {c for c in shown if unicodedata.category(c) in ("Cc", "Cf", "Cs", "Zl", "Zp")}
    signs_with_a_glyph = ("ARABIC", "SYRIAC", "KAITHI", "EGYPTIAN")
    assert {c for c in left if not unicodedata.name(c, "").startswith(signs_with_a_glyph)} == {
        "\n",
        "\t",
    }


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.text("a \n\t\x1b\u200d\ufe0f🔥"))
def test_applying_it_twice_changes_nothing(text):
    assert visible(visible(text)) == visible(text)
