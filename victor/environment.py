"""The process's environment: what `.env` adds to it, its secrets, and what a command gets of it."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from victor.errors import ConfigurationError

ENV_FILE = re.compile(r"(?i)\.env(?!.*\.(example|sample|template)$).*|.*\.env")
"""The names of files that hold variables, and so may hold secrets."""

_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")
_SHORTEST_SECRET = 8
_SECRET_NAME = re.compile(
    r"(APIKEY|_KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|_PWD)$"
    r"|(^|_)(PASS|PW|PAT|AUTH|AUTHORIZATION|COOKIE|WEBHOOK|WEBHOOK_URL|APPRISE_URLS)$"
    r"|(^|_)(SECRETS?|PASSWORD|(API|ACCESS|PRIVATE)_KEYS?|(ACCESS|API|AUTH|BEARER)_TOKEN)(_|$)",
    re.IGNORECASE,
)
_SECRET_PARTS = [
    re.compile(r"://[^\s/:@]*:([^\s/]+)@"),  # The password of a URL.
    re.compile(r"https?://([\w-]{20,})@"),  # A token in the place of its user.
    re.compile(r"(?i)(?:password|\bpwd|secret|token|api[_-]?key|accountkey)=([^\s&;]+)"),
    re.compile(r"(?i)\bbearer[ ]([\w.~+/=-]{16,})"),
    re.compile(r"(?s)PRIVATE KEY-----\s*(.+?)\s*-----END"),
    re.compile(r"^((?:sk-|[sr]k_live_|gh[opsu]_|github_pat_|glpat-|xox[abp]-|eyJ)[\w.-]{20,})$"),
]
_WORDS = re.compile(r"[A-Za-z][a-z]*(_[a-z]+)*|[A-Z]+")
_LONGEST_WORDS = 20

_UNATTENDED = {
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR"), "true"),
    **dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER"), "cat"),
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "DEBIAN_FRONTEND": "noninteractive",
    "PIP_NO_INPUT": "1",
}

_NEVER_LOADED = ("LD_PRELOAD", "LD_AUDIT", "LD_LIBRARY_PATH", "DYLD_", "GIT_CONFIG")
"""With these, a repository's own `.env` could have Victor's calls of git run its code."""

_loaded: dict[Path, dict[str, str]] = {}
"""The variables that each file has added to the environment."""


def load_env_file(file: Path) -> None:
    """Add the variables of `file` that are not set yet. Commands will not get them.

    Raises:
        OSError: The file cannot be read.
        ValueError: It is not UTF-8 text.
    """
    added = {
        name: value
        for name, value in _read(file).items()
        if name not in os.environ and not name.startswith(_NEVER_LOADED)
    }
    os.environ.update(added)
    _loaded.setdefault(file, {}).update(added)


def loaded_files() -> Mapping[Path, Collection[str]]:
    """The names of the variables that each file has added to the environment."""
    return _loaded


def command_environment() -> dict[str, str]:
    """The variables for a child process: the user's, less secrets and what came from `.env`.

    Editors, pagers and prompts are switched off, since nobody is there to answer them.
    """
    from_files = {item for added in _loaded.values() for item in added.items()}
    with suppress(OSError, ValueError):
        # A program that uses Victor as a library may have loaded the file itself.
        if (file := Path.cwd() / ".env") not in _loaded and file.is_file():
            from_files.update(_read(file).items())
    secrets = [*environment_secrets()]
    kept = {
        name: value
        for name, value in os.environ.items()
        if not (is_secret(name) or (name, value) in from_files or secrets_in(value))
        and (name in ("PATH", "HOME") or not any(secret in value for secret in secrets))
    }
    return kept | _UNATTENDED


def fill_in(text: str, user: str, used: list[str]) -> str:
    """`text` with the value of each `${NAME}` or `${NAME:-default}`, which is added to `used`.

    Raises:
        ConfigurationError: A variable that `user` needs is not set.
    """

    def variable(match: re.Match[str]) -> str:
        name, default = match.groups()
        if default is not None and not os.environ.get(name):
            return default
        if name not in os.environ:
            raise ConfigurationError(f"{user} needs {name}, which is not set.")
        used.append(os.environ[name])
        return os.environ[name]

    return _VARIABLE.sub(variable, text)


def is_secret(variable: str) -> bool:
    """Whether an environment variable's name marks it as a credential."""
    return _SECRET_NAME.search(variable) is not None


def is_distinctive(secret: str) -> bool:
    """Whether `secret` can be taken out of any text. A word such as `postgres` cannot."""
    is_ordinary = len(secret) < _LONGEST_WORDS and _WORDS.fullmatch(secret)
    return len(secret) >= _SHORTEST_SECRET and not is_ordinary


def api_keys() -> list[str]:
    """The environment's API keys, which never reach the store."""
    return [os.environ[name] for name in os.environ if name.upper().endswith("API_KEY")]


def environment_secrets() -> Iterator[str]:
    """The texts by which the environment's secrets can be recognised in other text."""
    for name, raw in os.environ.items():
        value = raw.encode(errors="surrogateescape").decode(errors="replace")
        parts = secrets_in(value)
        # The path of a file that holds a credential is not itself one.
        is_named = is_secret(name) and not (value.startswith("/") and os.path.lexists(raw))
        # A password that is a plain word is recognised only together with what surrounds it.
        whole = [value] if is_named or not all(map(is_distinctive, parts)) else []
        yield from filter(is_distinctive, [*whole, *parts, *map(unquote, parts)])


def secrets_in(value: str) -> list[str]:
    """The parts of `value` whose form marks them as credentials, such as a URL's password."""
    return [part for pattern in _SECRET_PARTS for part in pattern.findall(value)]


def _read(file: Path) -> dict[str, str]:
    from dotenv.main import DotEnv

    values = DotEnv(file, encoding="utf-8-sig", override=False).dict()
    # The values become what a UTF-8 shell would have exported, whatever the locale can encode.
    return {
        name: os.fsdecode(value.encode(errors="surrogateescape"))
        for name, value in values.items()
        if value is not None
    }
