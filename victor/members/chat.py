"""A member's chat model: built from a string if need be, with what Victor must know about it."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable
from langchain_core.runnables.base import RunnableBindingBase
from pydantic import SecretStr

from victor.errors import ConfigurationError
from victor.members.connections import ModelPerLoop, SharedModel
from victor.text import describe, install_command

DEFAULT_CONTEXT = 128_000

_LONGEST_SILENCE = 600.0
_KEYS = {"openai": "OPENAI_API_KEY", "anthropic": "ANTHROPIC_API_KEY"}
_ALWAYS_FINISH = ("openai-chat", "azure-openai-chat", "anthropic-chat")


class Chat:
    """Building one may import a provider's package, so it blocks."""

    def __init__(self, model: Any, options: Mapping[str, Any], context_tokens: int | None) -> None:
        client: Any = _build(model, options) if isinstance(model, str) else model
        bound: dict[str, Any] = {}
        while isinstance(client, RunnableBindingBase):
            client, bound = client.bound, {**client.kwargs, **bound}
        kind = getattr(client, "_llm_type", type(client).__name__)
        name = getattr(client, "model_name", None) or getattr(client, "model", "")
        self.author = f"{kind}:{name}" if isinstance(name, str) else kind
        profile = getattr(client, "profile", None) or {}
        self.context_tokens: int = (
            context_tokens or profile.get("max_input_tokens") or DEFAULT_CONTEXT
        )
        # The clients check this themselves only against the provider's own address.
        self.always_finishes = (
            kind in _ALWAYS_FINISH and getattr(client, "require_finish_signal", None) is not False
        )
        self.may_stream = not isinstance(client, BaseChatModel) or bool(
            bound.get("stream") or getattr(client, "streaming", False)
        )
        """Whether it may stream though no handler asks for that."""
        thinking = bound.get("thinking") or getattr(client, "thinking", None)
        self.thinks_first = isinstance(thinking, Mapping) and thinking.get("type") == "enabled"
        """Whether it refuses a tool loop that does not begin with a thinking block of its own."""
        bind = getattr(client, "bind_tools", BaseChatModel.bind_tools)
        self.calls_tools = getattr(bind, "__func__", bind) is not BaseChatModel.bind_tools
        self.secrets = [
            value.get_secret_value()
            for value in vars(client).values()
            if isinstance(value, SecretStr)
        ]
        self._source: ModelPerLoop | SharedModel
        if isinstance(model, str):
            # A client among the options is the user's, and so is closing it.
            closes = not any(option.endswith("client") for option in options)
            self._source = ModelPerLoop(client, partial(_build, model, options), closes=closes)
        else:
            # A model that holds a key is one that talks to a provider.
            self._source = SharedModel(model, client if self.secrets else None)

    @property
    def model(self) -> Any:
        """The model to call on the running event loop. Ask again for each assignment."""
        return self._source.get()


def with_tools(model: Any, specs: Sequence[Any]) -> Runnable[Any, Any]:
    """Binds beneath wrappers: `bind_tools` drops what `bind` set, and `with_retry` lacks it."""
    if isinstance(model, RunnableBindingBase):
        kwargs = {k: v for k, v in model.kwargs.items() if k not in ("tools", "tool_choice")}
        return model.model_copy(update={"bound": with_tools(model.bound, specs), "kwargs": kwargs})
    if not hasattr(model, "bind_tools"):
        raise NotImplementedError
    bound: Runnable[Any, Any] = model.bind_tools(specs)
    return bound


def _build(model: str, options: Mapping[str, Any]) -> BaseChatModel:
    from langchain.chat_models import init_chat_model

    provider = model.partition(":")[0]
    options = dict(options)
    if variable := options.pop("api_key_env", None):
        options["api_key"] = os.environ.get(variable)
        if not options["api_key"]:
            raise ConfigurationError(f"The model {model!r} needs a key. Set {variable}.")
    # With the client's own retries off, Victor's count of calls is the true one.
    settings: dict[str, Any] = {"max_retries": 0}
    if provider in _KEYS:
        # These two would wait for ever on a connection that has gone silent.
        settings["timeout"] = _LONGEST_SILENCE
    if provider == "openai":
        settings["stream_usage"] = True
    if provider in _KEYS and "api_key" not in options:
        if "base_url" in options:
            settings["api_key"] = "unused"  # The client would send the provider's own key there.
        elif not os.environ.get(_KEYS[provider]):
            raise ConfigurationError(f"The model {model!r} needs a key. Set {_KEYS[provider]}.")
    try:
        built: BaseChatModel = init_chat_model(model, **{**settings, **options})
    except ImportError as error:
        hint = f"Run: {install_command(provider)}" if provider in _KEYS else str(error)
        raise ConfigurationError(f"The model {model!r} needs a package. {hint}") from error
    except Exception as error:
        reason = describe(error, [str(options.get("api_key", ""))])
        raise ConfigurationError(f"The model {model!r} cannot be set up. {reason}") from None
    return built
