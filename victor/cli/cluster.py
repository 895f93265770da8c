"""Commands that need a Postgres store: serving teams, and queueing a run for them."""

from __future__ import annotations

import asyncio
import logging
import os
import signal
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

import click
from rich.text import Text

from victor.cli.options import command, label_option
from victor.cli.output import Output, line
from victor.cli.running import item_option, limit_option, model_option
from victor.cli.task import task_argument
from victor.errors import ConfigurationError
from victor.runs import Job, Runs
from victor.teamfiles import load_team

if TYPE_CHECKING:
    from victor.cluster.runs import ClusterRuns


@partial(command, adopts=True)
@click.argument("teams", metavar="TEAM...", nargs=-1, required=True)
@click.option(
    "-c", "--concurrency", type=click.IntRange(1), default=16, help="Runs at once. Default: 16."
)
@click.option(
    "--grace",
    type=click.FloatRange(0, 86_400),
    default=25.0,
    metavar="SECONDS",
    help="How long steps under way get after SIGTERM. Default: 25.",
)
@model_option
async def worker(
    runs: Runs, out: Output, teams: Sequence[str], concurrency: int, grace: float, model: str | None
) -> None:
    """Drive the runs of these teams, from a Postgres store."""
    cluster = _cluster(runs)
    from victor.cluster.runs import served_name

    # A shell tool could print it, password and all.
    os.environ.pop("VICTOR_DB", None)
    log = logging.getLogger("victor.cluster")
    log.addHandler(_Log(out))
    log.setLevel(logging.INFO)
    loaded = {served_name(team, Path.cwd()): load_team(team, model=model) for team in teams}
    serving = asyncio.create_task(cluster.serve(loaded, concurrency=concurrency, grace=grace))
    asyncio.get_running_loop().add_signal_handler(signal.SIGINT, serving.cancel)
    with suppress(asyncio.CancelledError):
        await serving


@partial(command, adopts=True)
@click.argument("team")
@task_argument
@item_option
@model_option
@limit_option
@label_option
async def submit(
    runs: Runs,
    out: Output,
    team: str,
    task: str,
    items: Sequence[str],
    model: str | None,
    limits: Mapping[str, float],
    labels: Mapping[str, str],
) -> None:
    """Queue a run for the workers, and print its id.

    TEAM is as given to `victor worker`. Without TASK, or with -, it is read from standard input.
    """
    cluster = _cluster(runs)
    job = Job.new(team, task, items=items, model=model, labels=labels)
    await cluster.submit(job.changed(limits=limits))
    out.result(await cluster.get(job), [line(job.id)])
    if warning := await cluster.unserved(job):
        out.say(line(warning, "yellow"))


def _cluster(runs: Runs) -> ClusterRuns:
    if runs.has_workers:
        return cast("ClusterRuns", runs)
    raise ConfigurationError(
        "Workers need a Postgres store. Give --db postgresql://..., or set VICTOR_DB."
    )


class _Log(logging.Handler):
    def __init__(self, out: Output) -> None:
        super().__init__()
        self._out = out

    def emit(self, record: logging.LogRecord) -> None:
        level, text = record.levelname.lower(), record.getMessage()
        if self._out.json:
            return self._out.data({"at": record.created, "level": level, "text": text})
        clock = time.strftime("%Y-%m-%d %H:%M:%S  ", time.localtime(record.created))
        style = "" if level == "info" else "yellow"
        return self._out.say(Text.assemble((clock, "dim"), line(text, style)))
