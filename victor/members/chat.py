"""A member's chat model: built from a string if need be, with what Victor must know about it."""

from collections.abc import Awaitable, Mapping, Sequence
from functools import partial
from typing import Any

from langchain_core.exceptions import IncompleteStreamError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from pydantic import ValidationError

from victor.members.connections import ModelPerLoop, SharedModel
from victor.providers.building import build, keys_held, keys_in
from victor.providers.endings import malformed_reply, reports_ending
from victor.providers.models import ModelFacts, adapted_model
from victor.providers.registry import UNKNOWN, provider_named, provider_of
from victor.providers.schemas import fit_tool

DEFAULT_CONTEXT = 128_000


class Chat:
    """Building one may import a provider's package, so it blocks."""

    def __init__(self, model: Any, options: Mapping[str, Any], context_tokens: int | None) -> None:
        make = partial(build, model, options, context_tokens)
        adapted = make() if isinstance(model, str) else _adapted(model, context_tokens)
        client, bound = _unwrapped(adapted)
        self.facts = ModelFacts.of_model(client)
        self.author = self.facts.author
        self.all_facts = [*map(ModelFacts.of_model, _models_in(adapted))]
        """Those of the model and of its fallbacks."""
        self.context_tokens: int = (
            context_tokens or self.facts.provider.context_tokens(client) or DEFAULT_CONTEXT
        )
        thinking = bound.get("thinking") or getattr(client, "thinking", None)
        self.thinks_first = isinstance(thinking, Mapping) and thinking.get("type") == "enabled"
        """Whether it refuses a tool loop that does not begin with a thinking block of its own."""
        bind = getattr(client, "bind_tools", BaseChatModel.bind_tools)
        self.calls_tools = getattr(bind, "__func__", bind) is not BaseChatModel.bind_tools
        self.secrets = [*keys_held(client), *keys_in(options)]
        self._source: ModelPerLoop | SharedModel
        if isinstance(model, str):
            # A client among the options is the user's, and so is closing it.
            closes = not any(option.endswith("client") for option in options)
            self._source = ModelPerLoop(client, make, closes=closes)
        else:
            # A model that holds a key is one that talks to a provider.
            self._source = SharedModel(adapted, _unwrapped(model)[0] if self.secrets else None)

    @property
    def model(self) -> Any:
        """The model to call on the running event loop. Ask again for each assignment."""
        return self._source.get()

    def facts_of(self, reply: BaseMessage) -> ModelFacts:
        return max(self.all_facts, key=lambda facts: facts.likeness(reply))

    async def received(self, call: Awaitable[object]) -> BaseMessage:
        """The reply to a call of this model. Raises if it broke off or is no message."""
        try:
            message = await call
        except ValidationError as error:
            if not (message := malformed_reply(error)):
                raise
        if not isinstance(message, BaseMessage):
            raise TypeError(
                f"The model returned a {type(message).__name__}, not a message. Give a chat "
                "model, and the member's `output` for a typed answer."
            )
        if self.facts_of(message).always_finishes and not reports_ending(message):
            raise IncompleteStreamError("The reply ended early.")
        return message


def may_be_listed(model: Any) -> bool:
    """Whether a model may have a listed price, without building it or loading the list."""
    if isinstance(model, str):
        provider = provider_named(model.partition(":")[0])
        return provider is UNKNOWN or bool(provider.price_list)
    return bool(provider_of(getattr(_unwrapped(model)[0], "_llm_type", "")).price_list)


def with_tools(model: Any, specs: Sequence[Any], **settings: Any) -> Runnable[Any, Any]:
    """Binds beneath wrappers: `bind_tools` drops what `bind` set, and `with_retry` lacks it."""
    if isinstance(model, RunnableBindingBase):
        kwargs = {k: v for k, v in model.kwargs.items() if k not in ("tools", "tool_choice")}
        return model.model_copy(
            update={"bound": with_tools(model.bound, specs, **settings), "kwargs": kwargs}
        )
    if not hasattr(model, "bind_tools"):
        raise NotImplementedError
    bound: Runnable[Any, Any] = model.bind_tools([fit_tool(spec) for spec in specs], **settings)
    return bound


def _adapted(model: Any, context_tokens: int | None) -> Any:
    """With each chat model beneath its wrappers adapted."""
    if isinstance(model, RunnableBindingBase):
        inner = _adapted(model.bound, context_tokens)
        updates = {} if inner is model.bound else {"bound": inner}
    elif isinstance(model, RunnableWithFallbacks):
        first, *others = [_adapted(each, context_tokens) for each in model.runnables]
        updates = {"runnable": first, "fallbacks": others}
    else:
        return adapted_model(model, context_tokens) if isinstance(model, BaseChatModel) else model
    return model.model_copy(update=updates) if updates else model


def _models_in(model: Any) -> list[Any]:
    client = _unwrapped(model)[0]
    if isinstance(client, RunnableWithFallbacks):
        return [inner for each in client.runnables for inner in _models_in(each)]
    return [client]


def _unwrapped(model: Any) -> tuple[Any, dict[str, Any]]:
    """The model beneath any bindings, and the arguments that they bind."""
    bound: dict[str, Any] = {}
    while isinstance(model, RunnableBindingBase):
        model, bound = model.bound, {**model.kwargs, **bound}
    return model, bound
