"""The shape of a team file. `python -m victor.teamfiles.spec` prints it as a JSON Schema.

Each mapping is validated on its own, so that one mistake hides no other. A `part` is therefore
passed over by the model that holds it, and appears only in the schema.
"""

import dataclasses
import functools
import json
import operator
from collections.abc import Callable, Mapping, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Optional, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, create_model
from pydantic.json_schema import GenerateJsonSchema

from victor.acp.agent import CodingAgent
from victor.acp.presets import PRESETS
from victor.calls.traits import Verdict
from victor.formations import BUILT_IN
from victor.portfolio.formation import Portfolio
from victor.portfolio.requests import Approach
from victor.runtime.limits import Limits, Price
from victor.teamfiles.notifying import Notify
from victor.tools import MCPServer
from victor.workspaces.isolation import WorkspaceIsolation

FORMATIONS = {**BUILT_IN, "portfolio": Portfolio}
ENTRIES = {"charters": Approach}
"""The options that are lists of mappings, with the shape of one."""
WORKSPACES = ("shared", "isolated")

Reference = Annotated[str, Field(json_schema_extra={"pattern": r"\.py:\w+$"})]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Spec(BaseModel):
    model_config = ConfigDict(
        extra="forbid", strict=True, use_attribute_docstrings=True, defer_build=True
    )


class _Options(Spec):
    # These have no source, for which Pydantic would search at length in each `victor run`.
    model_config = ConfigDict(use_attribute_docstrings=False)


def part(*shapes: Any) -> PlainValidator:
    return PlainValidator(lambda value: value, functools.reduce(operator.or_, shapes))


def alternatives(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


@functools.cache
def options_of(cls: type) -> type[Spec]:
    """A dataclass's fields as a mapping in a file, so that each option is written once."""
    hints = get_type_hints(cls)
    fields: dict[str, Any] = {}
    if tag := next((name for name, kind in FORMATIONS.items() if kind is cls), None):
        fields["type"] = (Annotated[Any, part(Literal[tag])], ...)
    for field in dataclasses.fields(cls):
        required = field.default is field.default_factory is dataclasses.MISSING
        default = field.default if isinstance(field.default, int | float | str) else None
        written = _written(hints[field.name])
        if entry := ENTRIES.get(field.name):
            written = list[Annotated[Any, part(entry)]]
        fields[field.name] = (written, ... if required else default)
    return create_model(cls.__name__, __base__=_Options, **fields)


def _written(hint: Any) -> Any:
    """The type in which a value of the type `hint` is written in a file."""
    kinds = alternatives(hint)
    if get_origin(hint) is Literal:
        return hint
    if str in kinds:  # Text also stands for a path, and for a reference to a function.
        return str | None if NoneType in kinds else str
    if len(kinds) > 1:
        return functools.reduce(operator.or_, map(_written, kinds))
    origin, inner = get_origin(hint), [_written(arg) for arg in get_args(hint)]
    if origin in (Sequence, tuple):
        return list[inner[0]]  # type: ignore[valid-type]
    if origin is Mapping:
        return dict[str, inner[1]]  # type: ignore[valid-type]
    return Reference if origin is Callable else hint


class Model(Spec):
    """A model with its settings."""

    name: str
    """provider:model, or a chat model as file.py:object."""
    base_url: Annotated[str, Field(pattern=r"^https?://")] | None = None
    """The address of a local or compatible server."""
    api_key_env: str | None = None
    """The environment variable that holds the key, in place of the provider's usual one."""
    price: Annotated[Any, part(options_of(Price))] = None
    """For a million tokens."""
    context_tokens: Annotated[int, Field(ge=100)] | None = None
    options: dict[str, Any] = {}
    """Passed to the provider's client, such as temperature."""


class Shell(Spec):
    timeout: Seconds = 120


class MCPFile(Spec):
    """The servers of a .mcp.json. It can name any program, so give only one that you trust."""

    file: str
    only: list[str] | None = None
    """The names of the servers to use. By default, all."""


class Tool(Spec):
    """A tool with settings. Give one of the keys."""

    shell: Annotated[Any, part(Shell)] = None
    mcp: Annotated[Any, part(options_of(MCPServer), MCPFile, str)] = None
    """One server, or a .mcp.json."""
    skills: Annotated[list[str], Field(min_length=1)] | None = None
    """read_skill, for the skills in these folders in place of the usual ones."""


class Conditions(Spec):
    """Who must approve a call, and by when."""

    by: list[str] | None = None
    """The names of those who may answer. The command and the TUI give a person's login."""
    approvals: Annotated[int, Field(ge=1)] = 1
    """How many different people must approve."""
    expires: Seconds | None = None
    """The seconds after which the request is rejected, or escalated."""
    escalate: Annotated[Any, part(Optional["Conditions"])] = None
    """The conditions of a new request that takes the place of the expired one."""


class Ask(Spec):
    """The rule ask, with conditions."""

    ask: Annotated[Any, part(Conditions)]


class Member(Spec):
    """A model with tools, unless it has one of agent, team and command."""

    id: str
    description: str = ""
    """What a supervisor is told about this member."""
    instructions: str = ""
    model: Annotated[Any, part(str, Model)] = None
    tools: list[Annotated[Any, part(str, Tool)]] = []
    """A built-in tool such as read_file, git_diff or shell, or file.py:object."""
    policy: dict[str, Annotated[Any, part(Verdict, Ask, Reference, dict[str, Verdict | Ask])]] = {}
    """By tool name, or * for all others. The shell also takes a rule for each command pattern."""
    output: Reference | None = None
    """A Pydantic model that the answer must fit."""
    timeout: Seconds | None = None
    """Seconds of work on one assignment."""
    price: Annotated[Any, part(options_of(Price))] = None
    working_tokens: Annotated[int, Field(ge=100)] | None = None
    """The size past which the member's requests are compacted."""
    max_repeats: Annotated[int, Field(ge=2)] | None = None
    """How often a call may give the same result before the member is stopped."""
    cache: Literal["5m", "1h", False] | None = None
    """How long a provider is asked to cache the member's prompts. False asks for no caching."""
    agent: Annotated[Any, part(Literal[tuple(PRESETS)], options_of(CodingAgent), Reference)] = None
    """A coding agent, or a function, graph or team in Python."""
    team: Annotated[Any, part(Union[str, "Team"])] = None
    """A nested team, or its file."""
    command: str | None = None
    """A shell command. As a critic, it accepts on exit code 0."""
    ask: Annotated[Any, part(bool, Conditions)] = True
    """Whether a person approves the command first, or on which conditions."""
    sandbox: bool = False
    """Run the command unasked in the sandbox, and ask where there is none."""
    allow_failure: bool = False
    """Go on when the command exits with a code other than 0."""


class Team(Spec):
    """A Victor team."""

    name: str | None = None
    description: str = ""
    formation: Annotated[
        Any, part(Literal[tuple(FORMATIONS)], Reference, *map(options_of, FORMATIONS.values()))
    ]
    model: Annotated[Any, part(str, Model)] = None
    """For every member that names none."""
    members: Annotated[list[Annotated[Any, part(Member)]], Field(min_length=1)]
    limits: Annotated[Any, part(options_of(Limits))] = None
    workspace: Annotated[Any, part(Literal[WORKSPACES], options_of(WorkspaceIsolation))] = None
    """With isolated, or with settings, each member works on its own copy of the project."""
    notify: Annotated[Any, part(bool, options_of(Notify))] = None
    """Tell people of each request, through the Apprise URLs in APPRISE_URLS or in url_env."""


class _Plain(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema() -> str:
    schema = {"$schema": _Plain.schema_dialect, **Team.model_json_schema(schema_generator=_Plain)}
    return json.dumps(schema, indent=2)


if __name__ == "__main__":
    print(json_schema())
