"""Listeners to a model's stream."""

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, TypeVar
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.outputs import LLMResult
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.constants import TAG_NOSTREAM

from victor.journal.content import text_of, thinking_of
from victor.members.replies import UNCLOSED
from victor.runtime.assignment_context import AssignmentContext

T = TypeVar("T")


def heard_by(config: RunnableConfig, *handlers: BaseCallbackHandler | None) -> RunnableConfig:
    """Only the callbacks are merged, since merging brings in the enclosing node's config."""
    merged = merge_configs(config, {"callbacks": [*filter(None, handlers)]})
    return {**config, "callbacks": merged["callbacks"]}


def unstreamed(config: RunnableConfig) -> RunnableConfig:
    """With the tag that keeps a model's words from Victor's events and LangGraph's streams."""
    return {**config, "tags": [*config.get("tags", ()), TAG_NOSTREAM]}


def is_unstreamed(details: Mapping[str, Any]) -> bool:
    """Whether the call that a callback got these keyword arguments for has that tag."""
    return TAG_NOSTREAM in (details.get("tags") or ())


class CallCheck(BaseCallbackHandler):
    """Marks a reply's calls whose JSON stops short, which LangChain closes without a trace."""

    run_inline = True

    def __init__(self) -> None:
        self._chunks: defaultdict[UUID, list[AIMessageChunk]] = defaultdict(list)

    def on_chat_model_start(self, *args: Any, **kwargs: Any) -> None:
        """Without this, LangChain would call `on_llm_start`, with the transcript as text."""

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **_: Any) -> None:
        if getattr(getattr(chunk, "message", None), "tool_call_chunks", None):
            self._chunks[run_id].append(chunk.message)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        if chunks := self._chunks.pop(run_id, None):
            calls = add_ai_message_chunks(*chunks).tool_call_chunks
            if ids := [call["id"] for call in calls if not _is_json(call["args"] or "{}")]:
                generation: Any = response.generations[0][0]
                generation.message.response_metadata[UNCLOSED] = ids


class TokenRelay(CallCheck):
    """Also passes tokens on to watchers. Its two `tap_output` methods make a model stream."""

    def __init__(self, ctx: AssignmentContext) -> None:
        super().__init__()
        self._ctx = ctx
        self._has_streamed = False

    def on_chat_model_start(self, *args: Any, **kwargs: Any) -> None:
        self._has_streamed = False

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **more: Any) -> None:
        super().on_llm_new_token(token, run_id=run_id, chunk=chunk)
        if chunk is not None and not is_unstreamed(more):
            self._has_streamed = True
            self.say(chunk.message)

    def finish(self, message: BaseMessage) -> None:
        """Tell the whole of a reply that did not come in parts."""
        if not self._has_streamed:
            self.say(message)

    def tap_output_aiter(self, run_id: UUID, output: T) -> T:
        return output

    tap_output_iter = tap_output_aiter

    def say(self, message: BaseMessage) -> None:
        ctx, content = self._ctx, message.content
        if thinking := thinking_of(content) or message.additional_kwargs.get("reasoning_content"):
            ctx.run.emit(ctx.key, "thinking", thinking)
        if text := text_of(content):
            ctx.run.emit(ctx.key, "token", text)


def _is_json(text: str) -> bool:
    try:
        json.loads(text, strict=False)
    except ValueError:
        return False
    return True
