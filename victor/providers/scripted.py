"""A strict scripted chat model, for testing a team without a provider."""

import asyncio
import inspect
import json
import re
import threading
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, UsageMetadata
from langchain_core.messages.tool import tool_call, tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel, Field, PrivateAttr

_CHARACTERS_PER_TOKEN = 4


class ScriptError(AssertionError):
    """The model was called more often, or less often, than its script says."""


@dataclass(frozen=True)
class Call:
    """A tool call that the model makes. Build one with `call`.

    Attributes:
        name: The tool's name.
        args: Its arguments.
    """

    name: str
    args: dict[str, Any]


@dataclass(frozen=True)
class Request:
    """What the model was sent.

    Attributes:
        messages: The messages, the system prompt included.
        tools: The names of the tools on offer.
    """

    messages: list[BaseMessage]
    tools: list[str]


_Reply: TypeAlias = str | Call | list[Call] | dict[str, Any] | BaseModel | BaseException
Step: TypeAlias = _Reply | Callable[[list[BaseMessage]], "Step | Awaitable[Step]"]


def call(tool: str, /, **args: Any) -> Call:
    """Make a step that calls a tool. Put several in a list to make them in one turn.

    Args:
        tool: The tool's name.
        **args: Its arguments, which must be fit for JSON.
    """
    return Call(tool, args)


class _Script:
    """The steps and the requests so far, shared by every copy and binding of a model."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = [_checked(step) for step in steps]
        self.position: Callable[[Request], int] = lambda _: len(self.requests)
        self.requests: list[Request] = []
        self.reached: set[int] = set()
        self._lock = threading.Lock()

    def take(self, request: Request) -> Step:
        with self._lock:
            position = self.position(request)
            self.requests.append(request)
            self.reached.add(position)
        if position >= len(self.steps):
            last = request.messages[-1].text if request.messages else ""
            raise ScriptError(
                f"The model was asked for step {position + 1}, but its script has "
                f"{len(self.steps)}. Add a step if this call is expected. "
                f"The last message was {last[:200]!r}."
            )
        return self.steps[position]


class ScriptedModel(BaseChatModel):
    """A chat model that replies with its steps, one per call. An extra call raises `ScriptError`.

    Args:
        *steps: Each is a string, an `AIMessage`, a `call(...)` or a list of them, a dict or
            Pydantic model (sent as JSON text), an exception (raised), or a sync or async function
            that takes the request's messages and returns a step.
        delay: Seconds to wait before each streamed word.
        **fields: Those of any LangChain chat model, such as `profile`.

    Raises:
        TypeError: A step is none of these.
    """

    delay: float = Field(default=0, ge=0)

    _script: _Script = PrivateAttr()

    def __init__(self, *steps: Step, delay: float = 0, **fields: Any) -> None:
        # A global LLM cache would answer in place of the script.
        super().__init__(**{"cache": False, "delay": delay, **fields})
        self._script = _Script(steps)

    @classmethod
    def by_turn(cls, *steps: Step, **fields: Any) -> Self:
        """Make a model that picks its step by the number of AI messages in the request.

        The choice needs no memory, so it is right after a restart and across conversations.

        Args:
            *steps: The replies, in the order of one conversation.
            **fields: As for the class, such as `delay`.
        """
        model = cls(*steps, **fields)
        model._script.position = lambda request: sum(m.type == "ai" for m in request.messages)
        return model

    @classmethod
    def always(cls, step: Step, **fields: Any) -> Self:
        """Make a model that takes the same step at every call.

        Args:
            step: The reply, or a function that makes it.
            **fields: As for the class, such as `delay`.
        """
        model = cls(step, **fields)
        model._script.position = lambda _: 0
        return model

    @property
    def calls(self) -> list[Request]:
        """Every request so far, in order, including those that raised."""
        return list(self._script.requests)

    def assert_done(self) -> None:
        """Raise `ScriptError` if a step is unused, or if a call went past the last step."""
        steps, reached = self._script.steps, self._script.reached
        unused = [f"step {n + 1}: {step!r}" for n, step in enumerate(steps) if n not in reached]
        if unused:
            raise ScriptError("The script has unused steps:\n" + "\n".join(unused))
        # The code under test may have caught the error that the extra call raised.
        if len(reached) > len(steps):
            raise ScriptError(f"The model was called past the end of its {len(steps)}-step script.")

    def bind_tools(
        self, tools: Sequence[Any], *, tool_choice: str | None = None, **kwargs: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        """Offer tools. Their names show in `calls`; the script alone decides what is called."""
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools], **kwargs)

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def _take(self, messages: list[BaseMessage], options: dict[str, Any]) -> Step:
        # A provider's built-in tool has a type and no function.
        tools = [
            tool["function"]["name"] if "function" in tool else tool["type"]
            for tool in options.get("tools", ())
        ]
        return self._script.take(Request(list(messages), tools))

    def _reply(self, messages: list[BaseMessage], options: dict[str, Any]) -> AIMessage:
        step = self._take(messages, options)
        while callable(step) and not isinstance(step, str):
            result = step(messages)
            step = _checked(asyncio.run(result) if inspect.iscoroutine(result) else result)
        return _message(step, messages, options.get("tools", ()))

    async def _areply(self, messages: list[BaseMessage], options: dict[str, Any]) -> AIMessage:
        step = self._take(messages, options)
        while callable(step) and not isinstance(step, str):
            # A sync step may block on a barrier, so it stays off the event loop.
            inline = inspect.iscoroutinefunction(step)
            result = step(messages) if inline else await asyncio.to_thread(step, messages)
            step = _checked(await result if inspect.isawaitable(result) else result)
        return _message(step, messages, options.get("tools", ()))

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=self._reply(messages, kwargs))])

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        reply = await self._areply(messages, kwargs)
        return ChatResult(generations=[ChatGeneration(message=reply)])

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        for chunk in _chunks(self._reply(messages, kwargs)):
            if self.delay and chunk.content:
                time.sleep(self.delay)
            yield ChatGenerationChunk(message=chunk)

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        for chunk in _chunks(await self._areply(messages, kwargs)):
            if self.delay and chunk.content:
                await asyncio.sleep(self.delay)
            yield ChatGenerationChunk(message=chunk)


def _checked(step: Any) -> Step:
    if isinstance(step, str):
        # A message's `text` is a string that can also be called.
        return str(step)
    if isinstance(step, list) and step and all(isinstance(item, Call) for item in step):
        return step
    if isinstance(step, BaseMessage) and not isinstance(step, AIMessage):
        raise TypeError(f"A model replies with an AIMessage, not a {type(step).__name__}.")
    if isinstance(step, type):
        raise TypeError(f"A step cannot be a class. Pass an instance: {step.__name__}(...).")
    if isinstance(step, Call | dict | BaseModel | BaseException) or callable(step):
        checked: Step = step
        return checked
    raise TypeError(
        f"{step!r} is not a step. Use a string, an AIMessage, call(...), a list of calls, a dict, "
        "a Pydantic model, an exception, or a function that returns one of these."
    )


def _message(step: _Reply, request: list[BaseMessage], tools: Sequence[Any]) -> AIMessage:
    match step:
        case BaseException():
            raise step
        case AIMessage():
            # LangChain writes an id into the reply, and a step may be used more than once.
            message = step.model_copy(deep=True)
        case BaseModel():
            message = AIMessage(step.model_dump_json(by_alias=True))
        case dict():
            message = AIMessage(json.dumps(step, ensure_ascii=False))
        case str():
            message = AIMessage(step)
        case Call():
            message = _calling([step])
        case list():
            message = _calling(step)
    message.usage_metadata = message.usage_metadata or _usage(request, tools, message)
    return message


def _calling(calls: list[Call]) -> AIMessage:
    # Random ids stay unique across restarts, which a counter would not. The trip through JSON
    # gives each reply its own arguments, in the types that a provider could send.
    made = [
        tool_call(name=c.name, args=json.loads(json.dumps(c.args)), id=f"call_{uuid.uuid4().hex}")
        for c in calls
    ]
    return AIMessage("", tool_calls=made)


def _usage(request: list[BaseMessage], tools: Sequence[Any], reply: AIMessage) -> UsageMetadata:
    sent = sum(_tokens(message.content) for message in request) + sum(map(_tokens, tools))
    received = _tokens(reply.content) + sum(_tokens(made["args"]) for made in reply.tool_calls)
    return UsageMetadata(input_tokens=sent, output_tokens=received, total_tokens=sent + received)


def _tokens(content: object) -> int:
    return 1 + len(str(content)) // _CHARACTERS_PER_TOKEN


def _chunks(message: AIMessage) -> Iterator[AIMessageChunk]:
    for piece in _pieces(message.content):
        yield AIMessageChunk(content=piece, id=message.id)
    calls = [(made, json.dumps(made["args"])) for made in message.tool_calls]
    broken = [(made, made["args"]) for made in message.invalid_tool_calls]
    for index, (made, args) in enumerate([*calls, *broken]):
        opening = tool_call_chunk(name=made["name"], id=made["id"], args="", index=index)
        for part in (opening, tool_call_chunk(args=args, index=index)):
            yield AIMessageChunk(content="", tool_call_chunks=[part], id=message.id)
    yield AIMessageChunk(
        content="",
        id=message.id,
        additional_kwargs=message.additional_kwargs,
        response_metadata=message.response_metadata,
        usage_metadata=message.usage_metadata,
        chunk_position="last",
    )


def _pieces(content: str | list[Any]) -> Iterator[str | list[Any]]:
    """Text word by word. Any other block goes whole, so that a signature stays valid."""
    if isinstance(content, str):
        yield from _words(content)
        return
    for index, block in enumerate(content):
        if isinstance(block, dict) and block.keys() == {"type", "text"}:
            yield from ([{**block, "text": word, "index": index}] for word in _words(block["text"]))
        else:
            yield [block]


def _words(text: str) -> list[str]:
    return re.findall(r"\S+\s*|\s+", text)
