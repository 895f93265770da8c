"""Opening the app on real runs, and using it."""

from contextlib import asynccontextmanager
from pathlib import Path

from tests.tui.looking import press, until
from victor.runs import Job, Runs
from victor.tui.app import VictorApp


@asynccontextmanager
async def opened(runs, size=(100, 30), **opening):
    async with VictorApp(runs, **opening).run_test(size=size, notifications=True) as pilot:
        yield pilot.app


def new(team, task="Announce it."):
    return Job.new(f"office.py:{team}", task)


def let_go():
    Path("go").touch()


def read(name):
    return Path(name).read_text()


async def elsewhere(runs, job):
    """Drive a run as another process would, with nothing in common but the store."""
    return [action async for action in Runs.on(runs.saver).drive(job)]


async def choose(app, key, offered, *keys):
    """Press `key` once the footer offers it."""
    await until(app, f"{key} {offered}")
    press(app, key, *keys)
