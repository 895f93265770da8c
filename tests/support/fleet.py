"""Real `victor worker` processes, for the chaos run, the benchmark and the tests."""

import asyncio
import inspect
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, Self

import psycopg

PATIENCE = 90.0

# Forked from a server that has done the imports, a worker starts in a tenth of the time.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(
    ["victor.cluster.worker", "victor.cli.main", "victor.teamfiles.loader", "victor.testing"]
)


class Worker:
    def __init__(self, process: BaseProcess, log: Path) -> None:
        self.process = process
        self._log = log

    @property
    def log(self) -> str:
        return self._log.read_text()

    @property
    def id(self) -> str:
        """Empty until the worker serves."""
        return self.log.partition("Worker ")[2].partition(" ")[0]

    def send(self, number: signal.Signals) -> None:
        assert self.process.pid
        os.kill(self.process.pid, number)

    async def exit_code(self) -> int | None:
        await until(lambda: not self.process.is_alive(), "a worker's exit")
        return self.process.exitcode


class Fleet:
    """Its workers are killed at the end of a `with` block."""

    def __init__(self, url: str, folder: Path) -> None:
        self.url = url
        self.folder = folder
        self.workers: list[Worker] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for worker in self.workers:
            worker.process.kill()
            worker.process.join()

    def spawn(self, *arguments: str, folder: Path | None = None) -> Worker:
        log = self.folder / f"worker-{len(self.workers)}.log"
        log.touch()
        process = _processes.Process(
            target=_serve, args=(self.url, folder or self.folder, log, arguments), daemon=True
        )
        process.start()
        self.workers.append(Worker(process, log))
        return self.workers[-1]

    async def start(self, *arguments: str, folder: Path | None = None) -> Worker:
        worker = self.spawn(*arguments, folder=folder)
        await until(lambda: worker.id or not worker.process.is_alive(), "a worker's start")
        if not worker.id:
            raise RuntimeError(f"A worker did not start:\n{worker.log}")
        return worker

    def sql(self, query: Any, *values: object) -> list[Any]:
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(query, values or None)
            return cursor.fetchall() if cursor.description is not None else []

    def held_by(self, worker: Worker) -> list[str]:
        return [id for (id,) in self.sql("SELECT id FROM victor_runs WHERE holder = %s", worker.id)]


async def until(condition: Callable[[], Any], what: str = "", patience: float = PATIENCE) -> Any:
    """The first true value of `condition`, which may be async."""
    deadline = time.monotonic() + patience
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        if time.monotonic() > deadline:
            raise TimeoutError(f"Gave up waiting for {what or condition}.")
        await asyncio.sleep(0.05)


def _serve(url: str, folder: Path, log: Path, arguments: tuple[str, ...]) -> None:
    from victor.cli.main import main

    os.chdir(folder)
    with log.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.environ["VICTOR_DB"] = url
    sys.argv = ["victor", "worker", *arguments]
    main()
