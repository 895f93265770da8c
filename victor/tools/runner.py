"""A member that is a fixed command, so that an exit code judges the work and not a model."""

import re
from collections.abc import Awaitable, Callable
from typing import Any

from victor.errors import ConfigurationError
from victor.members.function import MemberContext
from victor.runtime.assignment import Refusal
from victor.runtime.bridge import in_thread
from victor.text import redact
from victor.tools.commands import report, run_command
from victor.tools.folder import Folder

_NOT_FOUND = 127
_SHELL_SAYS = re.compile(r"\S*/(ba)?sh: .*\n")


def command_agent(
    command: str, *, ask: bool = True, timeout: float = 600
) -> Callable[[Any, MemberContext], Awaitable[Any]]:
    """An `agent` that runs `command` in its workspace and answers with the output.

    Asked for a verdict, it accepts on exit code 0. It asks a person first, since the command may
    run code that a model wrote.
    """
    if not command.strip():
        raise ConfigurationError("A command must be given: an empty one would accept any work.")

    async def agent(task: Any, context: MemberContext) -> Any:
        async def run(command: str) -> dict[str, Any]:
            folder = await in_thread(Folder.of, context.config, None)
            status, output = await run_command(command, folder, timeout)
            # No draft can mend a missing program, so that is a failure and not a verdict.
            if status == _NOT_FOUND and _SHELL_SAYS.fullmatch(output):
                raise Refusal(f"{output.strip()}. Put it on the PATH, or give its absolute path.")
            text = f"$ {command}\n{report(status, output, timeout)}"
            return {"accepted": status == 0, "feedback": text}

        verdict = await context.step("shell", run, {"command": command}, ask=ask)
        wanted = context.assignment.output
        return verdict if wanted and "accepted" in wanted.model_fields else verdict["feedback"]

    vars(agent)["description"] = f"Runs the command `{redact(command.strip())}`."
    return agent
