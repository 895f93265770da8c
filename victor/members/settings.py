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
    id: str
    _: KW_ONLY
    model: BaseChatModel | Runnable[Any, Any] | str | None = field(default=None, repr=False)
    instructions: Instructions = ""
    """The system prompt, or a function that makes it from the graph's runtime context."""
    tools: Sequence[Any] = ()
    middleware: Sequence[Any] = ()
    """LangChain `AgentMiddleware`, the first outermost. One that cannot work here is refused."""
    policy: Mapping[str, Rule] = field(default_factory=dict)
    output: type[BaseModel] | None = None
    timeout: float | None = None
    """Seconds of work on one assignment. Queueing and waiting for a person do not count."""
    description: str = ""
    """What a supervisor is told about this member."""
    price: Price | None = None
    context_tokens: int | None = None
    """The size of the model's context, where its profile does not say."""
    working_tokens: int | None = None
    """The size past which its requests are compacted: 80,000, or 60% of a smaller context."""
    max_repeats: int | None = None
    """It is stopped once a call has given the same result this often, by default 5 times."""
    cache: Literal["5m", "1h", False] | None = None
    """How long a provider is asked to cache its prompts: "5m" by default. False is never."""
    model_options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """Passed to the client of a model that is named by a string, such as `base_url`."""
    agent: Any = None
