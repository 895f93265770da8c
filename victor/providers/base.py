"""What Victor must know about a provider. The defaults suit one that it knows nothing of."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from langchain_core.messages import BaseMessage

Options: TypeAlias = Mapping[str, Any]
Block: TypeAlias = dict[str, Any]

TIMEOUT = 600
"""Seconds of silence after which a request is given up. Most clients would wait for ever."""
NO_KEY = "unused"
"""Stands in for a key, so that a client does not take one from the environment."""
COMMON_IMAGES = "image/(png|jpeg|gif|webp)"
CACHE_CONTROL = "cache_control"


@dataclass(frozen=True)
class ErrorReport:
    """What a client's exception says, in terms that all providers share."""

    status: int | None = None
    """The HTTP status, or the one that an error inside a stream stands for."""
    headers: Mapping[str, str] = field(default_factory=dict)
    wait: float | None = None
    """The seconds to wait, where the body tells them."""
    is_quota: bool = False
    is_overflow: bool = False


@dataclass(frozen=True)
class Prompt:
    """What a chat model is about to be called with, and how it should be cached."""

    messages: Sequence[BaseMessage]
    options: Options
    lifetime: str
    is_reused: bool
    """Whether a later request is likely to begin with all of it."""

    @property
    def tools(self) -> Sequence[Any]:
        return self.options.get("tools") or ()

    @property
    def cache_control(self) -> dict[str, str]:
        return {"type": "ephemeral"} | ({} if self.lifetime == "5m" else {"ttl": self.lifetime})

    def sets(self, model: Any, option: str) -> bool:
        """Whether the user has set `option` already, on the call or on the model."""
        given = [self.options, self.options.get("extra_body")]
        given += [getattr(model, name, None) for name in ("model_kwargs", "extra_body")]
        return any(option in options for options in given if options)

    def with_default(self, model: Any, option: str, value: Any) -> "Prompt":
        if self.sets(model, option):
            return self
        return replace(self, options={**self.options, option: value})


class Provider:
    prefixes: tuple[str, ...] = ()
    """The names for it in a `provider:model` string."""
    model_types = r"(?!)"
    """A pattern that is found in the `_llm_type` of its chat models."""
    extra = ""
    """The extra that installs its client."""
    hosts = r"(?!)"
    """A pattern for its own hosts, to which alone a key from the environment may go."""
    key_variables: tuple[str, ...] = ()
    """One of these must be set, unless the options give a key or a custom address."""
    price_list = ""
    """Its id in genai-prices."""
    always_finishes = False
    """Whether each whole reply says why it ended, so that one which does not is broken."""
    media_types = ".*"
    """A pattern for the media types that it takes as base64."""
    largest_image = 20 * 2**20
    """In characters of base64."""
    takes_links = True
    """Whether an attachment may be a URL."""
    takes_media_in_results = True

    def settings(self, options: Options, *, context_tokens: int | None) -> dict[str, Any]:
        """The client's arguments. With its own retries off, Victor's count of calls is true."""
        return with_defaults(options, max_retries=0)

    def with_key(self, options: Options, key: str) -> dict[str, Any]:
        return {**options, "api_key": key}

    def without_ambient_keys(self, options: Options) -> dict[str, Any]:
        """The options, with whatever keeps the client from reading a key from the environment."""
        return dict(options) if has_key(options) else self.with_key(options, NO_KEY)

    def updates(self, model: Any, *, context_tokens: int | None) -> dict[str, Any]:
        """The fields to set on a copy of a user's model, so that Victor's promises hold on it."""
        return {}

    def context_tokens(self, model: Any) -> int | None:
        tokens: int | None = (getattr(model, "profile", None) or {}).get("max_input_tokens")
        return tokens

    def read_error(self, error: BaseException) -> ErrorReport | None:
        """None for an exception that is not of this provider's client."""
        return None

    def attachment(self, original: Block, standard: Block) -> Block:
        """The form in which to send a block. Every client reads OpenAI's form of an image."""
        return original if original["type"] == "image_url" else standard

    def caches(self, model: Any) -> bool:
        """Whether Victor has a way to ask that this model's prompts be cached."""
        return False

    def with_caching(self, model: Any, prompt: Prompt) -> Prompt:
        """`prompt`, asking to be cached. What the user has asked for must stay as it is."""
        if not prompt.is_reused:
            return prompt
        return prompt.with_default(model, CACHE_CONTROL, prompt.cache_control)

    def owns(self, address: str) -> bool:
        return re.fullmatch(rf"https://({self.hosts})(:443)?(/.*)?", address) is not None


_KEY_OPTION = re.compile(r"(api_key|_token|token_provider|credentials)$")
_SPELLINGS = {
    "timeout": ("request_timeout", "default_request_timeout"),
    "max_retries": ("retries",),
}


def has_key(options: Options) -> bool:
    return any(value and _KEY_OPTION.search(name) for name, value in options.items())


def with_defaults(options: Options, **defaults: Any) -> dict[str, Any]:
    """`options`, and each default that they do not set under any of its names."""
    unset = {k: v for k, v in defaults.items() if options.keys().isdisjoint(_SPELLINGS.get(k, ()))}
    return {**unset, **options}


def is_from(error: BaseException, package: str) -> bool:
    """Whether an exception derives from a class of `package`, which need not be installed."""
    return any(f"{kind.__module__}.".startswith(f"{package}.") for kind in type(error).__mro__)
