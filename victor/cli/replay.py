"""The command that checks stored runs against today's team."""

import asyncio
from typing import TYPE_CHECKING

import click

from victor.cli.options import command, run_argument
from victor.cli.output import Exit, Output, line
from victor.errors import ConfigurationError
from victor.runs import Runs, RunSummary

if TYPE_CHECKING:
    from victor.runs.replay import Replay


@command
@run_argument
@click.option("--team", metavar="FILE", help="A team file or file.py:object. Default: the run's.")
@click.option("--unfinished", is_flag=True, help="Check every run that could still go on.")
@click.option("--strict", is_flag=True, help="Fail on any difference, even if the run can go on.")
async def replay(
    runs: Runs, out: Output, run: str, team: str | None, unfinished: bool, strict: bool
) -> Exit:
    """Check a run against today's team, with no model and no effect."""
    from victor.runs.loading import adapt
    from victor.runs.replay import replay_journal
    from victor.teamfiles import load_team

    if run and unfinished:
        raise ConfigurationError("Give a run or --unfinished, not both.")
    given = await asyncio.to_thread(load_team, team) if team else None
    chosen = await runs.list(unfinished=True) if unfinished else [await runs.find(run)]
    if unfinished and given:
        others = sorted({each.team for each in chosen} - {given.name})
        chosen = [each for each in chosen if each.team == given.name]
        if others:
            out.stderr.print(line(f"Left out the runs of other teams: {', '.join(others)}."))
    has_failed = False
    for each in chosen:
        job = await runs.stored_job(each)
        if given:
            today = adapt(given, job) if job else given
        elif job:
            today = await runs.load(job)
        else:
            raise ConfigurationError(
                f"Run {each.id} belongs to a graph of your own. Name its team with --team."
            )
        found = await replay_journal(today, await runs.journal(each))
        _show(out, each, found)
        has_failed |= not found.goes_on or (strict and bool(found.differences))
    if not chosen:
        out.stderr.print(line("There is no unfinished run to check."))
    return Exit.FAILED if has_failed else Exit.DONE


def _show(out: Output, run: RunSummary, found: "Replay") -> None:
    verdict = "the same" if not found.first else "differs"
    if not run.final:
        verdict += ", and goes on" if found.goes_on else ", and cannot go on"
    fatal = next((each for each in found.differences if each.is_fatal), None)
    shown = [*dict.fromkeys(filter(None, [found.first, fatal]))]
    text = [line(f"{run.id}  {verdict}"), *(line(f"  {each}") for each in shown)]
    if more := len(found.differences) - len(shown):
        text.append(line(f"  and {more} more, which --json lists", "dim"))
    out.result({"run": run.id, "goes_on": found.goes_on, "differences": found.differences}, text)
