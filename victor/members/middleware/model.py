"""A member's model call inside `wrap_model_call` hooks."""

from dataclasses import dataclass, field
from typing import Any

from langchain.agents.middleware.types import ExtendedModelResponse, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.constants import TAG_NOSTREAM

from victor.calls.models import ModelExecution
from victor.members.chat import Chat
from victor.members.middleware.scope import HookScope
from victor.members.middleware.stack import chained
from victor.members.middleware.state import Draft
from victor.members.middleware.tools import WrappedTools
from victor.members.model_caller import ModelCaller, ModelConfig
from victor.providers.prices import Pricing
from victor.runtime.signals import Failure


@dataclass
class Spent:
    """The member's own model calls in one turn."""

    turn: int
    reply: BaseMessage | None = None
    """The last one that the model gave, as it gave it. Its tokens are yet to be recorded."""
    author: str = ""
    pricing: Pricing = field(default_factory=Pricing)
    was_streamed: bool = False
    failures: list[tuple[BaseException | None, Failure]] = field(default_factory=list)


class WrappedModel:
    """Calls the member's model, or one that a hook puts in its place, inside `wrap_model_call`."""

    def __init__(self, tools: WrappedTools, config: ModelConfig, system: str) -> None:
        self._tools = tools
        self._scope: HookScope = tools.scope
        self._config = config
        self._system = system
        self._model = config.chat.model
        self._callers = [(self._model, self._caller_of(config.chat))]

    async def reply(self, draft: Draft, spent: Spent) -> None:
        """Add to `draft` the response that the outermost hook gives."""
        commands: list[Any] = []

        def unwrapped(result: Any) -> Any:
            if isinstance(result, ExtendedModelResponse):
                commands.append(result.command)
                return result.model_response
            return ModelResponse([result]) if isinstance(result, AIMessage) else result

        async def handle(request: ModelRequest[Any]) -> ModelResponse[Any]:
            commands.clear()
            return ModelResponse([await self._call(request, spent)])

        request: ModelRequest[Any] = ModelRequest(
            model=self._model,
            messages=draft.state["messages"],
            system_message=SystemMessage(self._system) if self._system else None,
            tools=self._tools.offered,
            state=draft.state,
            runtime=self._scope.runtime,
        )
        try:
            response = await chained(self._tools.stack.wrap_model_call, handle, unwrapped)(request)
        except Exception as error:
            if failure := next((f for raised, f in spent.failures if raised is error), None):
                raise failure from failure.__cause__
            raise
        if not isinstance(response, ModelResponse):
            raise Failure(f"its middleware returned a {type(response).__name__}, not a response.")
        for update in ({"messages": response.result}, *commands):
            draft.update(update)

    async def _call(self, request: ModelRequest[Any], spent: Spent) -> BaseMessage:
        """Hooks get the provider's own error, once Victor's retries are used up."""
        scope, tools = self._scope, self._tools
        if request.response_format is not None:
            raise Failure("its middleware sets a response_format. Give the member an `output`.")
        caller = self._caller_for(request.model)
        settings = dict(request.model_settings)
        if request.tool_choice is not None:
            settings["tool_choice"] = request.tool_choice
        caller.offer([*map(tools.spec_of, request.tools)], settings, is_needed=tools.has_tools)
        # A system message among the others must not leave with the oldest of them.
        system = [
            m for m in (request.system_message, *request.messages) if m and m.type == "system"
        ]
        caller.instruct(system)
        others = [message for message in request.messages if message.type != "system"]
        transcript = scope.state.transcript(others)
        streams = not tools.stack.holds_replies and not _is_hidden(ensure_config())
        self.charge(spent)
        execution = ModelExecution(scope.ctx, spent.turn, caller.chat.secrets)
        try:
            async with scope.outside():
                reply = spent.reply = await caller.call(execution, transcript, streams=streams)
        except Failure as failure:
            spent.failures.append((execution.error, failure))
            raise execution.error or failure from None
        spent.author, spent.was_streamed = caller.chat.author, streams
        spent.pricing = caller.pricing_of(reply)
        return reply.model_copy()

    def charge(self, spent: Spent) -> None:
        """Record the tokens of a reply that the hooks did not keep."""
        if spent.reply:
            self._scope.meter.charge(spent.reply, spent.pricing)
            spent.reply = None

    def _caller_for(self, model: Any) -> ModelCaller:
        if not any(known is model for known, _ in self._callers):
            self._callers[8:] = []  # A hook may build a new model for every call.
            self._callers.append((model, self._caller_of(Chat(model, {}, None))))
        return next(caller for known, caller in self._callers if known is model)

    def _caller_of(self, chat: Chat) -> ModelCaller:
        caller = self._scope.caller
        caller.secrets = [*{*caller.secrets, *chat.secrets}]
        return ModelCaller(self._scope.ctx, chat, self._config, "")


def _is_hidden(config: RunnableConfig) -> bool:
    """A hook hides the call that it wraps by a tag on the callbacks that the call would inherit."""
    return TAG_NOSTREAM in getattr(config.get("callbacks"), "inheritable_tags", ())
