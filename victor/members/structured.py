"""Answers of a declared type."""

import functools
import json
import re
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from langchain_core.utils.json_schema import dereference_refs
from pydantic import BaseModel, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from victor.calls.arguments import problems_in
from victor.journal.content import answer_of
from victor.journal.plain import as_text, holds_bytes
from victor.journal.records import Replied
from victor.members.replies import legal_name, problem_in
from victor.providers.schemas import resolved
from victor.runtime.assignment import Assignment, render

M = TypeVar("M", bound=BaseModel)

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_WRAPPER = "value"


def answer_in(reply: Replied, output: type[BaseModel] | None, tools: Collection[str]) -> Any:
    """The answer that a reply gives, or a `ValueError` that tells the model what to mend."""
    if problem := problem_in(reply, tools):
        raise ValueError(problem)
    if output is None:
        return answer_of(reply.content)
    given: Any = reply.calls[0].args if reply.calls else answer_of(reply.content)
    if reply.calls and not _is_object(output):
        given = json.dumps(given.get(_WRAPPER))
    try:
        return parse(output, given)
    except ValueError as error:
        # A model that answers in prose may be on a server that does not show it its tools.
        other_way = "." if reply.calls else f", or {json_request(output)}"
        raise ValueError(f"{error}\nCall {name_of(output)} with your answer{other_way}") from None


def parse(output: type[M], answer: object) -> M:
    """`answer` as an `output`, or a `ValueError` that says what to mend.

    Text counts only if the whole of it is the JSON, so that nothing is ever read out of prose.
    The thinking with which some local models begin is no part of the text.
    """
    text = answer_of(render(answer)).strip()
    fenced = _FENCED.fullmatch(text)
    try:
        if holds_bytes(answer):
            return output.model_validate(answer)
        return output.model_validate_json(fenced[1] if fenced else text)
    except ValidationError as error:
        is_prose = error.errors()[0]["type"] == "json_invalid" and text[:1] not in "{[`"
        problems = "It is plain text." if is_prose else problems_in(error)
        raise ValueError(f"That is not a valid {name_of(output)}. {problems}") from None


def name_of(output: type[BaseModel]) -> str:
    """The type's name in the letters that providers allow for a tool."""
    return legal_name(output.__name__)


@functools.lru_cache(256)
def schema_of(output: type[BaseModel]) -> dict[str, Any]:
    return output.model_json_schema()


def arguments_of(output: type[BaseModel]) -> dict[str, Any]:
    """The schema of the tool that takes the answer. Arguments are an object, and a list is not."""
    schema = schema_of(output)
    if _is_object(output):
        return schema
    value = {key: part for key, part in schema.items() if key != "$defs"}
    wrapper = {"type": "object", "properties": {_WRAPPER: value}, "required": [_WRAPPER]}
    return wrapper | {key: part for key, part in schema.items() if key == "$defs"}


def _is_object(output: type[BaseModel]) -> bool:
    return resolved(schema_of(output)).get("type") == "object"


@functools.lru_cache(256)
def plain_schema_of(arguments: type[BaseModel]) -> dict[str, Any]:
    """Without references or bounds on text, for which a server such as llama.cpp's may refuse
    the whole request. Parsing enforces the bounds. Titles and nulls only cost tokens.
    """
    schema = dereference_refs(arguments.model_json_schema(schema_generator=_Plain))
    # The tool has a description of its own, and may take arguments that it does not list.
    needless = ("$defs", "description", "additionalProperties")
    return {key: value for key, value in schema.items() if key not in needless}


class _Plain(GenerateJsonSchema):
    def str_schema(self, schema: object) -> dict[str, Any]:
        return {"type": "string"}

    def nullable_schema(self, schema: Any) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: Any) -> dict[str, Any]:
        is_telling = schema.get("default")
        return (
            super().default_schema(schema) if is_telling else self.generate_inner(schema["schema"])
        )

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def model_schema(self, schema: Any) -> dict[str, Any]:
        return {key: part for key, part in super().model_schema(schema).items() if key != "title"}


def json_request(output: type[BaseModel]) -> str:
    return f"reply with nothing but JSON that fits this schema: {as_text(schema_of(output))}"


def as_one_text(assignment: Assignment, cut: Callable[[str], str] = str, *, briefed: bool) -> str:
    """All of an assignment, for a member whose instructions are its own.

    Code that reads the text as data must not be `briefed`.
    """
    output, briefing = assignment.output, assignment.briefing if briefed else None
    prompt = assignment.briefed_prompt(cut) if briefing else assignment.prompt(cut)
    form = f"For the final answer, {json_request(output)}" if output else ""
    parts = [briefing.text if briefing else "", assignment.role, prompt, form]
    return "\n\n".join(filter(None, parts)) or "(empty)"
