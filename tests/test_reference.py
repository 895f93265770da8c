"""The generated reference has every public name, and their docstrings name every argument."""

import inspect
import pkgutil
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
REFERENCE = "\n".join(page.read_text() for page in sorted(ROOT.glob("docs/reference/*.md")))
ENTRIES = re.findall(r"^::: (\S+)(?:\n +options:\n +members: \[(.*)\])?", REFERENCE, re.MULTILINE)
LISTED = {path: pkgutil.resolve_name(path) for path, _ in ENTRIES}
METHODS = [f"{path}.{name}" for path, names in ENTRIES for name in re.findall(r"\w+", names)]
MODULES = ["", ".cluster", ".runs", ".teamfiles", ".testing", ".tools", ".tui"]

MADE_BY_VICTOR = {"AmbiguousRetryError", "Call", "Changes", "Job", "Step", "RunRef"}
MADE_BY_VICTOR |= {"MemberContext", "RunContext", "Runs", "ClusterRuns", "TeamFormation"}
READ_BY_MODELS = {"Review", "Verdict"}


def public_names():
    """What the public modules export, and whatever else the manual imports."""
    exports = {f"victor{name}": pkgutil.resolve_name(f"victor{name}").__all__ for name in MODULES}
    names = {f"{module}.{name}" for module, listed in exports.items() for name in listed}
    for page in ROOT.glob("docs/**/*.md"):
        for module, listed in re.findall(r"^from (victor\S*) import (.+)", page.read_text(), re.M):
            names |= {f"{module}.{name}" for name in re.findall(r"\w+", listed)}
    return sorted(names)


def is_in_reference(path):
    found = pkgutil.resolve_name(path)
    if inspect.isclass(found) or inspect.isfunction(found):
        return found in LISTED.values()
    return f"`{path.rpartition('.')[2]}`" in REFERENCE


def arguments_of(found):
    """Those that a user gives. `Runs` explains `run` once for all its methods."""
    if not callable(found) or found.__name__ in MADE_BY_VICTOR | READ_BY_MODELS:
        return set()
    if inspect.isfunction(found.__init__):
        found = found.__init__
    try:
        return inspect.signature(found).parameters.keys() - {"self", "run"}
    except ValueError:  # An error that takes only its message, or a TypedDict.
        return set()


def unexplained(path):
    found = pkgutil.resolve_name(path)
    if not (text := found.__doc__):
        return {"its docstring"}
    if "with the same arguments" in text:
        return set()
    named = re.findall(r"(?:^ +\**|`)(\w+)[:`]", text, re.MULTILINE)
    return arguments_of(found) - {*named}


def test_every_public_name_is_in_the_reference():
    assert [path for path in public_names() if not is_in_reference(path)] == []


def test_every_argument_is_explained():
    assert {path: names for path in [*LISTED, *METHODS] if (names := unexplained(path))} == {}


def test_no_inherited_method_is_dropped():
    """mkdocstrings leaves one out in silence, unless its class has `inherited_members`."""
    shown = re.findall(r"^::: (\S+)\n(?: +.*\n)* +inherited_members: true", REFERENCE, re.M)
    places = [path.rpartition(".")[::2] for path in METHODS]
    assert {owner for owner, name in places if name not in vars(LISTED[owner])} == {*shown}
