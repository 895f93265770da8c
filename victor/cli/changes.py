"""Commands on the files that a team changed in its isolated workspaces."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import click
from rich.text import Text

from victor.cli import formatting
from victor.cli.options import command, named_run, run_argument
from victor.cli.output import Output, line
from victor.runs import RunRef, Runs, RunSummary
from victor.runs.changes import apply_changes, discard_changes, require_changes
from victor.streaming import wording
from victor.workspaces import Changes, UnsafeApplyError

_LISTED = 10
_member = click.option("--member", metavar="PATH", help="The files as this one member left them.")
_paths = click.argument("paths", nargs=-1, metavar="[PATH]...")


async def offer_changes(runs: Runs, out: Output, run: RunRef) -> None:
    changes = await runs.changes(run)
    if changes is None:
        return
    if not changes.file_count:
        _warn(out, changes)
        return
    more = ", …" if changes.file_count > _LISTED else ""
    changed = f"{wording.count(changes.file_count, 'file')}: {', '.join(changes.files[:_LISTED])}"
    out.say(Text(), line(f"The team changed {changed}{more}. Yours are untouched."))
    _warn(out, changes)
    take = ("Take", "apply") if changes.accepted else ("Take anyway", "apply --force")
    out.say(out.offer("Read", "diff", run.id), out.offer(take[0], *take[1].split(), run.id))


@command
@run_argument
@_paths
@_member
async def diff(runs: Runs, out: Output, run: str, paths: Sequence[str], member: str | None) -> None:
    """Print what a run changed, as one patch."""
    found, paths = await _named(runs, run, paths)
    changes = await require_changes(runs, found)
    patch = changes.diff(member, _from_top(changes, paths))
    text = patch.decode(errors="backslashreplace")
    if out.json or out.stdout.file.isatty():
        data = {"files": changes.files, "conflicts": changes.conflicts, "diff": text}
        out.result(data, formatting.diff_lines(text.removesuffix("\n")))
    else:
        out.stdout.exactly(patch)
    _warn(out, changes)


@command
@run_argument
@_paths
@_member
@click.option("--markers", is_flag=True, help="Where members conflict, write conflict markers.")
@click.option("--force", is_flag=True, help="Also work that is unfinished or was not accepted.")
async def apply(
    runs: Runs,
    out: Output,
    run: str,
    paths: Sequence[str],
    member: str | None,
    markers: bool,
    force: bool,
) -> None:
    """Put a run's changes, or those at some paths, into your files."""
    found, paths = await _named(runs, run, paths)
    paths = _from_top(await require_changes(runs, found), paths) if paths else ()
    try:
        written = await apply_changes(
            runs, found, paths=paths, member=member, markers=markers, force=force
        )
    except UnsafeApplyError as error:
        raise UnsafeApplyError(f"{error} To apply it all the same, add --force.") from None
    done = line(f"Changed {wording.count(len(written), 'file')}.")
    out.result({"run": found.id, "files": written}, [*map(line, written), done])


@command
@named_run
async def discard(runs: Runs, out: Output, run: str) -> None:
    """Delete a run's workspaces, with any changes not taken."""
    found = await runs.find(run)
    await discard_changes(runs, found)
    out.result({"run": found.id}, [line(f"Deleted the workspaces of run {found.id}.")])


async def _named(runs: Runs, first: str, paths: Sequence[str]) -> tuple[RunSummary, Sequence[str]]:
    """The run and the paths. The first word is a path if it looks like one, and names no run."""
    if _is_like_path(first) and not await runs.list(prefix=first.lower(), limit=1):
        return await runs.find(), [first, *paths]
    return await runs.find(first), paths


def _is_like_path(word: str) -> bool:
    return "." in word or "/" in word or os.path.lexists(word)


def _from_top(changes: Changes, paths: Sequence[str]) -> list[str]:
    """As in git, a path starts from the current folder. An empty one stays, to be refused."""
    top = changes.layout.top
    here = Path.cwd() if Path.cwd().is_relative_to(top) else Path(top)
    return [path and os.path.relpath(here / path, top) for path in paths]


def _warn(out: Output, changes: Changes) -> None:
    for warning in changes.warnings():
        out.say(line(warning, "yellow"))
    if changes.unfinished or changes.unused:
        out.say(line("See one member's work with --member.", "yellow"))
