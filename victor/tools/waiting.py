"""The tools with which a member waits for a time or for an event."""

from langchain_core.tools import tool

from victor.calls.traits import Args, Traits, declared
from victor.errors import ConfigurationError
from victor.journal.waits import Condition

_UNGATED = "This tool waits in a team's run, so only a member can call it."


@tool("sleep")
async def _sleep(seconds: float) -> str:
    """Wait for a number of seconds, and then go on. Even a wait of days costs nothing."""
    raise ConfigurationError(_UNGATED)


@tool("wait_for_event")
async def _wait_for_event(event: str, timeout_seconds: float | None = None) -> str:
    """Wait until the event with exactly this name is signalled from outside, and get its payload.

    An event that came earlier counts too. Without a time-out, the wait may last for ever.
    """
    raise ConfigurationError(_UNGATED)


def _time(args: Args) -> Condition:
    return Condition.of_time(float(args["seconds"]))


def _event(args: Args) -> Condition:
    timeout = args.get("timeout_seconds")
    return Condition.of_event(args["event"], None if timeout is None else float(timeout))


sleep = declared(_sleep, Traits(idempotent=True, read_only=True, waits=_time))
wait_for_event = declared(_wait_for_event, Traits(idempotent=True, read_only=True, waits=_event))
