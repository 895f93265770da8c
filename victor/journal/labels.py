"""The caller's names for a run, such as its tenant, by which runs are found again."""

from collections.abc import Mapping

from victor.errors import ConfigurationError
from victor.text import shorten

_LONGEST = 200


def checked_labels(given: object) -> dict[str, str]:
    """Raises `ConfigurationError` for what a store could not index or a command could not name."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise ConfigurationError(
            f"Labels are a dict such as {{'tenant': 'acme'}}, not a {type(given).__name__}."
        )
    for name, value in given.items():
        if not (_is_text(name) and _is_text(value) and name and "=" not in name):
            raise ConfigurationError(
                f"A label's name and value are text of up to {_LONGEST} printable characters, and "
                f"its name is not empty and has no '='. {shorten(repr({name: value}), 80)} is not."
            )
    return dict(given)


def _is_text(value: object) -> bool:
    return isinstance(value, str) and len(value) <= _LONGEST and value.isprintable()
