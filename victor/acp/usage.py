"""Spreads what an agent spends over its turns, so that limits hold within a prompt."""

from collections.abc import Mapping
from typing import Any

from victor.runtime.limits import Price


class Meter:
    """The usage of one prompt. Its methods give the fields of a `Replied`.

    Agents report their tokens only when a prompt ends, but the size of their context after each
    model call. That size is charged meanwhile, at the lowest price, and the end adds the rest.
    """

    def __init__(self, price: Price | None, session_cost: float) -> None:
        self._price = price
        self.session_cost = self._cost_before = session_cost
        """The agent's own running total."""
        self._has_cost = False
        self._context = self._last_charged = self._tokens = 0
        self._cost = 0.0

    def take(self, update: Mapping[str, Any]) -> None:
        self._context = update.get("used") or 0
        if (cost := update.get("cost") or {}).get("currency") == "USD":
            self.session_cost, self._has_cost = cost["amount"], True

    def so_far(self, has_called_model: bool) -> dict[str, Any]:
        """A size that has not changed may be of the same model call."""
        tokens = 0
        if has_called_model and self._context != self._last_charged:
            tokens = self._last_charged = self._context
        self._tokens += tokens
        price = self._price
        cost = price.of(self._tokens, 0, self._tokens) if price else self._reported_cost
        return {"tokens": (tokens, 0), "cost": self._charge(cost), "is_free": True}

    def rest(self, usage: Mapping[str, Any]) -> dict[str, Any]:
        output, total = usage.get("outputTokens") or 0, usage.get("totalTokens") or 0
        # Agents differ on whether `inputTokens` includes cached ones, and agree on the total.
        input = max(total - output, usage.get("inputTokens") or 0)
        cached = usage.get("cachedReadTokens") or 0, usage.get("cachedWriteTokens") or 0
        price = self._price if usage else None
        cost = self._charge(price.of(input, output, *cached) if price else self._reported_cost)
        is_free = not cost and bool(price or self._has_cost)
        tokens = max(input - self._tokens, 0), output
        return {"tokens": tokens, "cached": cached, "cost": cost, "is_free": is_free}

    @property
    def _reported_cost(self) -> float:
        return self.session_cost - self._cost_before

    def _charge(self, total: float) -> float:
        more = max(total - self._cost, 0.0)
        self._cost += more
        return more
