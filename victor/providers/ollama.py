"""Ollama."""

from typing import Any

from victor.providers.base import NO_KEY, TIMEOUT, ErrorReport, Options, Provider, is_from

CONTEXT = 32_768
"""Asked for where none is given. The server would cut a prompt silently at about 4,096 tokens."""


class Ollama(Provider):
    prefixes = ("ollama",)
    model_types = "^chat-ollama$"
    extra = "ollama"
    hosts = r"ollama\.com"
    always_finishes = True
    media_types = "image/(png|jpeg|webp)"
    takes_links = False
    takes_media_in_results = False

    def settings(self, options: Options, *, context_tokens: int | None) -> dict[str, Any]:
        """The client never retries, and takes its time-out among its HTTP settings."""
        settings = {"num_ctx": context_tokens or CONTEXT, **options}
        timeout = settings.pop("timeout", TIMEOUT)
        settings["client_kwargs"] = {"timeout": timeout, **(options.get("client_kwargs") or {})}
        key = settings.pop("api_key", None)
        return self.with_key(settings, key) if key else settings

    def with_key(self, options: Options, key: str) -> dict[str, Any]:
        http = options.get("client_kwargs") or {}
        headers = {"authorization": f"Bearer {key}", **http.get("headers", {})}
        return {**options, "client_kwargs": {**http, "headers": headers}}

    def without_ambient_keys(self, options: Options) -> dict[str, Any]:
        return self.with_key(options, NO_KEY)

    def updates(self, model: Any, *, context_tokens: int | None) -> dict[str, Any]:
        return {} if model.num_ctx else {"num_ctx": context_tokens or CONTEXT}

    def context_tokens(self, model: Any) -> int | None:
        tokens: int | None = model.num_ctx
        return tokens

    def read_error(self, error: BaseException) -> ErrorReport | None:
        if not is_from(error, "ollama"):
            return None
        status = getattr(error, "status_code", None)
        return ErrorReport(
            # An error inside a stream has the status -1.
            status=500 if status == -1 else status,
            is_overflow="exceeds the context length" in str(error),
        )
