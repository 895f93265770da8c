"""A server's questions in the middle of a call, as requests to a person.

The call stays open while the run goes on. A paused run keeps no connection, so its call is made
again with the answer. The request says so, which makes the answer the leave to repeat it.
"""

import asyncio
import json
from contextlib import suppress
from typing import Any

from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt
from mcp.types import ElicitRequestFormParams, ElicitRequestParams, ElicitResult
from pydantic import TypeAdapter, ValidationError

from victor.calls.current import ask_in_place, current_call
from victor.journal.decisions import schema_problem

_AGAIN = "If the call has been closed by the time you answer, it runs again from its start."
_YES_OR_NO = TypeAdapter(bool)


class Questions:
    """The questions of one attempt at a call."""

    def __init__(self) -> None:
        self.unanswered: asyncio.Queue[tuple[Any, asyncio.Future[Any]]] = asyncio.Queue()
        """What a person is to be asked, each with the place for the answer."""
        self._waiting: list[asyncio.Future[Any]] = []
        self._answers: list[tuple[Any, Any]] = []
        with suppress(RuntimeError):  # Outside a team, nothing has been answered.
            self._answers = [(q.args.get("value"), said) for q, said in current_call().responses]

    async def answer(self, params: ElicitRequestParams) -> ElicitResult:
        """An answer counts only for the very question that the person saw."""
        problem = ""
        while True:
            said = await self._said(params, problem)
            try:
                return _result(_schema(params), said)
            except ValueError as error:
                problem = f"The last answer did not fit. {error}"

    def give_up(self) -> None:
        """Only once the call is cancelled: any reply would let the server go on unanswered."""
        for said in self._waiting:
            if not said.done():
                said.set_exception(RuntimeError("The call was cancelled at this question."))

    async def _said(self, params: ElicitRequestParams, problem: str) -> Any:
        for asked, said in self._answers:
            if (asked["question"], asked["schema"]) == (params.message, _schema(params)):
                self._answers.remove((asked, said))
                return said
        self._waiting.append(future := asyncio.get_running_loop().create_future())
        self.unanswered.put_nowait((question_for(params, problem), future))
        return await future


async def ask(question: dict[str, Any]) -> Any:
    """A person's answer. Outside a team there is nobody to wait for, so the caller interrupts."""
    if in_place := ask_in_place.get(None):
        return await in_place(question)
    raise GraphInterrupt([Interrupt(question)])


def question_for(params: ElicitRequestParams, problem: str = "") -> dict[str, Any]:
    schema = _schema(params)
    value: dict[str, Any] = {"question": params.message, "schema": schema}
    if isinstance(params, ElicitRequestFormParams):
        how = _instructions(schema.get("properties", {}))
    else:
        value["url"] = params.url
        how = f"The server asks you to open {params.url}. Answer yes when you are done there."
    value["message"] = "\n".join(filter(None, [params.message, problem, how, _AGAIN]))
    return value


def _schema(params: ElicitRequestParams) -> dict[str, Any]:
    return params.requested_schema if isinstance(params, ElicitRequestFormParams) else {}


def _instructions(fields: dict[str, Any]) -> str:
    if not fields:
        return "Answer yes or no."
    listed = ", ".join(
        f"{name} ({' or '.join(map(str, field.get('enum') or [field.get('type', 'any')]))})"
        for name, field in fields.items()
    )
    return f"Answer with {listed}." if len(fields) == 1 else f"Answer with JSON that has {listed}."


def _result(schema: dict[str, Any], said: Any) -> ElicitResult:
    """Raises `ValueError` for an answer that does not fit."""
    fields = schema.get("properties", {})
    if not fields:
        if not _yes_or_no(said):
            return ElicitResult(action="decline")
        return ElicitResult(action="accept", content={} if schema else None)
    if len(fields) == 1 and not isinstance(said, dict):
        [(name, field)] = fields.items()
        said = {name: _typed(said, field.get("type"))}
    content = _typed(said, "object")
    if not isinstance(content, dict):
        raise ValueError("It is not a JSON object.")
    if problem := schema_problem(schema, content):
        raise ValueError(problem)
    return ElicitResult(action="accept", content=content)


def _typed(said: Any, kind: object) -> Any:
    """A terminal gives every answer as text."""
    if kind == "boolean":
        return _yes_or_no(said)
    if isinstance(said, str) and kind != "string":
        with suppress(ValueError):
            return json.loads(said)
    return said


def _yes_or_no(said: Any) -> bool:
    try:
        return _YES_OR_NO.validate_python(said)
    except ValidationError:
        raise ValueError("It is neither yes nor no.") from None
