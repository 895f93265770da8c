"""Passes a model's tokens on to those who watch the run."""

from typing import Any, TypeVar
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs

from victor.journal.records import text_of, thinking_of
from victor.runtime.seat import Seat

T = TypeVar("T")


class TokenRelay(BaseCallbackHandler):
    """A model streams when one of its handlers has the two `tap_output` methods."""

    run_inline = True

    def __init__(self, seat: Seat) -> None:
        self._seat = seat
        self._has_streamed = False

    def attached(self, config: RunnableConfig) -> RunnableConfig:
        return merge_configs(config, {"callbacks": [self]})

    def on_chat_model_start(self, *args: Any, **kwargs: Any) -> None:
        self._has_streamed = False

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **kwargs: Any) -> None:
        if chunk is not None:
            self._has_streamed = True
            self._emit(chunk.message)

    def finish(self, message: BaseMessage) -> None:
        """Tell the whole of a reply that did not come in parts."""
        if not self._has_streamed:
            self._emit(message)

    def tap_output_aiter(self, run_id: UUID, output: T) -> T:
        return output

    tap_output_iter = tap_output_aiter

    def _emit(self, message: BaseMessage) -> None:
        seat, content = self._seat, message.content
        if thinking := thinking_of(content) or message.additional_kwargs.get("reasoning_content"):
            seat.run.emit(seat.key, "thinking", thinking)
        if text := text_of(content):
            seat.run.emit(seat.key, "token", text)
