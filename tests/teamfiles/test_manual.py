import re
from pathlib import Path

from victor.teamfiles import load_team, spec

MANUAL = (Path(__file__).parents[2] / "docs/team-files.md").read_text()


def test_the_manuals_team_files_load(write):
    examples = re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)
    assert [load_team(write(text)).kind for text in examples] == ["pipeline", "reflection"]


def test_the_guides_team_file_loads(write, pytestconfig):
    guide = (pytestconfig.rootpath / "docs/guides/coding-team.md").read_text()
    [text] = re.findall(r"```yaml\n(.*?)```", guide, re.DOTALL)
    assert [member.id for member in load_team(write(text)).members] == ["coder", "tests"]


def test_the_manual_names_every_key():
    classes = (*spec.FORMATIONS.values(), spec.Limits, spec.WorkspaceIsolation)
    shapes = (spec.Team, spec.Member, spec.Model, *map(spec.options_of, classes))
    keys = {key for shape in shapes for key in shape.model_fields}
    assert keys - set(re.findall(r"(\w+)[`:]", MANUAL)) == set()
