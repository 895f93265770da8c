"""Builds the client of a model that is named by a string."""

import os
from typing import Any

from langchain_core.language_models import BaseChatModel
from pydantic import SecretStr

from victor.compat.models import split_model_name
from victor.errors import ConfigurationError
from victor.providers.addresses import addresses_in
from victor.providers.base import NO_KEY, Options, Provider, has_key
from victor.providers.registry import provider_named
from victor.text import describe, install_command


def build(model: str, options: Options, context_tokens: int | None = None) -> BaseChatModel:
    """The client of `model`, such as "openai:gpt-5.5". It imports a package, so it blocks.

    Raises `ConfigurationError` if the package or a key is missing, if the options are wrong, or
    if the client would send a key from the environment to an address in the options.
    """
    given = {name: value for name, value in options.items() if name != "api_key" or value}
    variable, provider = given.pop("api_key_env", None), Provider()
    secrets = keys_in(options)
    try:
        name, prefix = split_model_name(model, given.pop("model_provider", None))
        provider = provider_named(prefix)
        settings = provider.settings(given, context_tokens=context_tokens)
        if variable:
            _require_any(model, [variable])
            settings = provider.with_key(settings, os.environ[variable])
        is_custom = not all(map(provider.owns, addresses_in(given)))
        if is_custom:
            settings = provider.without_ambient_keys(settings)
        elif provider.key_variables and not has_key(settings):
            _require_any(model, provider.key_variables)
        client = _client(name, prefix, settings)
    except ConfigurationError:
        raise
    except ImportError as error:
        hint = f"Run: {install_command(provider.extra)}" if provider.extra else str(error)
        raise ConfigurationError(f"The model {model!r} needs a package. {hint}") from error
    except Exception as error:
        reason = describe(error, secrets)
        raise ConfigurationError(f"The model {model!r} cannot be set up. {reason}") from None
    if is_custom:
        _refuse_ambient_keys(model, client, secrets)
    return client


def keys_in(options: Options) -> list[str]:
    """The credentials that the options give or name."""
    keys = [os.environ.get(options.get("api_key_env") or "", "")]
    for name, value in options.items():
        if isinstance(value, SecretStr):
            keys.append(value.get_secret_value())
        elif isinstance(value, dict):
            keys += keys_in({str(inner).lower(): item for inner, item in value.items()})
        elif isinstance(value, str) and name.endswith(("key", "key_id", "token", "authorization")):
            keys.append(value.removeprefix("Bearer "))
    return [key for key in keys if key]


def keys_held(client: object) -> list[str]:
    held = [value for value in vars(client).values() if isinstance(value, SecretStr)]
    return [value.get_secret_value() for value in held]


def _client(name: str, prefix: str, settings: dict[str, Any]) -> BaseChatModel:
    from langchain.chat_models import init_chat_model

    client: BaseChatModel = init_chat_model(name, model_provider=prefix, **settings)
    return client


def _require_any(model: str, variables: list[str] | tuple[str, ...]) -> None:
    if not any(map(os.getenv, variables)):
        raise ConfigurationError(f"The model {model!r} needs a key. Set {variables[0]}.")


def _refuse_ambient_keys(model: str, client: object, given: list[str]) -> None:
    """A client that Victor does not know may read more variables than `api_key` overrides."""
    ambient = set(keys_held(client)) - {*given, NO_KEY, ""}
    for variable, value in os.environ.items():
        if value in ambient:
            raise ConfigurationError(
                f"The model {model!r} would send {variable} to a custom address. If that is "
                f"meant, add api_key_env={variable!r} to its model_options. If not, unset it."
            )
