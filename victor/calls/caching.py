"""Asks providers to cache the prompts of a member's model calls, whichever code makes them."""

import asyncio
import functools
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import accumulate, chain
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage

from victor.compat import interception
from victor.providers.base import Options, Prompt
from victor.providers.registry import provider_of
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.bridge import is_current
from victor.text import digest

_SHORTEST = 1500
"""In characters. No provider caches fewer than 512 tokens."""
_WORTH_WAITING = 4000
_LONGEST_WAIT = 10.0
"""An entry exists once its reply has begun, which by then it usually has."""

_provider_of = functools.cache(provider_of)


class PromptCache:
    """Serves one assignment. With no `lifetime`, it asks for nothing.

    Writing a prompt to the cache costs more than sending it, so a prompt that nothing will extend
    is not written. `is_shared` says that another member or a later turn will extend the first one.
    `answer_tools` is the number of tools that only end the work.
    """

    def __init__(
        self, ctx: AssignmentContext, lifetime: str, *, is_shared: bool, answer_tools: int
    ) -> None:
        self._ctx = ctx
        self._lifetime = lifetime
        self._is_shared = is_shared
        self._answer_tools = answer_tools
        self._loop = asyncio.get_running_loop()
        self._is_first = True

    @contextmanager
    def in_force(self) -> Iterator[None]:
        interception.install()
        token = interception.editor.set(self if self._lifetime else None)
        try:
            yield
        finally:
            interception.editor.reset(token)

    def edit(
        self, model: BaseChatModel, messages: Sequence[BaseMessage], options: Options
    ) -> Prompt | None:
        """The prompt to send in place of the one given. None if nothing would be cached."""
        provider = _provider_of(model._llm_type)
        if not provider.caches(model):
            return None
        tools = options.get("tools") or ()
        if not _is_longer(chain(tools, (m.content for m in messages)), _SHORTEST):
            return None
        is_reused = (
            len(tools) > self._answer_tools
            or (self._is_first and self._is_shared)
            or any(message.type == "ai" for message in messages)
        )
        return provider.with_caching(model, Prompt(messages, options, self._lifetime, is_reused))

    @asynccontextmanager
    async def sending(self, model: BaseChatModel, prompt: Prompt) -> AsyncIterator[None]:
        """Of the members whose first prompts begin alike, let one write the cache first."""
        if not self._is_first or not is_current(self._loop):
            yield
            return
        writes, done = self._ctx.run.cache_writes, asyncio.Event()
        names = [*_beginnings(model, prompt)]
        others = {writes.setdefault(name, done) for name in names} - {done}
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._patience):
                    for other in others:
                        await other.wait()
            yield
            self._is_first = False
        finally:
            done.set()

    @property
    def _patience(self) -> float:
        """The wait counts against the member's time-out, so it may take only a little of that."""
        timeout = self._ctx.member.timeout
        return min(_LONGEST_WAIT, timeout / 10) if timeout else _LONGEST_WAIT


def _beginnings(model: BaseChatModel, prompt: Prompt) -> Iterator[str]:
    """Names for the tools with the system prompt, and for the whole prompt, if they are long."""
    contents = [message.content for message in prompt.messages]
    name = getattr(model, "model_name", None) or getattr(model, "model_id", None)
    system = int(prompt.messages[0].type == "system")
    for end in {system, len(contents) if prompt.is_reused else system}:
        parts = [*prompt.tools, *contents[:end]]
        if _is_longer(iter(parts), _WORTH_WAITING):
            yield digest(model._llm_type, name or getattr(model, "model", ""), parts)


def _is_longer(parts: Iterator[Any], characters: int) -> bool:
    return any(size > characters for size in accumulate(len(str(part)) for part in parts))
