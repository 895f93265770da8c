"""A tool call that code makes. The code gets what the tool returned or raised, on replay too."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.prebuilt import ToolRuntime

from victor.calls import results
from victor.calls.caller import Caller
from victor.calls.effect import Effect
from victor.calls.results import UNSTORED, ToolOutput
from victor.calls.traits import Args, Ruling
from victor.compat.interception import ToolRequest
from victor.errors import Rejected
from victor.journal.plain import as_text, plain
from victor.journal.records import CallEnded, Noted, ToolCall
from victor.runtime.assignment_context import AssignmentContext
from victor.text import digest, shorten, without

_SHOWN = 2000
_NOT_RUN = object()


def note_problems(ctx: AssignmentContext, calls: Iterable[ToolCall]) -> None:
    """Keep code from running calls that the model did not finish, after a restart too."""
    for call in calls:
        step = _problem_step(call.id, call.args)
        if call.problem or ctx.get(Noted, step):
            ctx.journal.append(Noted(key=ctx.key, step=step, value=call.problem))


def _problem_step(id: str | None, args: Args) -> str:
    return f"problem/{digest(id, args)}"


def note_review(ctx: AssignmentContext, id: str, args: Args, *, is_overruled: bool) -> None:
    """Record whether a person has told a graph's own review not to make this call."""
    step = _review_step(id, args)
    if is_overruled or ctx.get(Noted, step):
        ctx.journal.append(Noted(key=ctx.key, step=step, value=is_overruled))


def _review_step(id: str | None, args: Args) -> str:
    return f"overruled/{digest(id, args)}"


class InnerCall:
    """A call with an id is a model's, and gives a message. Any other gives the tool's own value."""

    def __init__(self, caller: Caller, request: ToolRequest) -> None:
        self.tool = tool = caller.tool(request.tool)
        self.request = request
        self.error: Exception | None = None
        self._ctx = caller.ctx
        self._serde = caller.serde
        self._secrets = caller.secrets
        self._value: Any = _NOT_RUN
        self._injected: Args = {}
        input = request.input
        if isinstance(input, dict):
            self._injected = {k: v for k, v in input.items() if k in tool.injections.all}
            input = {k: v for k, v in input.items() if k not in self._injected}
        is_models = request.id is not None and isinstance(input, dict)
        self.written: Args = input if is_models else tool.signature.named(input)
        """The arguments as the model or the code wrote them."""
        self._given = tool.signature.decoded(self.written)
        shown = {name: results.shown(value) for name, value in self._given.items()}
        self.args: Args = results.redacted(shown, self._secrets)
        """The arguments as they are recorded, and shown to a person."""

    @property
    def problem(self) -> str:
        id = self.request.id
        noted = self._ctx.get(Noted, _problem_step(id, self.written)) if id else None
        return noted.value if noted else ""

    @property
    def is_overruled(self) -> bool:
        id = self.request.id
        noted = self._ctx.get(Noted, _review_step(id, self.written)) if id else None
        return bool(noted and noted.value)

    @property
    def config(self) -> RunnableConfig:
        """Settings of the code's own must not hide the member's, such as its workspace."""
        own = self.request.config
        return {**own, "configurable": self._ctx.config["configurable"] | own["configurable"]}

    def effect(self, *, in_doubt: bool, enclosing: Sequence[str]) -> Effect:
        async def judge(args: Args) -> Ruling:
            return await self.tool.judge(self._ctx.run, self._actual(args))

        return self.tool.effect(
            self.args, judge, in_doubt=in_doubt, secrets=self._secrets, enclosing=enclosing
        )

    def bound(
        self, args: Args, config: RunnableConfig, loop: asyncio.AbstractEventLoop
    ) -> Callable[[bool], Any]:
        """The call with the approved arguments. It is told whether to block."""
        request = self.request
        input = self._actual(args) | {
            name: replace(value, config=config) if isinstance(value, ToolRuntime) else value
            for name, value in self._injected.items()
        }
        if (
            not isinstance(request.input, dict)
            and args == self.args
            and self._given == self.written
        ):
            input = request.input
        cleared = self.tool.cleared(loop, for_message=request.id is not None)
        return partial(request.proceed, cleared, input, config)

    def output(self, value: Any) -> ToolOutput:
        self._value = value = results.redacted(value, self._secrets)
        if self.request.id is None:
            if type(value) is str:
                return ToolOutput(plain(value), is_whole=True)
            text = shorten(as_text(results.shown(value)), _SHOWN)
            return ToolOutput(text, value=self._packed_exactly(value))
        output = results.output_of(value, self.request.id)
        if isinstance(value, ToolMessage):
            if value.artifact is None and not (value.additional_kwargs or value.response_metadata):
                return output
            value = value.model_copy(update={"content": ""})
        return replace(output, value=results.pack(self._serde, value, self._secrets))

    def raises(self, ended: CallEnded) -> bool:
        if self.request.id is None and ended.value is None:
            return ended.status != "ok"
        return bool(ended.raised or self._ctx.get(Noted, f"raised/{ended.step}"))

    def returned(self, ended: CallEnded) -> Any:
        if self.raises(ended):
            if ended.status == "rejected":
                raise Rejected(ended.result)
            if self.error and without(str(self.error), self._secrets) == str(self.error):
                raise self.error
            raise results.error_of(ended)
        value = self._value_of(ended)
        if self.request.id is None:
            return plain(ended.result) if value is _NOT_RUN else value
        if value is _NOT_RUN:
            status = "success" if ended.status == "ok" else "error"
            value = ToolMessage("", name=self.tool.name, tool_call_id="", status=status)
        if not isinstance(value, ToolMessage):
            return value
        fields = {"content": results.content_of(ended), "tool_call_id": self.request.id}
        return value.model_copy(update=fields)

    def _value_of(self, ended: CallEnded) -> Any:
        # Format 1 has the value in a note.
        noted = self._ctx.get(Noted, f"value/{ended.step}")
        packed = noted.value if noted else ended.value
        if packed and self._value is _NOT_RUN and packed != UNSTORED:
            return results.unpack(self._serde, packed)
        return self._value if packed else _NOT_RUN

    def _packed_exactly(self, value: Any) -> tuple[str, str]:
        packed = results.pack(self._serde, value, self._secrets)
        with suppress(Exception):
            again = results.unpack(self._serde, packed)
            if type(again) is type(value) and again == value:
                return packed
        return UNSTORED

    def _actual(self, args: Args) -> Args:
        """The code's own objects, but for the arguments that a person has changed."""
        kept = {name for name in args.keys() & self.args.keys() if args[name] == self.args[name]}
        return {name: self._given[name] if name in kept else args[name] for name in args}
