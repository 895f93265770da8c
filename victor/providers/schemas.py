"""The form that providers ask of a tool's schema: an object at the top, and nothing else there."""

from typing import Any

_ALTERNATIVES = ("allOf", "anyOf", "oneOf")


def resolved(schema: dict[str, Any]) -> dict[str, Any]:
    """With a reference at the top, as a recursive type has, replaced by what it refers to."""
    return _target(schema, schema) | {k: v for k, v in schema.items() if k != "$ref"}


def as_object(schema: dict[str, Any]) -> dict[str, Any]:
    """Alternatives give way to all of their properties. A call is still checked in full."""
    top = resolved(schema)
    properties: dict[str, Any] = {}
    for keyword in _ALTERNATIVES:
        for alternative in top.pop(keyword, ()):
            properties |= (_target(alternative, schema) | alternative).get("properties", {})
    return top | {"type": "object", "properties": properties | top.get("properties", {})}


def fit_tool(spec: Any) -> Any:
    """A function in OpenAI's form, with a schema that all providers take. Others stay as is."""
    function = spec.get("function") if isinstance(spec, dict) else None
    if not function or "parameters" not in function:
        return spec
    return spec | {"function": function | {"parameters": as_object(function["parameters"])}}


def _target(schema: dict[str, Any], root: dict[str, Any]) -> dict[str, Any]:
    definitions = root.get("$defs") or root.get("definitions") or {}
    return dict(definitions.get(schema.get("$ref", "").rpartition("/")[2], {}))
