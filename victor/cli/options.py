"""What all commands share: `--db`, `--json`, an open store, and errors as exit codes."""

import asyncio
import functools
import inspect
import os
import re
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, nullcontext, redirect_stdout
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NoReturn, TypeAlias

import click

from victor.cli.output import Exit, Output
from victor.errors import AnswerError, ConfigurationError, StoreError, VictorError
from victor.postgres import require_driver
from victor.runs import Runs, RunSummary
from victor.runs.project import STORE, own_folder, project_of
from victor.runs.sqlite import SqliteStore
from victor.storage.database import Database

Body: TypeAlias = Callable[..., Awaitable[Exit | None]]

# Taken for a path, these would put a password in an error, or in the name of a new file.
_MISSPELT_URL = re.compile(r"(?i)postgres(ql)?:|\b(password|dbname) *=|^[^/\\]+:[^\\].*@")


def _run_id(ctx: click.Context, parameter: click.Parameter, given: str | None) -> str:
    if given == "":  # As from a shell variable that is not set.
        raise click.BadParameter("it is empty. `victor runs` lists the ids.")
    if given and not given.isprintable():
        raise click.BadParameter(f"{given!r} is no id. `victor runs` lists them.")
    return given or ""


db_option = click.option(
    "--db", metavar="PATH|URL", help=f"The store. Default: $VICTOR_DB, or {STORE}."
)
json_option = click.option("--json", is_flag=True, help="Print JSON, one value a line.")
run_argument = click.argument("run", required=False, callback=_run_id)
named_run = click.argument("run", callback=_run_id)
run_option = click.option("--run", metavar="RUN", callback=_run_id, help="Default: the latest.")


def command(
    body: Body, *, name: str | None = None, creates: bool = False, adopts: bool = False
) -> click.Command:
    """A command from `async def body(runs, out, ...)`. Without `runs`, it opens no store.

    Only one that `adopts` adds Victor's tables to a database of LangGraph's Postgres saver.
    """
    has_store = "runs" in inspect.signature(body).parameters

    async def perform(out: Output, db: str | None, values: dict[str, Any]) -> Exit | None:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                loop.add_signal_handler(number, task.cancel)
        try:
            if not has_store:
                return await body(out=out, **values)
            store = db or os.environ.get("VICTOR_DB")
            async with open_runs(store, create=creates, adopt=adopts) as runs:
                out.db = (runs.name if "://" in db else db) if db else ""
                return await body(runs=runs, out=out, **values)
        finally:
            # The loop would wait for its own pool, where a tool may hold a thread for good.
            loop.set_default_executor(ThreadPoolExecutor())

    @functools.wraps(body)
    def callback(json: bool, db: str | None = None, **values: Any) -> None:
        ctx = click.get_current_context()
        shared = ctx.find_root().params
        out = Output(json=json or shared.get("json", False))
        try:
            with redirect_stdout(sys.stderr):
                code = asyncio.run(perform(out, db or shared.get("db"), values))
        except (VictorError, OSError) as error:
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
    return command(body, creates=True, adopts=True)


@asynccontextmanager
async def open_runs(db: str | None, *, create: bool, adopt: bool = False) -> AsyncIterator[Runs]:
    project = project_of(Path.cwd())
    if db and db.startswith(("postgres://", "postgresql://")):
        require_driver()
        from victor.runs.postgres import stock_store

        async with nullcontext() if adopt else stock_store(db) as stock:
            if stock:
                yield Runs(stock)
            else:
                async with resolve_name("victor.cluster:open_runs")(db) as runs:
                    yield runs
    elif db and "://" in db:
        scheme = db.partition("://")[0]
        raise ConfigurationError(f"A store is a path or a postgresql:// URL, not {scheme}://.")
    elif db and _MISSPELT_URL.search(db):
        raise ConfigurationError("Give a Postgres store as a postgresql:// URL.")
    elif db or create or (project / STORE).exists():
        if not db and create:
            own_folder(project)
        try:
            database = Database(db or project / STORE, create=create)
        except StoreError as error:
            raise ConfigurationError(str(error)) from error
        with database:
            yield Runs(SqliteStore(database))
    else:
        yield Runs(_NoStore())


class _NoStore:
    """A folder in which nothing has run. Looking makes no store."""

    name = "this folder"
    knows_who_lives = True

    @property
    def saver(self) -> NoReturn:
        raise self._missing()

    def pages(self, thread: str) -> NoReturn:
        raise self._missing()

    async def list(self, **conditions: object) -> Sequence[RunSummary]:
        return []

    async def delete(self, thread: str) -> None:
        raise self._missing()

    def _missing(self) -> ConfigurationError:
        return ConfigurationError(f"There are no runs in {self.name}. Start one with `victor run`.")


def pairs(ctx: click.Context, option: click.Parameter, given: Sequence[str]) -> dict[str, str]:
    """The callback of an option that is repeated as `NAME=VALUE`."""
    found = {}
    for text in given:
        name, equals, value = text.partition("=")
        if not (name and equals) or name in found:
            raise click.BadParameter(f"give each name once, as {option.metavar}, not {text!r}.")
        found[name] = value
    return found


def _labels(help: str) -> Callable[[Any], Any]:
    return click.option(
        "--label", "labels", metavar="NAME=VALUE", multiple=True, callback=pairs, help=help
    )


label_option = _labels("Label the run, as with tenant=acme.")
label_filter = _labels("Only runs with this label.")
after_option = click.option("--after", metavar="CURSOR", help="Go on from an earlier page.")


def label_flags(labels: Mapping[str, str]) -> list[str]:
    return [flag for name, value in labels.items() for flag in ("--label", f"{name}={value}")]
