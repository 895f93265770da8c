"""A team file's `notify`: an `on_request` that sends through Apprise."""

import asyncio
import importlib.util
import json
import os
import sys
from dataclasses import dataclass
from subprocess import DEVNULL, PIPE

from victor.environment import is_secret
from victor.errors import ConfigurationError, VictorError
from victor.journal.decisions import moment
from victor.journal.plain import as_text
from victor.streaming.visible import visible
from victor.teams.notices import RequestNotice
from victor.text import shorten

# Apprise and its HTTP client log their URLs, secrets included. So they run in a process of their
# own, whose output is dropped, and which can be ended when a server does not answer.
_SEND = """
import json, sys, apprise
urls, title, body = json.load(sys.stdin)
services = apprise.Apprise()
is_valid = services.add(urls)
is_sent = services.notify(title=title, body=body, body_format="text")
sys.exit(2 if not is_valid else 0 if is_sent else 1)
"""
_LONGEST_ARGUMENTS = 1000


@dataclass(frozen=True)
class Notify:
    """Tells people of each request that waits, through Apprise.

    Args:
        url_env: The environment variable that holds the URLs, separated by commas or spaces.
        arguments: Whether to send the call's arguments, which may be confidential.
    """

    url_env: str = "APPRISE_URLS"
    arguments: bool = False

    def __post_init__(self) -> None:
        # The value is not repeated here, since it may be the URL itself.
        if not (self.url_env.isidentifier() and is_secret(self.url_env)):
            raise ConfigurationError(
                "url_env must name an environment variable that Victor keeps from commands as a "
                "secret: APPRISE_URLS, or a name that ends in _WEBHOOK or _SECRET."
            )
        if not os.environ.get(self.url_env):
            raise ConfigurationError(f"notify needs {self.url_env}, which is not set.")
        if not importlib.util.find_spec("apprise"):
            raise ConfigurationError("notify needs Apprise: pip install 'victor-teams[notify]'.")

    async def __call__(self, request: RequestNotice) -> None:
        if not request["is_open"]:
            return
        message = json.dumps([os.environ[self.url_env], *self._text(request)])
        sender = await asyncio.create_subprocess_exec(
            sys.executable, "-P", "-c", _SEND, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL
        )
        try:
            await sender.communicate(message.encode())
        finally:
            if sender.returncode is None:
                sender.kill()
                await sender.wait()
        if sender.returncode:
            problem = "does not know" if sender.returncode == 2 else "could not send to"
            raise VictorError(f"Apprise {problem} a URL in {self.url_env}.")

    def _text(self, request: RequestNotice) -> tuple[str, str]:
        """The description stays out, since it may repeat the arguments."""
        lines = [f"Request {request['id']} of run {request['run']}, team {request['team']}."]
        if names := request.get("rule", {}).get("by"):
            lines.append(f"For {', '.join(names)}.")
        if "deadline" in request:
            lines.append(f"It expires at {moment(request['deadline'])}.")
        if self.arguments:
            lines.append(f"Arguments: {shorten(as_text(request['args']), _LONGEST_ARGUMENTS)}")
        lines.append(f"See it with: victor approvals {request['run']}")
        title = f"{request['member']} waits for an answer about {request['name']}"
        return visible(title, one_line=True), visible("\n".join(lines))
