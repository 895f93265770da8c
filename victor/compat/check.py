"""Turns a change in another library's private parts into a clear error."""

import functools
import importlib
import inspect
from importlib.metadata import version
from typing import Any

from victor.errors import ConfigurationError


@functools.cache
def private(distribution: str, path: str, *parameters: str) -> Any:
    """The object at `path`, which is written `module:attribute` or `module:Class.attribute`.

    Call this where the object is used and not on import, so that a change breaks only the feature
    that needs it. A function must still have these `parameters`.

    Raises:
        ConfigurationError: The installed `distribution` no longer has it in that form.
    """
    module, _, attributes = path.partition(":")
    try:
        found: Any = importlib.import_module(module)
        found = functools.reduce(getattr, attributes.split("."), found)
    except (ImportError, AttributeError):
        raise unsupported(distribution, f"it has no {path}") from None
    if parameters and not inspect.signature(found).parameters.keys() >= {*parameters}:
        raise unsupported(distribution, f"{path} does not take {', '.join(parameters)}")
    return found


def unsupported(distribution: str, difference: str) -> ConfigurationError:
    """The error for a library that differs from the versions that Victor is tested with."""
    return ConfigurationError(
        f"Victor cannot work with {distribution} {version(distribution)}: {difference}. "
        f"Upgrade Victor, or install a version of {distribution} that its requirements admit."
    )
