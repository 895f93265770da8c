"""A member as the maker of calls."""

from collections import deque
from collections.abc import Callable, Collection, Coroutine, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import LLMResult
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.checkpoint.serde.base import SerializerProtocol

from victor.calls.policy import Policy
from victor.calls.reach import reached
from victor.calls.screening import pii_filters
from victor.calls.tool import Tool
from victor.compat.graphs import stable_namespace
from victor.errors import TeamChangedError
from victor.runtime.assignment_context import AssignmentContext


@dataclass
class Caller:
    """What all the code of one assignment has in common."""

    ctx: AssignmentContext
    policy: Policy
    secrets: Sequence[str] = ()
    retry: Callable[[Exception, int], Coroutine[Any, Any, bool]] | None = None
    """Given a model's error and the retries so far, waits and says whether to try again."""
    checkpointed: Collection[str] | None = None
    """For a graph member, the namespaces of the graphs that resume from their checkpoints."""

    def __post_init__(self) -> None:
        self.secrets = [*self.secrets, *self.ctx.run.api_keys]
        self.serde: SerializerProtocol = self.ctx.run.node.saver.serde
        """Records the results that are not plain data."""
        self.changed: TeamChangedError | None = None
        """Why the code cannot go on where it had stopped. Its graphs then store nothing more."""
        self.refused_attachments: dict[str, list[Any]] = {}
        self.uncharged: deque[tuple[BaseChatModel, LLMResult]] | None = None
        """Where to put the replies that its code gets, if no meter hears of them."""
        self._tools: dict[int, Tool] = {}

    def tool(self, source: BaseTool) -> Tool:
        if id(source) not in self._tools:
            self._tools[id(source)] = Tool(source, self.policy)
        return self._tools[id(source)]

    @cached_property
    def filters(self) -> list[Any]:
        """The middleware that redacts results, in any agent that the member's code refers to."""
        from langchain.agents.middleware import PIIMiddleware

        return pii_filters(reached([self.ctx.member], PIIMiddleware))

    def site(self, config: RunnableConfig) -> str:
        """Where in a graph some code stands, as far as that is the same when it runs again."""
        return stable_namespace(config, self.checkpointed) if self.checkpointed else ""
