"""Anthropic."""

import os
import re
from dataclasses import replace
from typing import Any

from victor.providers.base import (
    CACHE_CONTROL,
    COMMON_IMAGES,
    TIMEOUT,
    Block,
    ErrorReport,
    Options,
    Prompt,
    Provider,
    is_from,
    with_defaults,
)
from victor.providers.breakpoints import with_breakpoints

_QUOTA = re.compile(r"credit balance is too low|reached your specified .*usage limits")
_KEY_HEADER = re.compile(r"(?im)^\s*([\w-]*(?:key|token|auth|secret)[\w-]*)\s*:")
_STREAM_STATUSES = {
    "rate_limit_error": 429,
    "api_error": 500,
    "timeout_error": 504,
    "overloaded_error": 529,
}


class MessagesApi(Provider):
    """Anthropic's API at another host, such as Bedrock."""

    model_types = "^anthropic-(bedrock|mantle)-chat$"

    def caches(self, model: Any) -> bool:
        return True

    def with_caching(self, model: Any, prompt: Prompt) -> Prompt:
        if prompt.sets(model, CACHE_CONTROL):
            return prompt
        return replace(prompt, messages=with_breakpoints(prompt))


class Anthropic(MessagesApi):
    prefixes = ("anthropic",)
    model_types = "^anthropic-chat$"
    extra = "anthropic"
    hosts = r"api\.anthropic\.com"
    key_variables = ("ANTHROPIC_API_KEY",)
    price_list = "anthropic"
    always_finishes = True
    media_types = f"{COMMON_IMAGES}|application/pdf"
    largest_image = 5 * 2**20

    def settings(self, options: Options, *, context_tokens: int | None) -> dict[str, Any]:
        """With a time-out, the SDK also allows a large `max_tokens` outside a stream."""
        return with_defaults(options, max_retries=0, timeout=TIMEOUT)

    def without_ambient_keys(self, options: Options) -> dict[str, Any]:
        """Given only a token, the client would add the key from the environment."""
        given = {name.lower() for name in options.get("default_headers") or ()}
        for name in _KEY_HEADER.findall(os.getenv("ANTHROPIC_CUSTOM_HEADERS", "")):
            if name.lower() not in given:
                raise ValueError(
                    f"ANTHROPIC_CUSTOM_HEADERS would send {name} to a custom address. If that is "
                    "meant, give that header in `default_headers`. If not, unset the variable."
                )
        keyed = super().without_ambient_keys(options)
        return keyed if "anthropic_api_key" in keyed else {"api_key": "", **keyed}

    def read_error(self, error: BaseException) -> ErrorReport | None:
        if not is_from(error, "anthropic"):
            return None
        status = getattr(error, "status_code", None)
        return ErrorReport(
            # An error inside a stream has the 200 with which the stream began.
            status=_STREAM_STATUSES.get(getattr(error, "type", "")) if status == 200 else status,
            headers=getattr(getattr(error, "response", None), "headers", {}),
            is_quota=_QUOTA.search(str(error)) is not None,
        )

    def attachment(self, original: Block, standard: Block) -> Block:
        return original if "source" in original else super().attachment(original, standard)
