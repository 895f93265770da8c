from hypothesis import given, settings
from hypothesis import strategies as st

from victor.tui.prose import LONGEST_BLOCK, blocks

PARTS = st.sampled_from(["word ", "\n", "\n\n", "- item\n", "  more\n", "x" * 1500, "# Title\n"])


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(PARTS, max_size=20).map("".join))
def test_blocks_are_short_and_lose_nothing(text):
    found = list(blocks(text))
    assert "".join("".join(found).split()) == "".join(text.split())
    assert all(len(block.strip()) <= 2 * LONGEST_BLOCK + 1 for block in found)


def test_a_fence_and_a_list_item_stay_whole():
    fence, item = "````md\n```\n\nx\n```\n````\n\n", "1. One\n\n   and more\n\n"
    assert list(blocks(f"{fence}{item}End")) == [fence, item, "End"]


def test_a_long_fence_is_opened_again_in_each_block():
    found = list(blocks("```python\n" + "x = 1\n" * 1000))
    assert len(found) > 1
    assert all(block.startswith("```python\nx = 1\n") for block in found)
