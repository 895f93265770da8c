"""What all commands share: `--db`, `--json`, an open store, and errors as exit codes."""

import asyncio
import functools
import inspect
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TypeAlias

import click

from victor.cli.output import Exit, Output
from victor.errors import AnswerError, ConfigurationError, StoreError, VictorError
from victor.runs import Runs, RunSummary
from victor.runs.project import STORE, own_folder
from victor.runs.sqlite import SqliteRuns
from victor.storage.database import Database

Body: TypeAlias = Callable[..., Awaitable[Exit | None]]

db_option = click.option(
    "--db", metavar="PATH|URL", help=f"The store. Default: $VICTOR_DB, or {STORE}."
)
json_option = click.option("--json", is_flag=True, help="Print JSON, one value a line.")
run_argument = click.argument("run", default="", metavar="[RUN]")


def command(body: Body, *, name: str | None = None, creates: bool = False) -> click.Command:
    """A command from `async def body(runs, out, ...)`. Without `runs`, it opens no store."""
    has_store = "runs" in inspect.signature(body).parameters

    async def perform(out: Output, db: str | None, values: dict[str, Any]) -> Exit | None:
        task = asyncio.current_task()
        assert task
        for number in (signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        if not has_store:
            return await body(out=out, **values)
        async with open_runs(db or os.environ.get("VICTOR_DB"), create=creates) as runs:
            out.db = (runs.name if "://" in db else db) if db else ""
            return await body(runs=runs, out=out, **values)

    @functools.wraps(body)
    def callback(json: bool, db: str | None = None, **values: Any) -> None:
        ctx = click.get_current_context()
        shared = ctx.find_root().params
        out = Output(json=json or shared.get("json", False))
        try:
            code = asyncio.run(perform(out, db or shared.get("db"), values))
        except VictorError as error:
            out.error(error)
            is_usage = isinstance(error, ConfigurationError | AnswerError)
            code = Exit.USAGE if is_usage else Exit.FAILED
        except (KeyboardInterrupt, asyncio.CancelledError):
            code = Exit.INTERRUPTED
        ctx.exit(int(code or Exit.DONE))

    made = click.command(name)(callback)
    return json_option(db_option(made) if has_store else made)


def starting(body: Body) -> click.Command:
    """A `command` that makes the store if there is none."""
    return command(body, creates=True)


@asynccontextmanager
async def open_runs(db: str | None, *, create: bool) -> AsyncIterator[Runs]:
    async with AsyncExitStack() as stack:
        if db and db.startswith(("postgres://", "postgresql://")):
            yield await stack.enter_async_context(resolve_name("victor.cluster:open_runs")(db))
        elif db and "://" in db:
            scheme = db.partition("://")[0]
            raise ConfigurationError(f"A store is a path or a postgresql:// URL, not {scheme}://.")
        elif db or create or STORE.exists():
            if not db and create:
                own_folder(Path())
            try:
                database = stack.enter_context(Database(db or STORE, create=create))
            except StoreError as error:
                raise ConfigurationError(str(error)) from error
            yield SqliteRuns(database)
        else:
            yield _NoRuns()


class _NoRuns(Runs):
    """A folder in which nothing has run. Looking makes no store."""

    name = "this folder"

    def __init__(self) -> None:
        pass

    async def list(self, **conditions: Any) -> Sequence[RunSummary]:
        return []


def pairs(ctx: click.Context, option: click.Parameter, given: Sequence[str]) -> dict[str, str]:
    """The callback of an option that is repeated as `NAME=VALUE`."""
    found = {}
    for text in given:
        name, equals, value = text.partition("=")
        if not (name and equals) or name in found:
            raise click.BadParameter(f"give each name once, as {option.metavar}, not {text!r}.")
        found[name] = value
    return found
