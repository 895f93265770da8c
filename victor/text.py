"""Small helpers for text that is shown, stored or compared."""

import difflib
import hashlib
import json
import shlex
import sys
from collections.abc import Iterable

from victor.environment import api_keys, environment_secrets, is_distinctive


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest of the known names, or lists them all."""
    names = list(known)
    if close := difflib.get_close_matches(name, names, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(names)}." if names else "There are none."


def install_command(extra: str) -> str:
    """The command that adds an extra to this environment.

    A bare `pip` may belong to another, where it would look for Victor itself in the registry.
    """
    return shlex.join([sys.executable, "-m", "pip", "install", f"victor-teams[{extra}]"])


def digest(*parts: object, length: int = 16) -> str:
    """A stable name for some plain data."""
    data = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(data.encode()).hexdigest()[:length]


def text_ref(text: str) -> str:
    """A short name for a long text."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """Remove the given secrets, and those in the environment, from `text`."""
    return without(text, [*secrets, *environment_secrets()])


def without_api_keys(text: str) -> str:
    """What a person wrote, fit to store. Other secrets stay, since a member may need them."""
    return without(text, api_keys())


def without(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        if secret in text and is_distinctive(secret):
            text = text.replace(secret, "[redacted]")
    return text


def describe(error: BaseException, secrets: Iterable[str] = ()) -> str:
    """An error as text that is safe to store: providers echo keys in their refusals."""
    name = type(error).__name__
    return shorten(redact(f"{name}: {error}" if str(error) else name, secrets), 4000)
