import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("hierarchical", ["d3 status_page failed", "No call to a provider failed."]),
        ("supervised_review", ["auditor objected", "progress_required", "The total is 505."]),
    ],
)
def test_an_example_runs_without_a_key(name, lines, capsys):
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert all(line in printed for line in lines)
