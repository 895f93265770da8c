"""A tool's arguments, read by its schema before any rule or person sees them."""

import copy
import json
from contextlib import suppress
from typing import Any

from langchain_core.tools import BaseTool
from langchain_core.tools import Tool as SimpleTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel, PydanticInvalidForJsonSchema, ValidationError, create_model

from victor.calls.traits import Args
from victor.journal.decisions import schema_problem, unknown_argument
from victor.runtime.assignment import Refusal
from victor.text import describe, shorten


class ToolSignature:
    """The arguments that a model is shown, which leaves out the injected ones."""

    def __init__(self, tool: BaseTool) -> None:
        self._name = tool.name
        # A `Tool` of one string reports the signature of LangChain's own `_run` as its schema.
        self._is_simple = isinstance(tool, SimpleTool) and tool.args_schema is None
        shown = None if self._is_simple else tool.tool_call_schema
        self._model = shown if isinstance(shown, type) and issubclass(shown, BaseModel) else None
        self._fields = {*self._model.model_fields} if self._model else set()
        self._checker = self._model and _with_validators(self._model, tool.args_schema)
        # A server's own schema is kept whole, since conversion for models simplifies it.
        self.schema: dict[str, Any] = shown if isinstance(shown, dict) else self._converted(tool)
        self.properties: dict[str, Any] = self.schema.get("properties", {})

    def named(self, input: Any) -> Args:
        """What code gave a tool, by name, and without what LangChain would ignore."""
        if not isinstance(input, dict):
            return dict(zip(self.properties, [input], strict=False))
        if self._is_simple:
            return dict(zip(self.properties, input.values(), strict=False))
        if self._model and not self.schema.get("additionalProperties"):
            known = self.properties.keys() | self._model.model_fields.keys()
            return {name: value for name, value in input.items() if name in known}
        return input

    def decoded(self, args: Args) -> Args:
        """Models often send a list or an object as JSON text. Text that may be text stays so."""
        decoded = dict(args)
        for name, value in args.items():
            if isinstance(value, str) and not self._takes_text(self.properties.get(name)):
                with suppress(ValueError, RecursionError):
                    if isinstance(parsed := json.loads(value), list | dict):
                        decoded[name] = parsed
        return decoded

    def validated(self, args: Args) -> Args:
        """The arguments as the tool will get them, so that "5000" cannot slip past `> 100`.

        Defaults are filled in. Raises `Refusal` if they do not fit.
        """
        problem = unknown_argument(self.schema, args)
        if self._checker is None:
            problem = problem or schema_problem(self.schema, args)
        elif not problem:
            try:
                valid = self._checker.model_validate(args)
                return valid.model_dump(by_alias=True, include=self._fields)
            except ValidationError as error:
                problem = problems_in(error)
            except Exception as error:
                problem = describe(error)
        if problem:
            raise Refusal(f"The arguments do not fit {self._name}. {problem}")
        schemas = self.properties.items()
        defaults = {k: s["default"] for k, s in schemas if isinstance(s, dict) and "default" in s}
        return copy.deepcopy(defaults | args)

    def _converted(self, tool: BaseTool) -> dict[str, Any]:
        try:
            return dict(convert_to_openai_tool(tool).get("function", {}).get("parameters", {}))
        except PydanticInvalidForJsonSchema:
            # A tool that only code calls may take objects of any class.
            return {
                "properties": dict.fromkeys(self._model.model_fields if self._model else (), True)
            }

    def _takes_text(self, schema: object, depth: int = 8) -> bool:
        if not isinstance(schema, dict) or not depth:
            return True
        if "$ref" in schema:
            definitions = self.schema.get("$defs") or self.schema.get("definitions", {})
            return self._takes_text(definitions.get(schema["$ref"].rpartition("/")[2]), depth - 1)
        if choices := schema.get("anyOf") or schema.get("oneOf"):
            return any(self._takes_text(choice, depth - 1) for choice in choices)
        return "string" in schema.get("type", "string")


def _with_validators(shown: type[BaseModel], own: object) -> type[BaseModel]:
    """LangChain shows a model the tool's schema without its validators, which may change values.

    A validator of the whole schema may need the injected arguments, which are not yet at hand.
    """
    if not (isinstance(own, type) and issubclass(own, BaseModel)):
        return shown
    validators = own.__pydantic_decorators__
    hidden: dict[str, Any] = dict.fromkeys(
        own.model_fields.keys() - shown.model_fields.keys(), (Any, None)
    )
    if not hidden and (validators.field_validators or validators.model_validators):
        return own
    if validators.field_validators and not validators.model_validators:
        return create_model(own.__name__, __base__=own, **hidden)
    return shown


def problems_in(error: ValidationError) -> str:
    problems = [
        f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".removeprefix(": ")
        for problem in error.errors()
    ]
    return shorten("; ".join(problems), 2000)
