"""Commands that stop runs, and delete old ones."""

import asyncio
import time

import click

from victor.cli.options import command, named_run
from victor.cli.output import Output, line
from victor.errors import ConfigurationError
from victor.runs import Runs, RunSummary
from victor.streaming import wording

_PATIENCE = 5.0
_DAY = 86_400


@command
@named_run
async def pause(runs: Runs, out: Output, run: str) -> None:
    """Have a live run stop once its steps under way are done."""
    found = await runs.find(run)
    if not found.is_live:
        raise ConfigurationError(f"Run {found.id} is {found.state}, so there is nothing to pause.")
    await runs.pause(found)
    await _confirm(runs, out, found)


@command
@named_run
async def cancel(runs: Runs, out: Output, run: str) -> None:
    """Stop a run at once. Its work is kept."""
    found = await runs.find(run)
    await runs.cancel(found)
    await _confirm(runs, out, found)


@command
@named_run
async def abandon(runs: Runs, out: Output, run: str) -> None:
    """End an unfinished run for good, and withdraw its requests."""
    found = await runs.find(run)
    await runs.abandon(found)
    await _confirm(runs, out, found)


async def _confirm(runs: Runs, out: Output, run: RunSummary) -> None:
    deadline = time.monotonic() + _PATIENCE
    while (run := await runs.get(run)).is_live and time.monotonic() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(0.1)
    is_asked = "has been asked to stop, and is still" if run.is_live else "is"
    out.result(run, [line(f"Run {run.id} {is_asked} {run.state}.")])


@command
@click.option(
    "--older-than",
    type=click.FloatRange(0),
    default=0.0,
    metavar="DAYS",
    help="Only runs that ended this long ago.",
)
@click.option("--cancelled", is_flag=True, help="Delete cancelled runs too.")
@click.option("--dry-run", is_flag=True, help="List what would go, and delete nothing.")
async def prune(runs: Runs, out: Output, older_than: float, cancelled: bool, dry_run: bool) -> None:
    """Delete finished runs. Unfinished runs and unapplied changes stay."""
    gone = await runs.prune(older_than=older_than * _DAY, cancelled=cancelled, dry_run=dry_run)
    left = len(await runs.list()) - (len(gone) if dry_run else 0)
    listed = [line(f"{run.id}  {run.team}  {run.task}") for run in gone if dry_run]
    deleted = f"{'Would delete' if dry_run else 'Deleted'} {wording.count(len(gone), 'run')}"
    data = {"deleted": [run.id for run in gone], "kept": left, "dry_run": dry_run}
    out.result(data, [*listed, line(f"{deleted}, leaving {left:,}.")])
