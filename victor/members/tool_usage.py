"""Records what the models that a model member's tools call have used."""

import itertools
from collections import deque

from langchain_core.outputs import ChatGeneration

from victor.calls.caller import Caller
from victor.journal.records import Replied
from victor.members.replies import charged
from victor.providers.models import ModelFacts
from victor.providers.prices import GivenPrice


class ToolUsage:
    """Such a call is charged afterwards, and not admitted, since a stop would cut its tool short.

    `price` is that of the model `priced`.
    """

    def __init__(self, caller: Caller, price: GivenPrice | None, priced: ModelFacts) -> None:
        self._ctx = ctx = caller.ctx
        self._price = price
        self._priced = priced
        steps = (f"in tool/{number}" for number in itertools.count(1))
        self._free = (step for step in steps if not ctx.get(Replied, step))
        self._uncharged = caller.uncharged = deque()

    async def record(self) -> None:
        """Charge the replies that have come since the last time."""
        still_streaming = []
        while self._uncharged:
            model, result = self._uncharged.popleft()
            if not result.generations:
                still_streaming.append((model, result))
            pricing = ModelFacts.of_model(model).pricing(self._price, self._priced)
            messages = [
                g[0].message for g in result.generations if isinstance(g[0], ChatGeneration)
            ]
            await pricing.load()
            for message in messages:
                reply = Replied(key=self._ctx.key, step=next(self._free), content="")
                self._ctx.journal.append(charged(reply, message, pricing))
        self._uncharged += still_streaming
