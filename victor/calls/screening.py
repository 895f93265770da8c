"""Keeps a tool's result out of the journal until the middleware around the call has had its say."""

from collections.abc import Iterable, Sequence
from typing import Any

from langchain_core.messages import HumanMessage, ToolMessage
from langgraph.checkpoint.serde.base import SerializerProtocol
from msgspec.structs import replace

from victor.calls.results import UNSTORED, pack, unpack
from victor.journal.content import text_of
from victor.journal.records import CallEnded
from victor.runtime.assignment_context import AssignmentContext

WITHHELD = "This call ran. Its result was not kept, since middleware had not passed it."
_BLOCKED = "[Middleware blocked this text.]"

_LIBRARIES = (
    "langchain.agents.middleware.",
    "langchain_anthropic.",
    "langchain_aws.",
    "deepagents.",
)
_DECORATORS = "langchain.agents.middleware.types"


def may_redact(middleware: Iterable[Any], *hooks: str) -> bool:
    """Whether any of these `hooks` may take text out of what it is shown, without saying so.

    Of the libraries' own, only `PIIMiddleware` redacts, and it tags the calls that it will change.
    """
    methods = [
        getattr(type(each), name)
        for each in middleware
        for hook in hooks
        for name in (hook, f"a{hook}")
    ]
    return any(
        not method.__qualname__.startswith(("AgentMiddleware.", "dynamic_prompt."))
        if method.__module__ == _DECORATORS
        else not method.__module__.startswith(_LIBRARIES)
        for method in methods
    )


def pii_filters(middleware: Iterable[Any]) -> list[Any]:
    """Those that redact results. They have no effects, so they can be applied at any time."""
    from langchain.agents.middleware import PIIMiddleware

    return [m for m in middleware if isinstance(m, PIIMiddleware) and m.apply_to_tool_results]


def input_filters(middleware: Iterable[Any]) -> list[Any]:
    """Those that redact what a person or another member has written."""
    from langchain.agents.middleware import PIIMiddleware

    return [m for m in middleware if isinstance(m, PIIMiddleware) and m.apply_to_input]


def screened(filters: Iterable[Any], text: str) -> str | None:
    """`text` as `filters` let a model read it, or None if one of them blocks it."""
    for each in filters:
        try:
            update = each.before_model({"messages": [HumanMessage(text)]}, None) or {}
        except Exception:
            return None
        text = text_of(update["messages"][-1].content) if "messages" in update else text
    return text


def shown(filters: Iterable[Any], text: str) -> str:
    """An input as the journal and its events may hold it."""
    return _BLOCKED if (kept := screened(filters, text)) is None else kept


class ResultScreen:
    """Records the results of calls in place of their pipeline, each after `filters`.

    If it `holds`, a result waits in memory for `settle`. After a crash in between, the outcome of
    that call is unknown.
    """

    def __init__(
        self,
        ctx: AssignmentContext,
        serde: SerializerProtocol,
        filters: Sequence[Any],
        *,
        holds: bool = False,
    ) -> None:
        self._ctx = ctx
        self._serde = serde
        self._filters = filters
        self._holds = holds
        self._is_closed = False
        self.held: dict[str, CallEnded] = {}

    def take(self, ended: CallEnded) -> None:
        if not self._holds:
            self.settle(ended)
        elif self._is_closed:
            self.settle(_withheld(ended))
        else:
            self.held[str(ended.step)] = ended

    def settle(self, ended: CallEnded) -> CallEnded:
        """Record `ended`, which the middleware has passed."""
        self.held.pop(str(ended.step), None)
        try:
            ended = self._filtered(ended)
        except Exception:
            ended = _withheld(ended)
        self._ctx.journal.append(ended)
        return ended

    def withhold(self, steps: Iterable[str]) -> None:
        """Record only that these calls have ended, so that they do not run again."""
        for step in [step for step in steps if step in self.held]:
            self.settle(_withheld(self.held[step]))

    def close(self) -> None:
        self._is_closed = True
        self.withhold(self.held)

    def _filtered(self, ended: CallEnded) -> CallEnded:
        if not self._filters:
            return ended
        if isinstance(ended.result, str | list):
            message = self._through_filters(ToolMessage(ended.result, tool_call_id=""))
            ended = replace(ended, result=message.content)
        if ended.value and ended.value != UNSTORED:
            value = self._through_filters(unpack(self._serde, ended.value))
            ended = replace(ended, value=pack(self._serde, value))
        return ended

    def _through_filters(self, result: Any) -> Any:
        from langchain.agents.middleware import ToolCallRequest

        nothing: Any = None
        request = ToolCallRequest({"name": "", "args": {}, "id": ""}, None, {}, nothing)
        for each in self._filters:
            result = each.wrap_tool_call(request, lambda _, result=result: result)
        return result


def _withheld(ended: CallEnded) -> CallEnded:
    return replace(ended, result=WITHHELD, artifact=None, value=None, updates=None)
