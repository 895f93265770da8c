"""A library whose private parts have changed gives an error that names it."""

import pytest
from langgraph.prebuilt import ToolNode

from victor import ConfigurationError
from victor.compat.check import private


def test_a_part_that_is_there_is_returned():
    assert private("langgraph", "langgraph.prebuilt:ToolNode.invoke", "config") is ToolNode.invoke


@pytest.mark.parametrize(
    ("lookup", "difference"),
    [
        (["langgraph.gone:Node"], "it has no langgraph.gone:Node"),
        (["langgraph.prebuilt:ToolNode._gone"], "it has no langgraph.prebuilt:ToolNode._gone"),
        (["langgraph.prebuilt:ToolNode.invoke", "gone"], "does not take gone"),
    ],
)
def test_a_changed_part_names_the_library_and_the_fix(lookup, difference):
    with pytest.raises(ConfigurationError, match=rf"langgraph \d.*{difference}.*Upgrade Victor"):
        private("langgraph", *lookup)
