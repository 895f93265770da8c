"""The manual's snippets and the examples run, and its links lead somewhere."""

import ast
import asyncio
import inspect
import re
import runpy
import sys
from pathlib import Path
from types import ModuleType

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted(
    [*ROOT.glob("*.md"), *(p for f in ("docs", "fep", "adr") for p in ROOT.glob(f"{f}/**/*.md"))]
)
SNIPPET = re.compile(r"(<!-- fragment -->\n)?```python\n(.*?)```", re.DOTALL)


def named(paths):
    return [pytest.param(path, id=str(path.relative_to(ROOT))) for path in paths]


@pytest.mark.parametrize("page", named(p for p in PAGES if SNIPPET.search(p.read_text())))
def test_the_snippets_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "snippets", module := ModuleType("snippets"))
    with asyncio.Runner() as runner:
        for is_fragment, source in SNIPPET.findall(page.read_text()):
            code = compile(source, str(page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if not is_fragment and inspect.iscoroutine(running := eval(code, vars(module))):
                runner.run(running)


@pytest.mark.parametrize("example", named(sorted(ROOT.glob("examples/*.py"))))
def test_an_example_runs(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(example)])
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out.strip()


@pytest.mark.parametrize("page", named(PAGES))
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(([\w./-]+)(?:#[\w-]*)?\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
