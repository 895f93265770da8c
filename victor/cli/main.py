"""The `victor` command. A command's module is imported when it is asked for."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import click

from victor.cli.options import db_option, json_option
from victor.cli.output import Exit, Output
from victor.cli.process import abandon_threads, claim_streams, collect_garbage_less_often
from victor.runs.project import project_of
from victor.text import nearest

COMMANDS = {
    "Start": {
        "demo": "running:demo",
        "do": "do:do",
        "new": "teams:new",
        "validate": "teams:validate",
        "run": "running:run",
        "resume": "running:resume",
        "follow-up": "running:follow_up",
        "fork": "running:fork",
        "compare": "compare:compare",
        "replay": "replay:replay",
    },
    "Look": {
        "runs": "reading:list_runs",
        "show": "reading:show",
        "logs": "reading:logs",
        "export": "export:export",
        "watch": "running:watch",
    },
    "Answer": {
        "approvals": "answering:approvals",
        "approve": "answering:approve",
        "reject": "answering:reject",
        "respond": "answering:respond",
        "revoke": "answering:revoke",
        "audit": "audit:audit",
    },
    "Steer": {
        "say": "steering:say",
        "signal": "steering:signal",
        "stop": "steering:stop",
        "retry": "steering:retry",
    },
    "Take the changes": {
        "diff": "changes:diff",
        "apply": "changes:apply",
        "discard": "changes:discard",
    },
    "Spread over machines": {
        "worker": "cluster:worker",
        "submit": "cluster:submit",
    },
    "Stop and tidy": {
        "pause": "lifecycle:pause",
        "cancel": "lifecycle:cancel",
        "abandon": "lifecycle:abandon",
        "prune": "lifecycle:prune",
    },
}
_PLACES = {name: place for section in COMMANDS.values() for name, place in section.items()}


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        is_json = ctx.params["json"] or "--json" in ctx.args
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            if is_json:
                Output().data({"error": error.format_message()})
            raise
        except KeyboardInterrupt:
            ctx.exit(Exit.INTERRUPTED)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_PLACES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in _PLACES:
            ctx.fail(f"There is no command {cmd_name!r}. {nearest(cmd_name, _PLACES)}")
        command: click.Command = resolve_name(f"victor.cli.{_PLACES[cmd_name]}")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in COMMANDS.items():
            rows = [(f"{n:9}", self.get_command(ctx, n).get_short_help_str(66)) for n in names]
            with formatter.section(title):
                formatter.write_dl(rows)


@click.group(
    "victor",
    cls=_Commands,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="victor-teams", prog_name="victor")
@db_option
@json_option
@click.pass_context
def victor(ctx: click.Context, db: str | None, json: bool) -> None:
    """Run teams of agents that survive a crash and wait for a person.

    Alone, in a terminal, it opens the project's runs. Try `victor demo`.
    """
    for folder in dict.fromkeys((Path.cwd(), project_of(Path.cwd()))):
        _read_env(folder / ".env")
    if ctx.invoked_subcommand is None:
        from victor.cli.driving import has_screen
        from victor.cli.running import browse

        if has_screen(Output(json=json)):
            ctx.invoke(browse)
        else:
            click.echo(ctx.get_help())


def _read_env(file: Path) -> None:
    """A variable that is set already wins."""
    if file.is_file():
        from victor.environment import load_env_file

        try:
            load_env_file(file)
        except (OSError, ValueError) as error:
            raise click.UsageError(f"{file} cannot be read as UTF-8 text: {error}") from error


def main() -> None:
    collect_garbage_less_often()
    claim_streams()
    try:
        victor(prog_name="victor")
    except SystemExit as exit:
        abandon_threads(int(exit.code or 0))
        raise
