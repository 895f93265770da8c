"""The command that tries several teams on the same tasks."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

import click
from rich.text import Text

from victor.cli.options import starting
from victor.cli.output import Output, line
from victor.cli.running import limit_option, model_option
from victor.errors import ConfigurationError
from victor.runs import Runs
from victor.teamfiles.references import Modules
from victor.text import shorten

if TYPE_CHECKING:
    from victor.runs.compare import Score, Spread, Trial

_HEADER = (
    *("TEAM", "PASSED", "95% INTERVAL", "CALLS", "TOKENS", "COST", "SECONDS"),
    *("COVERAGE", "REPEATED", "UNFINISHED"),
)


@starting
@click.argument("tasks", type=click.Path(path_type=Path))
@click.argument("teams", metavar="TEAM...", nargs=-1, required=True)
@click.option("--check", metavar="FILE.py:FUNCTION", help="Judges an answer. Default: `expect`.")
@click.option("--repeat", type=click.IntRange(1, 10_000), default=1, help="Runs for each task.")
@click.option(
    "--without",
    type=click.Choice(["intents", "sharing"]),
    multiple=True,
    help="Also run each portfolio with this switched off.",
)
@model_option
@limit_option
async def compare(
    runs: Runs,
    out: Output,
    tasks: Path,
    teams: Sequence[str],
    check: str | None,
    repeat: int,
    without: Sequence[str],
    model: str | None,
    limits: Mapping[str, float],
) -> None:
    """Try teams on the same tasks, under equal limits.

    TASKS is a JSON Lines file of {"task": ..., "expect": ...}. Every trial is a stored run.
    """
    from victor.runs.compare import (
        common_limits,
        entrants_of,
        matches,
        read_cases,
        run_trials,
        standings,
    )

    if len(set(teams)) < len(teams):
        raise ConfigurationError("Name each team once. Use --repeat for more trials.")
    cases, trials = read_cases(tasks, need_expect=check is None), []
    with redirect_stdout(sys.stderr):
        judge = Modules().find(check, Path()) if check else matches
        if not callable(judge):
            raise ConfigurationError(f"{check} must be a function of the answer and the task.")
        limits = await common_limits(runs, teams, limits, model)
        entrants = await entrants_of(runs, teams, without, model)
        out.say("Limits of each run: " + ", ".join(f"{n}={v}" for n, v in limits.items()))
        try:
            async for trial in run_trials(
                runs, entrants, cases, limits, check=judge, repeat=repeat, model=model
            ):
                trials.append(trial)
                out.say(_told(trial))
        finally:
            # Trials cost money, so those that were made are reported after an interruption too.
            if results := standings(trials):
                data = {"limits": limits, "teams": results, "trials": trials}
                out.result(data, out.table(_HEADER, map(_row, results)))


def _told(trial: Trial) -> Text:
    verdict = "wrong" if trial.status == "completed" else trial.status
    text = f"{trial.run}  task {trial.task}  {trial.team}  {'passed' if trial.passed else verdict}"
    return line(f"{text}: {shorten(trial.error, 200)}" if trial.error else text)


def _spread(spread: Spread | None, form: str) -> str:
    if spread is None:
        return "unknown"
    return f"{spread.mean:{form}} ± {spread.deviation:{form}}" if spread.mean else "-"


def _row(team: Score) -> list[Text]:
    spreads = (
        (team.model_calls, ".1f"),
        (team.tokens, ",.0f"),
        (team.cost, ".4f"),
        (team.seconds, ".2f"),
        (team.coverage, ".1f"),
        (team.repeated, ".1f"),
    )
    cells = [
        team.team,
        f"{team.passed}/{team.trials}",
        "{:.0%} to {:.0%}".format(*team.interval),
        *(_spread(spread, form) for spread, form in spreads),
        ", ".join(f"{n} {status}" for status, n in team.endings.items() if status != "completed"),
    ]
    return [line(cell) for cell in cells]
