"""A model's stream as one call, which can be retried and recorded as `generate` is."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing, closing
from itertools import islice
from typing import Any

from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.outputs import ChatGeneration, LLMResult


class ModelStream:
    """The call ends at the first chunk, since code cannot be told to forget a chunk.

    Its result has no generations until the whole stream has been read. `make` either begins the
    stream, as often as it takes, or gives a recorded result, which then comes as one chunk.
    """

    def __init__(self, open: Callable[[Any], Any]) -> None:
        self._open = open
        self._chunks: list[Any] = []
        self._rest: Any = None
        self._result = LLMResult(generations=[])

    def begin(self, batch: Any) -> LLMResult:
        self._rest = self._open(batch[0])
        self._chunks = [*islice(self._rest, 1)]
        return self._result

    async def abegin(self, batch: Any) -> LLMResult:
        self._rest = self._open(batch[0])
        first = await anext(self._rest, None)
        self._chunks = [] if first is None else [first]
        return self._result

    def chunks(self, make: Callable[[], LLMResult]) -> Iterator[Any]:
        if (result := make()) is not self._result:
            yield _message_of(result)
            return
        with closing(self._rest):
            yield from self._chunks
            for chunk in self._rest:
                self._chunks.append(chunk)
                yield chunk
        self._end()

    async def achunks(self, make: Callable[[], Awaitable[LLMResult]]) -> AsyncIterator[Any]:
        if (result := await make()) is not self._result:
            yield _message_of(result)
            return
        async with aclosing(self._rest):
            for chunk in self._chunks:
                yield chunk
            async for chunk in self._rest:
                self._chunks.append(chunk)
                yield chunk
        self._end()

    def _end(self) -> None:
        if self._chunks:
            message = add_ai_message_chunks(*self._chunks)
            self._result.generations.append([ChatGeneration(message=message)])


def _message_of(result: LLMResult) -> Any:
    generation: Any = result.generations[0][0]
    return generation.message
