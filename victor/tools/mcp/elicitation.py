"""A server's questions in the middle of a call, as requests to a person.

A request may wait for days, and no connection does. So the call is given up at a new question, and
made again with the answer. The request says so, which makes the answer the leave to repeat it.
"""

import asyncio
import json
from contextlib import suppress
from typing import Any

from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt
from mcp.types import ElicitRequestFormParams, ElicitRequestParams, ElicitResult
from pydantic import TypeAdapter, ValidationError

from victor.calls.current import current_call
from victor.journal.decisions import schema_problem

_AGAIN = "With your answer, the call runs again from its start."
_YES_OR_NO = TypeAdapter(bool)


class Questions:
    """The questions of one attempt at a call."""

    def __init__(self) -> None:
        self.unanswered: asyncio.Future[GraphInterrupt] = asyncio.get_running_loop().create_future()
        """The pause that asks the first question to which there is no answer yet."""
        self.given_up = asyncio.Event()
        self._answers: list[tuple[Any, Any]] = []
        with suppress(RuntimeError):  # Outside a team, nothing has been answered.
            self._answers = [(q.args.get("value"), said) for q, said in current_call().responses]

    async def answer(self, params: ElicitRequestParams) -> ElicitResult:
        """An answer counts only for the very question that the person saw."""
        problem = ""
        for asked, said in [*self._answers]:
            if (asked["question"], asked["schema"]) == (params.message, _schema(params)):
                self._answers.remove((asked, said))
                try:
                    return _result(_schema(params), said)
                except ValueError as error:
                    problem = f"The last answer did not fit. {error}"
        if not self.unanswered.done():
            self.unanswered.set_result(pause_for(params, problem))
        # Any reply, even a refusal, would let the server's tool go on without the person.
        await self.given_up.wait()
        raise RuntimeError("The call was cancelled, to be made again with the answer.")


def pause_for(params: ElicitRequestParams, problem: str = "") -> GraphInterrupt:
    schema = _schema(params)
    value: dict[str, Any] = {"question": params.message, "schema": schema}
    if isinstance(params, ElicitRequestFormParams):
        how = _instructions(schema.get("properties", {}))
    else:
        value["url"] = params.url
        how = f"The server asks you to open {params.url}. Answer yes when you are done there."
    value["message"] = "\n".join(filter(None, [params.message, problem, how, _AGAIN]))
    return GraphInterrupt([Interrupt(value)])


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
