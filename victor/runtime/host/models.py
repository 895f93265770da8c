"""A chat model's call without LangChain's callback machinery, for when no handler listens."""

import uuid
from collections.abc import Awaitable, Callable
from typing import Any

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models._utils import _normalize_messages
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableBinding, RunnableConfig

_SKIPPED = ("ainvoke", "agenerate_prompt", "agenerate", "_convert_input")


def unobserved(runnable: Any, config: RunnableConfig) -> Callable[..., Awaitable[Any]] | None:
    """What `runnable.ainvoke(messages, config)` comes down to, or None if it might do more.

    The model's cache, rate limiter and output version still apply.
    """
    model, options = runnable, dict[str, Any]()
    if isinstance(runnable, RunnableBinding) and not (runnable.config or runnable.config_factories):
        model, options = runnable.bound, dict(runnable.kwargs)
    if not isinstance(model, BaseChatModel) or model.callbacks or model.verbose:
        return None
    if any(_is_replaced(getattr(model, name)) for name in _SKIPPED):
        return None
    if any(name.endswith("structured_output_format") for name in options):
        return None

    async def call(messages: list[BaseMessage]) -> BaseMessage:
        manager = AsyncCallbackManagerForLLMRun(
            run_id=uuid.uuid4(),
            handlers=[],
            inheritable_handlers=[],
            tags=config.get("tags"),
            metadata=config.get("metadata"),
        )
        sent = _normalize_messages(messages)
        result = await model._agenerate_with_cache(sent, run_manager=manager, **options)
        return result.generations[0].message

    return call


def _is_replaced(method: Any) -> bool:
    """By a subclass, or by a monitoring library's wrapper."""
    return method.__module__ != BaseChatModel.__module__ or hasattr(method, "__wrapped__")
