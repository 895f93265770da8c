"""Shows the HTTP responses of OpenAI's and Anthropic's clients, whose headers LangChain drops."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

listener: ContextVar[Callable[[Any], None] | None] = ContextVar("victor_responses", default=None)
"""Is given each response of a tapped client as soon as its headers are in."""

_SDK_CLIENTS = {True: ("root_client", "_client"), False: ("root_async_client", "_async_client")}


def tap(model: object, *, blocking: bool) -> bool:
    """Have the model's HTTP client tell the `listener`. False if it has no such client.

    A call outside Victor has no listener, so it is not affected.
    """
    hook = _tell if blocking else _atell
    for name in _SDK_CLIENTS[blocking]:
        http = getattr(getattr(model, name, None), "_client", None)
        if isinstance(hooks := getattr(http, "event_hooks", None), dict):
            if hook not in hooks["response"]:
                hooks["response"].append(hook)
            return True
    return False


def forbid_retry(response: Any) -> None:
    """Both SDKs obey this header, whatever their `max_retries`."""
    response.headers["x-should-retry"] = "false"


def _tell(response: Any) -> None:
    if listen := listener.get():
        listen(response)


async def _atell(response: Any) -> None:
    _tell(response)
