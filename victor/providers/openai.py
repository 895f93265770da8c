"""OpenAI, the servers that speak its API, and Azure."""

import os
from dataclasses import replace
from typing import Any

from victor.providers.addresses import addresses_in
from victor.providers.base import (
    CACHE_CONTROL,
    COMMON_IMAGES,
    TIMEOUT,
    Block,
    ErrorReport,
    Options,
    Prompt,
    Provider,
    has_key,
    is_from,
    with_defaults,
)
from victor.providers.breakpoints import has_breakpoints
from victor.text import digest

_ADDRESS_VARIABLES = ("OPENAI_API_BASE", "OPENAI_BASE_URL")
_CHAT_COMPLETIONS_ONLY = {
    *("frequency_penalty", "logit_bias", "logprobs", "n", "presence_penalty", "seed"),
    *("stop", "stop_sequences", "model_kwargs", "extra_body"),
}
_QUOTA = {"insufficient_quota", "billing_hard_limit_reached", "billing_not_active"}
_OVERFLOW = {"context_length_exceeded", "exceed_context_size_error"}
_STREAM_STATUSES = {"rate_limit_exceeded": 429, "server_is_overloaded": 529, "server_error": 500}


class ChatCompletions(Provider):
    """What holds wherever OpenAI's client is used."""

    extra = "openai"
    always_finishes = True
    media_types = f"{COMMON_IMAGES}|application/pdf|audio/(wav|mp3|mpeg)"
    takes_media_in_results = False

    def settings(self, options: Options, *, context_tokens: int | None) -> dict[str, Any]:
        return with_defaults(options, max_retries=0, timeout=TIMEOUT, stream_usage=True)

    def updates(self, model: Any, *, context_tokens: int | None) -> dict[str, Any]:
        """At a custom address, the client asks for a stream's usage only if it is told to."""
        return {"stream_usage": True} if getattr(model, "stream_usage", False) is None else {}

    def attachment(self, original: Block, standard: Block) -> Block:
        block = super().attachment(original, standard)
        if block["type"] == "file" and "base64" in block:
            return {"filename": block.get("extras", {}).get("filename", "attachment.pdf"), **block}
        return block


class OpenAI(ChatCompletions):
    prefixes = ("openai",)
    model_types = "^openai-chat$"
    hosts = r"(\w+\.)?api\.openai\.com"
    key_variables = ("OPENAI_API_KEY",)
    price_list = "openai"

    def settings(self, options: Options, *, context_tokens: int | None) -> dict[str, Any]:
        """Reasoning models take tools only through Responses, which few other servers have."""
        settings = super().settings(options, context_tokens=context_tokens)
        addresses = addresses_in(options) or [*filter(None, map(os.getenv, _ADDRESS_VARIABLES))]
        if all(map(self.owns, addresses)) and _CHAT_COMPLETIONS_ONLY.isdisjoint(options):
            settings.setdefault("use_responses_api", True)
        if settings.get("use_responses_api") and not options.get("use_previous_response_id"):
            # Unlike Chat Completions, Responses would keep each conversation at OpenAI.
            settings.setdefault("store", False)
        return settings

    def caches(self, model: Any) -> bool:
        """Other servers may refuse what they do not know."""
        return self.owns(_address(model)) or _is_claude_at_openrouter(model)

    def with_caching(self, model: Any, prompt: Prompt) -> Prompt:
        """OpenAI caches unasked, but a key sends requests that begin alike to the same machine."""
        if not prompt.is_reused or prompt.sets(model, CACHE_CONTROL) or has_breakpoints(prompt):
            return prompt
        if _is_claude_at_openrouter(model):
            body = prompt.options.get("extra_body") or model.extra_body or {}
            body = {**body, CACHE_CONTROL: prompt.cache_control}
            return replace(prompt, options={**prompt.options, "extra_body": body})
        first = prompt.messages[: 2 if prompt.messages[0].type == "system" else 1]
        key = digest([message.text for message in first])
        return prompt.with_default(model, "prompt_cache_key", key)

    def read_error(self, error: BaseException) -> ErrorReport | None:
        if not is_from(error, "openai"):
            return None
        codes = {str(getattr(error, name, "")) for name in ("code", "type")}
        in_stream = [status for code, status in _STREAM_STATUSES.items() if code in codes]
        return ErrorReport(
            status=getattr(error, "status_code", in_stream[0] if in_stream else None),
            headers=getattr(getattr(error, "response", None), "headers", {}),
            is_quota=bool(codes & _QUOTA),
            # A request that is larger than a minute's tokens gets a 429 that never clears.
            is_overflow=bool(codes & _OVERFLOW) or "Request too large" in str(error),
        )


class Azure(ChatCompletions):
    prefixes = ("azure_openai",)
    model_types = "^azure-openai-chat$"
    hosts = r"[\w-]+\.(openai|cognitiveservices|services\.ai)\.azure\.com"
    key_variables = ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN")
    """Without one of these, the client would send OpenAI's key to Azure."""
    price_list = "azure"

    def settings(self, options: Options, *, context_tokens: int | None) -> dict[str, Any]:
        settings = super().settings(options, context_tokens=context_tokens)
        if has_key(options) or not os.getenv("AZURE_OPENAI_API_KEY"):
            return settings if "openai_api_key" in options else {"api_key": None, **settings}
        return settings

    def without_ambient_keys(self, options: Options) -> dict[str, Any]:
        return {"azure_ad_token": None, **super().without_ambient_keys(options)}


def _address(model: Any) -> str:
    return str(getattr(model.root_async_client, "base_url", ""))


def _is_claude_at_openrouter(model: Any) -> bool:
    is_there = _address(model).startswith("https://openrouter.ai/")
    return is_there and bool(model.model_name.lstrip("~").startswith("anthropic/"))
