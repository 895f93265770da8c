"""The options of a member, from which its adapter is made."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable
from pydantic import BaseModel

from victor.calls.policy import Rule
from victor.members.model_caller import Instructions
from victor.runtime.limits import Price


@dataclass(frozen=True, eq=False)
class MemberSettings:
    """The docstring of `Member` explains each field."""

    id: str
    _: KW_ONLY
    model: BaseChatModel | Runnable[Any, Any] | str | None = field(default=None, repr=False)
    instructions: Instructions = ""
    tools: Sequence[Any] = ()
    middleware: Sequence[Any] = ()
    policy: Mapping[str, Rule] = field(default_factory=dict)
    output: type[BaseModel] | None = None
    timeout: float | None = None
    description: str = ""
    price: Price | None = None
    context_tokens: int | None = None
    working_tokens: int | None = None
    max_repeats: int | None = None
    cache: Literal["5m", "1h", False] | None = None
    model_options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    agent: Any = None
