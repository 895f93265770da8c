"""All that a run does outside its store, in a log that outlives every kill."""

import asyncio
import random
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from tests.contract.harness import FileWorld
from victor.testing import ScriptedModel
from victor.text import digest

LATENCY = 0.02
"""The longest that a model or a tool takes, in seconds."""


class SlowWorld(FileWorld):
    """Models and tools take time, so that kills land inside them."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder / "world.jsonl")
        self.folder = folder

    def model(self, name: str, reply: Callable[..., Any], **options: Any) -> ScriptedModel:
        """Each reply carries a serial number as its input tokens, to be found in the store."""

        async def step(messages: list[BaseMessage]) -> AIMessage:
            serial = random.getrandbits(48)
            self.record("model", [digest(name, [message.text for message in messages]), serial])
            await asyncio.sleep(random.uniform(0, LATENCY))
            message = await ScriptedModel(reply(messages)).ainvoke(messages, {"callbacks": []})
            usage: Any = {"input_tokens": serial, "output_tokens": 0, "total_tokens": serial}
            return AIMessage(message.content, tool_calls=message.tool_calls, usage_metadata=usage)

        return ScriptedModel.always(step)

    def act(self, what: str) -> str:
        """Change the world."""
        time.sleep(random.uniform(0, LATENCY / 2))
        self.record("effect", what)
        time.sleep(random.uniform(0, LATENCY / 2))
        return f"did {what}"

    def decide(self, request: Mapping[str, Any]) -> Any:
        """The person never lets an effect happen twice, so any second one is unasked."""
        self.record(request["kind"], request["args"].get("what"))
        return super().decide(request)
