"""How to start a coding agent: its command and its environment."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import get_args

from victor.acp.presets import PRESETS, Preset, Reporting
from victor.environment import command_environment, fill_in
from victor.errors import ConfigurationError
from victor.text import nearest

_NEEDED = re.compile(
    r"HOME|PATH|USER|LOGNAME|SHELL|TERM|TMPDIR|TZ|LANG|(LC|XDG|GIT|SSL_CERT)_\w+|DO_NOT_TRACK"
    r"|EDITOR|VISUAL|PAGER|VIRTUAL_ENV|NODE_EXTRA_CA_CERTS|DBUS_SESSION_BUS_ADDRESS"
    r"|(?i:(HTTPS?|ALL|NO)_PROXY)"
)


@dataclass(frozen=True, eq=False)
class Program:
    """The fields are those of `CodingAgent`."""

    name: str = ""
    _: KW_ONLY
    command: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    mode: str = ""
    reports: Reporting = "nothing"

    def __post_init__(self) -> None:
        if isinstance(self.command, str):
            raise ConfigurationError(f"An agent's command is a list, as {self.command.split()} is.")
        if self.name not in PRESETS and (self.name or not self.command):
            raise ConfigurationError(
                f"There is no coding agent {self.name!r}. {nearest(str(self.name), PRESETS)} "
                "For any other, give its `command`."
            )
        if self.name and (self.mode or self.reports != "nothing"):
            raise ConfigurationError(f"Victor sets `mode` and `reports` for {self.name} itself.")
        if self.reports not in get_args(Reporting):
            raise ConfigurationError(
                f'`reports` is "nothing", "tokens" or "cost", not {self.reports!r}.'
            )

    @cached_property
    def preset(self) -> Preset:
        preset = PRESETS.get(self.name) or Preset(mode=self.mode, reports=self.reports)
        return replace(preset, command=tuple(map(str, self.command)) or preset.command)

    @property
    def title(self) -> str:
        return self.name or self.preset.command[0]

    def environment(self) -> dict[str, str]:
        """What any program needs, the agent's own variables, and those in `env`."""
        values = {k: v for k, v in command_environment().items() if _NEEDED.fullmatch(k)}
        values |= {k: v for k, v in os.environ.items() if k.startswith(self.preset.variables)}
        values |= {name: fill_in(value, self.title, []) for name, value in self.env.items()}
        return values | self.preset.asking(values)

    def argv(self, environment: Mapping[str, str]) -> list[str]:
        """The command, with its program found. Raises `ConfigurationError` if there is none."""
        program, *arguments = self.preset.command
        if not (found := shutil.which(program, path=environment.get("PATH"))):
            raise ConfigurationError(f"The program {program} is not there. {self.preset.install}")
        # A link is not followed, since a virtual environment's Python is one.
        return [os.path.abspath(found), *arguments]  # noqa: PTH100
