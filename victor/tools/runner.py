"""A member that is a fixed command, so that an exit code judges the work and not a model."""

import re
from collections.abc import Awaitable, Callable
from typing import Any

from victor.calls.traits import declared
from victor.errors import ConfigurationError, StepFailed
from victor.journal.records import SHELL
from victor.journal.rules import Ask
from victor.members.context import MemberContext
from victor.runtime.assignment import Refusal
from victor.runtime.signals import Failure
from victor.text import redact
from victor.tools.commands import command_traits, is_sandboxed, report, run_command

_NOT_FOUND = 127
_NO_PROGRAM = re.compile(r"\S*/(ba)?sh: .*")
_NO_MODULE = re.compile(r"\S*python[\d.]*: No module named \w+")
"""A dotted name is missing from a package that is there, so a draft may yet add it."""
_REASON = 3000


def command_agent(
    command: str,
    *,
    ask: bool | Ask = True,
    sandbox: bool = False,
    allow_failure: bool = False,
    timeout: float = 600,
) -> Callable[[Any, MemberContext], Awaitable[Any]]:
    """Make an `agent` that runs one fixed command in its workspace, and answers with the output.

    Asked for a verdict, it accepts on exit code 0. In any other role, another code is a failure.

    Args:
        command: A line for the shell.
        ask: Whether a person approves the command first, since it may run code that a model wrote.
            An `Ask` also sets conditions.
        sandbox: Run it unasked in the sandbox. Where there is none it asks, whatever `ask` says.
        allow_failure: Answer with the output whatever the exit code, for a later member to read.
        timeout: Seconds after which the command is stopped.

    Raises:
        ConfigurationError: The command is empty.
    """
    if not command.strip():
        raise ConfigurationError("A command must be given: an empty one would accept any work.")
    if isinstance(ask, Ask) and sandbox:
        raise ConfigurationError("With sandbox, the command would run unasked. Drop it, or ask.")
    traits = command_traits(
        ask if isinstance(ask, Ask) else "sandbox" if sandbox else "ask" if ask else "allow"
    )

    async def agent(task: Any, context: MemberContext) -> Any:
        wanted = context.assignment.output
        is_critic = bool(wanted and "accepted" in wanted.model_fields)

        async def run(command: str) -> dict[str, Any]:
            status, output = await run_command(command, context.config, None, timeout)
            text = f"$ {command}\n{report(status, output, timeout)}"
            # The step itself fails, so that a resume runs the command again.
            if problem := _setup_problem(status, output):
                raise Refusal(problem)
            if status != 0 and not (is_critic or allow_failure):
                raise Refusal(text)
            return {"accepted": status == 0, "feedback": text}

        try:
            verdict = await context.step(SHELL, declared(run, traits), {"command": command})
        except StepFailed as error:
            raise Failure(_abridged(str(error).removeprefix(f"{SHELL} failed: "))) from error
        return verdict if is_critic else verdict["feedback"]

    vars(agent)["description"] = f"Runs the command `{redact(command.strip())}`."
    return agent


def _setup_problem(status: int | None, output: str) -> str | None:
    """Why the command could not start, if so. No draft can mend that, so it is no verdict."""
    last = output.strip().rpartition("\n")[2]
    if status == _NOT_FOUND and _NO_PROGRAM.fullmatch(last):
        advice = "Put it on the PATH, or give its absolute path"
    elif status == 1 and _NO_MODULE.fullmatch(last):
        advice = "Install it, or activate the environment that has it"
    elif status == 1 and last.startswith("bwrap: "):
        advice = "Mend what keeps the sandbox from starting"
    else:
        return None
    hidden = " If the sandbox hides it, list its folder in VICTOR_SANDBOX_READ."
    return f"{last}. {advice}, then resume.{hidden if is_sandboxed() else ''}"


def _abridged(text: str) -> str:
    """The command and the end of its output, where a test run has its verdict."""
    first, _, rest = text.partition("\n")
    return text if len(rest) <= _REASON else f"{first}\n…{rest[-_REASON:]}"
