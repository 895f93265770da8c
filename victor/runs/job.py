"""What to run, as plain data that is stored beside the run's journal."""

import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol, Self

import msgspec
from msgspec.structs import replace

from victor.errors import ConfigurationError, StoreError
from victor.journal.labels import checked_labels
from victor.journal.pages import Pages, numbered, page_name
from victor.journal.plain import encode
from victor.journal.records import Data
from victor.text import without_api_keys

DEMO = "demo"


class RunRef(Protocol):
    """Where a run is: anything with its `thread` and `id`, such as a `RunSummary` or a `Job`."""

    @property
    def thread(self) -> str: ...

    @property
    def id(self) -> str: ...


class Job(Data, frozen=True, kw_only=True):
    """All that another process needs to drive a run. Making one starts nothing.

    Attributes:
        thread: The run's thread.
        id: The run's id.
        team: A team file or `file.py:object`, relative to `folder`.
        task: What the team is to do.
        folder: Where the team's tools work.
        items: The list that a parallel or pipeline team works through.
        model: A `"provider:model"` in place of every member's.
        instructions: By member path, in place of that member's own.
        limits: In place of the team's own, by the names of `Limits`.
        follows: The id of the run on this thread that this one follows up.
        forked_from: For a fork, the id of its source and the step.
        labels: The caller's, such as a tenant. A follow-up and a fork keep them.
    """

    thread: str
    id: str
    team: str
    task: str
    folder: str
    items: tuple[str, ...] = ()
    model: str | None = None
    instructions: dict[str, str] = msgspec.field(default_factory=dict)
    limits: dict[str, int | float] = msgspec.field(default_factory=dict)
    without: str = ""
    """An option of a portfolio that is switched off, for a comparison."""
    follows: str | None = None
    history: tuple[tuple[str, ...], ...] = ()
    """For a fork, whose thread lacks them, the earlier turns: each a task, an answer and a run.

    Format 1 stored these for every follow-up, and without the run.
    """
    forked_from: tuple[str, int] | None = None
    labels: dict[str, str] = msgspec.field(default_factory=dict)

    @classmethod
    def new(
        cls,
        team: str,
        task: str,
        *,
        folder: Path | None = None,
        items: Sequence[str] = (),
        model: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> Self:
        """Describe the first run of a new thread. The team is not loaded yet.

        Args:
            team: A team file or `file.py:object`, relative to `folder`.
            task: What the team is to do. The environment's API keys are taken out of it.
            folder: Where its tools work, by default the current folder.
            items: The list that a parallel or pipeline team works through.
            model: A `"provider:model"` in place of every member's.
            labels: Names and values by which to list the run later.

        Raises:
            ConfigurationError: There is neither a task nor an item, or a label is invalid.
        """
        if not task.strip() and not items:
            raise ConfigurationError("The task is empty. Say what the team should do.")
        id, place = new_id(), str((folder or Path()).resolve())
        return cls(
            thread=id,
            id=id,
            team=team,
            task=without_api_keys(task),
            folder=place,
            items=tuple(items),
            model=model,
            labels=checked_labels(labels),
        )

    def changed(
        self,
        *,
        model: str | None = None,
        instructions: Mapping[str, str] | None = None,
        limits: Mapping[str, float] | None = None,
    ) -> Self:
        """Return this job, with whatever is given on top of its earlier choices.

        Args:
            model: A `"provider:model"` in place of every member's.
            instructions: By member path, in place of that member's own.
            limits: In place of the team's own, by the names of `Limits`.
        """
        return replace(
            self,
            model=model or self.model,
            instructions={**self.instructions, **(instructions or {})},
            limits={**self.limits, **(limits or {})},
        )


def new_id() -> str:
    return secrets.token_hex(8)


async def read_job(pages: Pages, run: str) -> Job | None:
    versions = list((await pages.read(page_name("job", run))).values())
    try:
        return msgspec.json.decode(versions[-1], type=Job) if versions else None
    except msgspec.DecodeError as error:
        raise StoreError(f"The job of run {run} is damaged: {error}") from error


async def write_job(pages: Pages, job: Job) -> None:
    """Pages are written once, so a changed job is a further version."""
    page, data = page_name("job", job.id), encode(job)
    versions = list((await pages.read(page)).values())
    if versions[-1:] != [data]:
        await pages.put(page, numbered(len(versions) + 1), data)
