"""Commands that start a run, or go on with one."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import click

from victor.cli.driving import drive, has_screen
from victor.cli.options import (
    command,
    label_option,
    named_run,
    pairs,
    run_argument,
    run_option,
    starting,
)
from victor.cli.output import Exit, Output, line
from victor.cli.task import task_argument
from victor.errors import ConfigurationError, RunBusyError, VictorError
from victor.runs import Job, Runs, RunSummary
from victor.runs.forks import effects_after


def _numbers(ctx: click.Context, option: click.Parameter, given: Sequence[str]) -> dict[str, float]:
    return {
        name.replace("-", "_"): (click.INT if text.isdecimal() else click.FLOAT)(text, option, ctx)
        for name, text in pairs(ctx, option, given).items()
    }


model_option = click.option(
    "-m", "--model", metavar="PROVIDER:MODEL", help="Use this model for every member."
)
limit_option = click.option(
    "--limit",
    "limits",
    metavar="NAME=NUMBER",
    multiple=True,
    callback=_numbers,
    help="Set one of the team's limits, such as max_model_calls=400.",
)
plain_option = click.option("--plain", is_flag=True, help="Print lines, and do not open the TUI.")


item_option = click.option(
    "--item", "items", multiple=True, is_eager=True, help="One of many inputs for the same team."
)


@starting
@click.argument("team")
@task_argument
@item_option
@model_option
@limit_option
@label_option
@plain_option
async def run(
    runs: Runs,
    out: Output,
    team: str,
    task: str,
    items: Sequence[str],
    model: str | None,
    limits: Mapping[str, float],
    labels: Mapping[str, str],
    plain: bool,
) -> Exit:
    """Run a team on a task.

    TEAM is a team file, or file.py:object. What is piped in follows TASK, or stands for it.
    """
    job = Job.new(team, task, items=items, model=model, labels=labels)
    return await drive(runs, out, job.changed(limits=limits), plain=plain)


@starting
@click.option("-y", "--yes", is_flag=True, help="Approve the demo's request, and print lines.")
@plain_option
async def demo(runs: Runs, out: Output, yes: bool, plain: bool) -> Exit:
    """Watch a team fix a bug, on scripted models. Needs no API key."""
    from victor.runs.demo import new_job

    job = new_job(Path())
    out.say(
        "The models in this demo are scripted. The graph, the tools and the store are real.",
        f"The tools work in {job.folder}.",
        "",
    )
    return await drive(runs, out, job, plain=plain, yes=yes)


@command
@run_argument
@click.option("--due", is_flag=True, help="Go on with each run that is due, signalled or answered.")
@model_option
@limit_option
@plain_option
async def resume(
    runs: Runs,
    out: Output,
    run: str,
    due: bool,
    model: str | None,
    limits: Mapping[str, float],
    plain: bool,
) -> Exit:
    """Go on with a run. Nothing finished runs again.

    RUN defaults to the latest that is unfinished.
    """
    if due and (run or model or limits):
        raise click.UsageError("--due takes no RUN, --model or --limit.")
    if due:
        return await _resume_due(runs, out)
    job = await runs.job(await (runs.find(run) if run else _latest_unfinished(runs)))
    return await drive(runs, out, job.changed(model=model, limits=limits), plain=plain)


async def _resume_due(runs: Runs, out: Output) -> Exit:
    """One after another, since each works in its own folder. A failure stops no other."""
    worst = Exit.DONE
    for run in reversed(await runs.list(due=True)):
        # Another sweep may have taken it in the meantime.
        if await runs.stored_job(run) and await runs.list(thread=run.thread, due=True):
            try:
                code = await drive(runs, out, await runs.job(run), plain=True, unattended=True)
            except RunBusyError:
                continue
            except VictorError as error:
                out.error(error)
                code = Exit.FAILED
            if code is Exit.INTERRUPTED:
                return code
            worst = worst if code in (Exit.DONE, Exit.WAITING) else Exit.FAILED
    return worst


async def _latest_unfinished(runs: Runs) -> RunSummary:
    """One that can go on from here if there is any, or else one whose refusal says why not."""
    found = [run for run in await runs.list(unfinished=True) if run.state != "cancelled"]
    for run in found:
        if not run.is_live and await runs.stored_job(run):
            return run
    if found:
        return found[0]
    raise ConfigurationError(
        f"No run in {runs.name} is left to resume. To resume a cancelled run, give its id."
    )


@command
@task_argument
@run_option
@model_option
@plain_option
async def follow_up(
    runs: Runs, out: Output, task: str, run: str, model: str | None, plain: bool
) -> Exit:
    """Give a team a further task, in the same conversation."""
    job = await runs.follow_up(await runs.find(run), task)
    return await drive(runs, out, job.changed(model=model), plain=plain)


@command
@named_run
@click.option("--at", type=int, required=True, metavar="STEP", help="See `victor show --steps`.")
@model_option
@click.option(
    "--instructions",
    metavar="MEMBER=TEXT",
    multiple=True,
    callback=pairs,
    help="Replace a member's instructions.",
)
@click.option("--current-files", is_flag=True, help="Use a shared folder's files as they are now.")
@click.option("--paused", is_flag=True, help="Make the fork and print its id, but do not run it.")
@plain_option
async def fork(
    runs: Runs,
    out: Output,
    run: str,
    at: int,
    model: str | None,
    instructions: Mapping[str, str],
    current_files: bool,
    paused: bool,
    plain: bool,
) -> Exit | None:
    """Start a new run that keeps another's steps up to one of them."""
    source = await runs.find(run)
    job = await runs.fork(
        source, at, model=model, instructions=instructions, current_files=current_files
    )
    out.say(f"Run {job.id} is a fork of {source.id} at step {at}.")
    if effects := ", ".join(effects_after(await runs.journal(source), at)):
        told = f"That run went on to call {effects}. That is not undone, and may happen again."
        out.say(line(told, "yellow"))
    if not paused:
        return await drive(runs, out, job, plain=plain)
    if out.json:
        out.data(await runs.get(job))
    else:
        out.answer(job.id)
    return None


@command
@run_argument
async def watch(runs: Runs, out: Output, run: str) -> None:
    """Open a run in the TUI, wherever it is being driven."""
    found = await runs.find(run)
    if not has_screen(out):
        raise ConfigurationError("The TUI needs a terminal. Use `victor logs --follow` instead.")
    from victor.tui.app import VictorApp

    await VictorApp(runs, run=found).run_async()


@partial(command, creates=True)
async def browse(runs: Runs, out: Output) -> None:
    """What `victor` alone does in a terminal."""
    from victor.tui.app import VictorApp

    await VictorApp(runs).run_async()
