"""OpenRouter, a gateway to the models of many providers."""

import re
from typing import Any

from victor.providers.base import TIMEOUT, ErrorReport, Options, Prompt, is_from, with_defaults
from victor.providers.breakpoints import has_breakpoints
from victor.providers.openai import ChatCompletions

_IN_BODY = re.compile(r"OpenRouter API returned an error.*\(code: (\d+)\)", re.DOTALL)


class OpenRouter(ChatCompletions):
    prefixes = ("openrouter",)
    model_types = "^openrouter-chat$"
    extra = "openrouter"
    hosts = r"(\w+\.)?openrouter\.ai"
    key_variables = ("OPENROUTER_API_KEY",)
    price_list = "openrouter"
    media_types = f"{ChatCompletions.media_types}|(audio|video)/.+"

    def settings(self, options: Options, *, context_tokens: int | None) -> dict[str, Any]:
        """The time-out is in milliseconds. With `max_retries=0` alone, the SDK falls back on its
        own rule, which is to retry for an hour.
        """
        settings = with_defaults(options, max_retries=0, timeout=TIMEOUT * 1000)
        if not settings["max_retries"]:
            settings["model_kwargs"] = {"retries": None, **options.get("model_kwargs", {})}
        return settings

    def caches(self, model: Any) -> bool:
        """The others that it serves cache without being asked."""
        return bool(model.model_name.lstrip("~").startswith("anthropic/"))

    def with_caching(self, model: Any, prompt: Prompt) -> Prompt:
        """Its automatic breakpoint could be one too many beside the user's own."""
        return prompt if has_breakpoints(prompt) else super().with_caching(model, prompt)

    def read_error(self, error: BaseException) -> ErrorReport | None:
        in_body = _IN_BODY.match(str(error))
        if not in_body and not is_from(error, "openrouter"):
            return None
        return ErrorReport(
            status=int(in_body[1]) if in_body else getattr(error, "status_code", None),
            headers=getattr(error, "headers", {}),
            is_quota=re.search("per-day|Key limit exceeded", str(error)) is not None,
            is_overflow="maximum context length" in str(error),
        )
