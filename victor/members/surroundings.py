"""Tells a member about the place in which its tools work. `adr/surroundings.md` says why."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool

from victor.journal.records import ModelStarted, Noted, Replied
from victor.runtime.assignment import Assignment
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.bridge import in_thread
from victor.text import digest, redact

_KEY = "victor_surroundings"
_STEP = "surroundings"
_LABEL = "Where you are"


class Guidance(NamedTuple):
    text: str
    problems: Sequence[str] = ()
    """What had to be left out, for the person who can mend it."""


class Surroundings(Protocol):
    """What a tool knows of its place. Its `repr` must be the same in every process."""

    def guidance(self, config: RunnableConfig) -> Guidance:
        """What seldom changes. It is read once in a run, for the system prompt."""

    def situation(self, config: RunnableConfig) -> str:
        """What may differ in each assignment. It follows the task."""


def with_surroundings(tool: BaseTool, surroundings: Surroundings) -> BaseTool:
    """A copy of `tool`, whose members are told of `surroundings`."""
    return tool.model_copy(update={"metadata": {**(tool.metadata or {}), _KEY: surroundings}})


def surroundings_of(tools: Iterable[BaseTool]) -> list[Surroundings]:
    return [*dict.fromkeys(t.metadata[_KEY] for t in tools if t.metadata and _KEY in t.metadata)]


async def informed(
    ctx: AssignmentContext,
    assignment: Assignment,
    sources: Sequence[Surroundings],
    secrets: Sequence[str],
) -> Assignment:
    """`assignment` with what `sources` said when it began, however long ago that was."""
    settings = ctx.config["configurable"]
    copy = str(settings["workspace"]) if settings.get("victor_copy") else ""
    if not (noted := ctx.get(Noted, _STEP)):
        if not sources or ctx.get(ModelStarted, 1) or ctx.get(Replied, 1):
            return assignment
        await ctx.begin()
        secrets = [*secrets, *ctx.run.api_keys]
        steps = [await _note_guidance(ctx, source, secrets) for source in sources]
        texts = [await in_thread(source.situation, ctx.config) for source in sources]
        text = _storable(_joined(texts), secrets)
        noted = Noted(key=ctx.key, step=_STEP, value={"text": text, "copy": copy, "steps": steps})
        ctx.journal.append(noted)
    text = noted.value["text"]
    if copy and noted.value["copy"]:
        # A fork has copies of its own, and must not be sent to those of the first run.
        text = text.replace(noted.value["copy"], copy)
    notes = (ctx.journal.get(Noted, "", step) for step in noted.value["steps"])
    return replace(
        assignment,
        role=_joined([assignment.role, *(note.value for note in notes if note)]),
        given={**assignment.given, _LABEL: text} if text else assignment.given,
    )


async def _note_guidance(
    ctx: AssignmentContext, source: Surroundings, secrets: Sequence[str]
) -> str:
    """The step of the run's note that holds it. All members share that note."""
    journal, step = ctx.journal, f"{_STEP}/{digest(repr(source))}"
    if not journal.get(Noted, "", step):
        text, problems = await in_thread(source.guidance, ctx.config)
        if not journal.get(Noted, "", step):  # A sibling may have been quicker.
            journal.append(Noted(step=step, value=_storable(text, secrets)))
            if problems:
                ctx.note(step, {"text": _storable("\n".join(problems), secrets)}, event="notice")
    return step


def _joined(texts: Iterable[str]) -> str:
    return "\n\n".join(dict.fromkeys(filter(None, texts)))


def _storable(text: str, secrets: Sequence[str]) -> str:
    """A file's name need not be valid Unicode."""
    return redact(text, secrets).encode(errors="replace").decode()
