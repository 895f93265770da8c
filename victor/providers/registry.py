"""The providers that Victor knows, found by a model's name or by its class."""

import functools
import re
from typing import Any

from victor.compat.models import require_model_types
from victor.providers.anthropic import Anthropic, MessagesApi
from victor.providers.base import TIMEOUT, Options, Provider, with_defaults
from victor.providers.bedrock import Bedrock
from victor.providers.gemini import Gemini
from victor.providers.ollama import Ollama
from victor.providers.openai import Azure, OpenAI
from victor.providers.openrouter import OpenRouter


class Other(Provider):
    """A provider of which Victor knows only the address, the prices and that it takes a timeout."""

    def __init__(self, prefix: str, hosts: str, price_list: str) -> None:
        self.prefixes, self.model_types = (prefix,), rf"^({prefix}-chat|chat-{prefix})$"
        self.hosts, self.price_list = hosts, price_list

    def settings(self, options: Options, *, context_tokens: int | None) -> dict[str, Any]:
        return with_defaults(options, max_retries=0, timeout=TIMEOUT)


UNKNOWN = Provider()
PROVIDERS = (
    OpenAI(),
    Azure(),
    Anthropic(),
    MessagesApi(),
    Gemini(),
    Bedrock(),
    Ollama(),
    OpenRouter(),
    Other("deepseek", r"api\.deepseek\.com", "deepseek"),
    Other("fireworks", r"api\.fireworks\.ai", "fireworks"),
    Other("groq", r"api\.groq\.com", "groq"),
    Other("mistralai", r"api\.mistral\.ai", "mistral"),
    Other("together", r"api\.together\.xyz", "together"),
    Other("xai", r"api\.x\.ai", "x-ai"),
)


def provider_named(prefix: str) -> Provider:
    """By the name that LangChain gives it in a `provider:model` string or in a reply."""
    return next((provider for provider in PROVIDERS if prefix in provider.prefixes), UNKNOWN)


@functools.lru_cache(256)
def provider_of(model_type: str) -> Provider:
    """By a chat model's `_llm_type`."""
    require_model_types()
    return next((p for p in PROVIDERS if re.search(p.model_types, model_type)), UNKNOWN)
