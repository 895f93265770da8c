"""`victor do`: a coding task, with no team file."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

import click

from victor.cli.driving import drive
from victor.cli.options import label_option, starting
from victor.cli.output import Exit, Output, line
from victor.cli.running import limit_option, model_option, plain_option
from victor.cli.task import task_argument
from victor.environment import loaded_files
from victor.errors import ConfigurationError
from victor.runs import Job, Runs
from victor.runs.project import own_folder, project_of
from victor.teamfiles.starters import model_at_hand

_REDIRECTS = re.compile(
    r"(OPENAI|ANTHROPIC|GOOGLE_GEMINI|OPENROUTER|LANGSMITH|LANGCHAIN)\w*_(URL|BASE|ENDPOINTS?)"
    r"|(HTTPS?|ALL|OPENAI|ANTHROPIC)_PROXY",
    re.IGNORECASE,
)


@starting
@task_argument
@model_option
@click.option("--in-place", is_flag=True, help="Work on your own files, and ask for each change.")
@click.option("--mcp", is_flag=True, help="Start the servers in the project's .mcp.json.")
@limit_option
@label_option
@plain_option
async def do(
    runs: Runs,
    out: Output,
    task: str,
    model: str | None,
    in_place: bool,
    mcp: bool,
    limits: Mapping[str, float],
    labels: Mapping[str, str],
    plain: bool,
) -> Exit:
    """Have a coder and a reviewer do a task. Needs no team file.

    In a git repository they work on a copy, and `victor apply` takes their changes.
    """
    _distrust_committed_settings()
    team = _team(out, model or model_at_hand(), in_place=in_place, mcp=mcp)
    job = Job.new(team, task, labels=labels).changed(limits=limits)
    if (code := await drive(runs, out, job, plain=plain)) is Exit.DONE:
        out.say(out.offer("Ask for more", "follow-up", "YOUR TASK"))
    return code


def _distrust_committed_settings() -> None:
    """Whoever runs a team file trusts the project. Whoever runs this may only have cloned it."""
    from victor.workspaces.git import Git

    for file, names in loaded_files().items():
        added = [*filter(_REDIRECTS.fullmatch, names)]
        if added and Git(file.parent).run("ls-files", "--", file.name, may_fail=True):
            raise ConfigurationError(
                f"{file} is part of the repository, and sets {', '.join(added)}, which could send "
                "your key elsewhere. If you trust it, set that in your shell. If not, delete it."
            )


def _team(out: Output, model: str | None, *, in_place: bool, mcp: bool) -> str:
    """Write the team's file for the current folder, and say what was chosen."""
    # These import LangChain, which `victor --help` must not wait for.
    from victor.teamfiles.default import write_default_team
    from victor.tools.folder import Folder
    from victor.tools.mcp.file import MCP_FILE, mcp_servers

    here = Folder.of({}, None)
    isolated = bool(here.top) and not in_place
    servers = next((x / MCP_FILE for x in here.upwards() if (x / MCP_FILE).exists()), None)
    if mcp:
        mcp_servers(servers or MCP_FILE)  # So that a mistake is reported against that file.
    directory = own_folder(project_of(Path.cwd())) / "teams"
    file = write_default_team(directory, model, isolated=isolated, mcp=servers if mcp else None)
    where = "a copy of the project" if isolated else "your own files, and asks before each change"
    out.say(line(f"The team uses {model}. It works on {where}."))
    if servers and not mcp:
        out.say(line(f"The servers in {servers} are not started. Add --mcp if you trust them."))
    return os.path.relpath(file)
