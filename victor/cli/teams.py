"""Commands on team files."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

import click

from victor.cli.options import command
from victor.cli.output import Exit, Output, line, lines
from victor.cli.running import model_option
from victor.errors import ConfigurationError
from victor.teamfiles import TEMPLATES, TeamFileError, find_team_files, load_team, write_template
from victor.teamfiles.starters import model_at_hand

_LISTED = "\b\nTemplates:\n" + "\n".join(f"  {name:13}{text}" for name, text in TEMPLATES.items())


@command
@click.argument("template", default="code-review", metavar="[TEMPLATE]")
@click.argument("file", type=click.Path(path_type=Path), default="team.yaml", metavar="[FILE]")
@model_option
async def new(out: Output, template: str, file: Path, model: str | None) -> None:
    """Write a commented team file to start from.

    TEMPLATE defaults to code-review, and FILE to team.yaml.
    """
    project = (Path.cwd() / file).parent.name
    write_template(template, file, model=model or model_at_hand(), project=project)
    out.result({"file": file, "template": template}, [line(f"Wrote {file}, from {template}.")])
    out.say(out.offer("Read it, then run it", "run", str(file), "YOUR TASK"))


new.epilog = _LISTED


@command
@click.argument("teams", nargs=-1, metavar="[TEAM]...")
async def validate(out: Output, teams: Sequence[str]) -> Exit | None:
    """Check teams, and report every mistake with its file and line.

    Without TEAM, checks the team files of this folder. Python files that they name are run.
    """
    teams = teams or [str(found.path) for found in find_team_files(Path())]
    if not teams:
        raise ConfigurationError("This folder has no team file. `victor new` writes one.")
    report, text = [], []
    for team in teams:
        try:
            await asyncio.to_thread(load_team, team)
            report.append({"team": team, "valid": True, "problems": ()})
            text.append(line(f"{team}: valid", "green"))
        except TeamFileError as error:
            report.append({"team": team, "valid": False, "problems": error.problems})
            text += lines(str(error))
    out.result(report, text)
    return None if all(entry["valid"] for entry in report) else Exit.USAGE
