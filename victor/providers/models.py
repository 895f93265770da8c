"""What Victor knows of the model behind a call, from the model itself or from a callback."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage

from victor.providers.addresses import addresses_in
from victor.providers.base import Provider
from victor.providers.prices import GivenPrice, Pricing
from victor.providers.registry import provider_named, provider_of


def adapted_model(model: BaseChatModel, context_tokens: int | None = None) -> BaseChatModel:
    """A user's model, or a copy with the settings that Victor needs. Both share connections."""
    updates = provider_of(model._llm_type).updates(model, context_tokens=context_tokens)
    return model.model_copy(update=updates) if updates else model


@dataclass(frozen=True)
class ModelFacts:
    provider: Provider
    always_finishes: bool
    """Whether a reply that gives no reason for its end is broken. The clients check this
    themselves only at the provider's own address.
    """
    listed: Pricing
    author: str
    """The model's type and name, as its replies are recorded."""

    @classmethod
    def of(cls, model_type: str, name: str, fields: Mapping[str, Any]) -> "ModelFacts":
        """From a chat model's `_llm_type`, the name of its model, and its fields."""
        provider = provider_of(model_type)
        finishes = provider.always_finishes and fields.get("require_finish_signal") is not False
        address = next(iter(addresses_in(fields)), "") if provider.price_list else ""
        listed = Pricing(None, provider.price_list, name, address)
        return cls(provider, finishes, listed, f"{model_type}:{name}")

    @classmethod
    def of_model(cls, model: Any) -> "ModelFacts":
        name = getattr(model, "model_name", None) or getattr(model, "model", "")
        kind = getattr(model, "_llm_type", type(model).__name__)
        return cls.of(kind, name if isinstance(name, str) else "", vars(model))

    @classmethod
    def of_call(cls, serialized: Mapping[str, Any] | None, **event: Any) -> "ModelFacts":
        """From the arguments of the callback for the start of a model's call."""
        model_type = (event.get("invocation_params") or {}).get("_type", "")
        name = (event.get("metadata") or {}).get("ls_model_name", "")
        return cls.of(model_type, name, (serialized or {}).get("kwargs", {}))

    def likeness(self, reply: BaseMessage) -> tuple[bool, int]:
        """Highest for the one among several models that gave `reply`.

        Providers that share an extra share a client, whose name their replies bear.
        """
        metadata, name = reply.response_metadata, self.listed.model
        client = provider_named(metadata.get("model_provider", "")).extra
        is_named = str(metadata.get("model_name")).startswith(name)
        return client == self.provider.extra, len(name) * is_named

    def pricing(self, given: GivenPrice | None, meant_for: "ModelFacts | None" = None) -> Pricing:
        """A price that is `meant_for` another model applies only where this one's is unknown."""
        if meant_for and (meant_for.provider, meant_for.listed.model) != (
            self.provider,
            self.listed.model,
        ):
            return replace(self.listed, otherwise=given)
        return replace(self.listed, given=given)
