"""Commands on the files that a team changed in its isolated workspaces."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click
from rich.text import Text

from victor.cli import formatting
from victor.cli.options import command, named_run, run_argument
from victor.cli.output import Output, line
from victor.errors import ConfigurationError, RunBusyError
from victor.runs import RunRef, Runs, RunSummary

if TYPE_CHECKING:
    from victor.workspaces import Changes

_LISTED = 10
_member = click.option("--member", metavar="PATH", help="The files as this one member left them.")


async def offer_changes(runs: Runs, out: Output, run: RunRef) -> None:
    changes = await runs.changes(run)
    if changes is None:
        return
    if not changes.file_count:
        _warn(out, changes)
        return
    more = ", …" if changes.file_count > _LISTED else ""
    changed = (
        f"{formatting.count(changes.file_count, 'file')}: {', '.join(changes.files[:_LISTED])}"
    )
    out.say(Text(), line(f"The team changed {changed}{more}. Yours are untouched."))
    _warn(out, changes)
    out.say(out.offer("Read", "diff", run.id), out.offer("Take", "apply", run.id))


@command
@run_argument
@_member
async def diff(runs: Runs, out: Output, run: str, member: str | None) -> None:
    """Print what a run changed, as one patch."""
    changes = await _changes(runs, await runs.find(run))
    patch = changes.diff(member)
    text = patch.decode(errors="backslashreplace")
    if out.json or out.stdout.file.isatty():
        data = {"files": changes.files, "conflicts": changes.conflicts, "diff": text}
        out.result(data, formatting.diff_lines(text.removesuffix("\n")))
    else:
        out.stdout.exactly(patch)
    _warn(out, changes)


@command
@run_argument
@_member
@click.option("--markers", is_flag=True, help="Where members conflict, write conflict markers.")
async def apply(runs: Runs, out: Output, run: str, member: str | None, markers: bool) -> None:
    """Put a run's changes into your files, all or none."""
    found = await runs.find(run)
    written = (await _changes(runs, found)).apply(member, markers=markers)
    done = line(f"Changed {formatting.count(len(written), 'file')}.")
    out.result({"run": found.id, "files": written}, [*map(line, written), done])


@command
@named_run
async def discard(runs: Runs, out: Output, run: str) -> None:
    """Delete a run's workspaces, with any changes not taken."""
    found = await runs.find(run)
    if not found.final and found.state != "cancelled":
        raise RunBusyError(f"Run {found.id} is {found.state} and needs its files. Cancel it first.")
    (await _changes(runs, found)).discard()
    out.result({"run": found.id}, [line(f"Deleted the workspaces of run {found.id}.")])


async def _changes(runs: Runs, run: RunSummary) -> Changes:
    if changes := await runs.changes(run):
        return changes
    raise ConfigurationError(
        f"Run {run.id} has no isolated workspaces here. Its team worked in your own folder, "
        "or its files were discarded or are on another machine."
    )


def _warn(out: Output, changes: Changes) -> None:
    for conflict in changes.conflicts:
        out.say(line(f"Conflict in {conflict.path}: {', '.join(conflict.members)}.", "red"))
    for member in changes.unfinished:
        out.say(line(f"{member} has not finished. See its work with --member.", "yellow"))
    for member in changes.unused:
        out.say(
            line(f"The answer leaves out {member}'s changes. See them with --member.", "yellow")
        )
    for file in changes.ignored[:_LISTED]:
        out.say(line(f"Ignored by git, so not in the diff: {file}", "yellow"))
