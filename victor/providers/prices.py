"""What a reply used and what it cost, at a given price or at the one that genai-prices lists."""

import asyncio
import functools
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from langchain_core.messages import AIMessage

from victor.providers.registry import provider_named


class GivenPrice(Protocol):
    def of(self, input: int, output: int, cache_read: int, cache_write: int) -> float: ...


class Tokens(NamedTuple):
    """`input` includes the cached tokens, and `cache_write` those that are kept for an hour."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0


def tokens_of(message: AIMessage) -> Tokens:
    """LangChain files cached tokens under their service tier, or under how long they last."""
    if not (usage := message.usage_metadata):
        return Tokens()
    details: dict[str, Any] = dict(usage.get("input_token_details") or {})

    def total(suffix: str) -> int:
        return sum(count or 0 for name, count in details.items() if name.endswith(suffix))

    hour = total("ephemeral_1h_input_tokens")
    written = total("cache_creation") or total("ephemeral_5m_input_tokens") + hour
    return Tokens(usage["input_tokens"], usage["output_tokens"], total("cache_read"), written, hour)


@dataclass(frozen=True)
class Pricing:
    """How to price the replies of one model. A price that is `given` comes before all else.

    `otherwise` is for a model that neither its provider nor the list prices.
    """

    given: GivenPrice | None = None
    price_list: str = ""
    model: str = ""
    address: str = ""
    otherwise: GivenPrice | None = None

    async def load(self) -> None:
        """Call this before the rest, since reading the list would hold up the event loop."""
        if self.price_list and not self.given and not _prices.cache_info().currsize:
            # The threads of the loop's own pool may all be in model calls that wait for this.
            pool = ThreadPoolExecutor(1)
            loading = asyncio.wrap_future(pool.submit(_prices))
            pool.shutdown(wait=False)
            await loading

    @property
    def is_known(self) -> bool:
        if self.given or self.otherwise:
            return True
        return self._listed(Tokens(), self.price_list, self.model, {}) is not None

    def cost(self, message: AIMessage, tokens: Tokens) -> float | None:
        """None if the price is unknown, or if the reply does not say what it used."""
        metadata = message.response_metadata
        if not tokens.input and not tokens.output:
            return None
        if self.given:
            return self.given.of(*tokens[:4])
        if metadata.get("model_provider") == "openrouter" and metadata.get("cost") is not None:
            return float(metadata["cost"])
        tier = metadata.get("service_tier") or metadata.get("serviceTier", {}).get("type")
        speed = metadata.get("speed") or metadata.get("usage", {}).get("speed")
        context = {name: v for name, v in (("service_tier", tier), ("speed", speed)) if v}
        # A model of the user's own may pass on the reply of a known client.
        price_list = (
            self.price_list or provider_named(metadata.get("model_provider", "")).price_list
        )
        for model in metadata.get("model_name", ""), self.model:
            if (cost := self._listed(tokens, price_list, model, context)) is not None:
                return cost
        return self.otherwise.of(*tokens[:4]) if self.otherwise else None

    def _listed(
        self, tokens: Tokens, price_list: str, model: str, context: dict[str, str]
    ) -> float | None:
        if not (price_list and model and (source := _source(self.address, price_list, model))):
            return None
        prices = _prices()
        usage = prices.Usage(
            input_tokens=max(tokens.input, tokens.cache_read + tokens.cache_write),
            output_tokens=tokens.output,
            cache_read_tokens=tokens.cache_read,
            cache_write_tokens=tokens.cache_write,
            cache_write_1h_tokens=tokens.cache_write_1h,
        )
        with suppress(LookupError):
            found = prices.calc_price(usage, model, price_context=context, **source)
            return float(found.total_price)
        return None


@functools.lru_cache(256)
def _source(address: str, price_list: str, model: str) -> dict[str, str] | None:
    """An address that the list knows, such as Groq's, outranks the class of the client.

    The answer is kept, since a search that finds nothing goes through the whole list.
    """
    prices = _prices()
    for source in {"provider_api_url": address}, {"provider_id": price_list}:
        with suppress(LookupError):
            prices.calc_price(prices.Usage(input_tokens=0), model, **source)
            return source
    return None


@functools.cache
def _prices() -> Any:
    """The genai-prices module with its data, which it ships and never fetches."""
    import genai_prices
    import genai_prices.data_snapshot

    genai_prices.data_snapshot.get_snapshot()
    return genai_prices
