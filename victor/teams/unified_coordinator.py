"""A team as one node of a LangGraph graph."""

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from functools import cached_property, reduce
from operator import or_
from typing import Any, Literal, Protocol, Self, TypeVar

from langchain_core.runnables import Runnable, RunnableConfig, ensure_config
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import START, StateGraph
from langgraph.graph.state import CompiledStateGraph

from victor.compat.tasks import is_node
from victor.errors import ConfigurationError
from victor.formations import FormationLike, as_formation
from victor.journal.records import Shape
from victor.members.member import Member, OutsideAgent
from victor.members.model import ModelAdapter
from victor.runtime.assignment import Assignment, Result
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.bridge import block_on, in_thread
from victor.runtime.broker import Approver
from victor.runtime.context import RunContext, runtime_of
from victor.runtime.limits import Limits
from victor.runtime.node import NodeContext
from victor.runtime.reads import Reads
from victor.teams.driver import drive
from victor.teams.nesting import everyone_in, map_member, with_middleware, work_nested
from victor.teams.notices import OnRequest
from victor.teams.state import Keys, values_of

T = TypeVar("T")


class Workspace(Protocol):
    async def enclose(self, team: RunContext, formation: Callable[[RunContext], Awaitable[T]]) -> T:
        """Run `formation`, with a place for each member's files."""


class UnifiedTeamCoordinator(Runnable[Any, dict[str, Any]]):
    """A durable team: a graph's node, a member of another team, or a graph of its own.

    It holds nothing of any run, so one instance serves many threads at once.

    Args:
        formation: How the members share the work: a name such as "pipeline" in any letter case, an
            object such as `Consensus(quorum=2)`, or an async function of a `RunContext`.
        members: `Member` objects. A function, graph or team may stand for itself, under its own
            name.
        name: The team's name in events and errors.
        description: What a supervisor is told about this team, where it is nested in another.
        limits: Bounds on the whole run. By default, those of `Limits()`.
        approver: An async function that is asked about each `ActionRequest` while the run goes on.
            It returns a `Decision`, or None to let the request wait.
        on_request: Called at least once with a `RequestNotice` for each request, after it is
            stored.
        on_failure: Whether a team that does not complete raises `TeamError`, or returns with its
            status in `team_output`, which ends the run for good.
        checkpointer: Used only when the team is called alone. In a graph it uses the graph's.
        workspace: A `WorkspaceIsolation`, to give each member a copy of the project.
        keys: Other names for state keys, such as `{"task": "question"}`. None leaves a key alone.
        job_keys: The keys of the state or context that tell another job from a retry.
        middleware: LangChain middleware around that of each model member, in nested teams too.

    Raises:
        ConfigurationError: An argument is invalid, two members share an id, the members do not fit
            the formation, or a limit could not be kept.
    """

    name: str
    tool_names = None

    def __init__(
        self,
        formation: FormationLike,
        members: Sequence[Any],
        *,
        name: str = "team",
        description: str = "",
        limits: Limits | None = None,
        approver: Approver | None = None,
        on_request: OnRequest | None = None,
        on_failure: Literal["raise", "return"] = "raise",
        checkpointer: BaseCheckpointSaver[Any] | None = None,
        workspace: Workspace | None = None,
        keys: Mapping[str, str | None] | None = None,
        job_keys: Sequence[str] | None = None,
        middleware: Sequence[Any] = (),
    ) -> None:
        self.formation = as_formation(formation)
        if isinstance(members, str | Mapping | Member | Runnable):
            raise ConfigurationError(f"members must be a list, not a {type(members).__name__}.")
        self.members: Sequence[Member] = with_middleware([*map(Member.of, members)], middleware)
        self.name = name
        self.description = description
        self.limits = limits
        self.approver = approver
        self.on_request = on_request
        self.on_failure = on_failure
        self.checkpointer = checkpointer
        self.workspace = workspace
        self.keys = Keys.of(keys or {})
        self.job_keys = job_keys
        self.everyone = everyone_in(self.members)
        """Every member by path, those of nested teams included."""
        self._validate()
        roles = self.formation.roles([member.id for member in self.members])
        self.shape = Shape(name, self.kind, tuple(member.shape for member in self.members), roles)

    @property
    def kind(self) -> str:
        return self.formation.name

    @property
    def reads(self) -> Reads:
        return reduce(or_, (member.adapter.reads for member in self.members))

    @cached_property
    def input_filters(self) -> Sequence[Any]:
        return [
            *{id(f): f for member in self.members for f in member.adapter.input_filters}.values()
        ]

    @property
    def request_hooks(self) -> Mapping[str, OnRequest]:
        """Each `on_request` by the path of its team, nested ones included."""
        teams = {"": self} | {path: m.agent for path, m in self.everyone.items() if m.team}
        return {path: team.on_request for path, team in teams.items() if team.on_request}

    def graph(
        self, checkpointer: BaseCheckpointSaver[Any] | None = None
    ) -> CompiledStateGraph[Any, Any, Any, Any]:
        """Return a graph over `TeamState` with this team as its one node.

        Args:
            checkpointer: Where the graph and the team keep their records. Without one, a run cannot
                be resumed, and no request can wait.
        """
        builder = StateGraph(self.keys.schema()).add_node("team", self).add_edge(START, "team")
        return builder.compile(checkpointer=checkpointer, name=self.name)

    def map_members(self, change: Callable[[str, Member], Member], _path: str = "") -> Self:
        """Return a copy of the team with other members, in nested teams too.

        Args:
            change: Given the path of each member that is not a team, and the member, it returns the
                one to take its place.
        """
        return type(self)(
            self.formation,
            [map_member(member, change, _path) for member in self.members],
            name=self.name,
            description=self.description,
            limits=self.limits,
            approver=self.approver,
            on_request=self.on_request,
            on_failure=self.on_failure,
            checkpointer=self.checkpointer,
            workspace=self.workspace,
            keys=vars(self.keys),
            job_keys=self.job_keys,
        )

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        """Run the team until it answers or waits. Called alone, it runs in a graph of one node.

        `ainvoke`, `stream` and `astream` take the same arguments.

        Args:
            input: A state such as `{"task": ...}`, None to resume the thread, or an `answer(...)`.
            config: LangGraph's config. With a checkpointer it needs a `thread_id`.
            **kwargs: Those of a compiled graph, such as `context` or `stream_mode`.

        Returns:
            The state, with `result` and `team_output`. If the team waits, `requests` reads it.

        Raises:
            TeamError: The team did not complete.
            ConfigurationError: The input cannot work, or a key or package is missing.
            TeamChangedError: The team no longer fits the thread's unfinished run.
            AmbiguousRetryError: The input may be a retry, or another job.
            ApprovalUnavailableError: A request must wait, and there is no checkpointer.
            StoreError: The store failed, or another caller drives the run (`RunBusyError`).
        """
        if not is_node(full := ensure_config(config)):
            return self._alone.invoke(_checked(input), config, **kwargs)
        return block_on(self._visit(NodeContext(full, input, blocking=True), config is not None))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        if not is_node(full := ensure_config(config)):
            return await self._alone.ainvoke(_checked(input), config, **kwargs)
        return await self._visit(NodeContext(full, input, blocking=False), config is not None)

    def stream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[Any]:
        runnable: Any = super() if is_node(ensure_config(config)) else self._alone
        yield from runnable.stream(input, config, **kwargs)

    def astream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        runnable: Any = super() if is_node(ensure_config(config)) else self._alone
        events: AsyncIterator[Any] = runnable.astream(input, config, **kwargs)
        return events

    async def prepare(self) -> None:
        """Set up every model, so that a missing key shows before anything is spent."""
        for member in self.members:
            await member.adapter.prepare()
        if self._bounds_cost:
            await in_thread(self._require_prices)

    async def play(self, context: RunContext) -> Any:
        """Run the formation, and return its answer."""

        async def run(team: RunContext) -> Any:
            answer = await self.formation.run(team)
            if not isinstance(answer, Result):
                return answer
            runtime_of(team).basis.append(answer.key)
            return answer.value

        return await (self.workspace.enclose(context, run) if self.workspace else run(context))

    async def work(self, ctx: AssignmentContext, assignment: Assignment) -> Any:
        """Do an assignment as a member of another team."""
        return await work_nested(self, ctx, assignment)

    @cached_property
    def _alone(self) -> CompiledStateGraph[Any, Any, Any, Any]:
        return self.graph(self.checkpointer)

    async def _visit(self, node: NodeContext, was_configured: bool) -> dict[str, Any]:
        job = self.keys.read(node.state, takes_items=self.formation.takes_items)
        # A node function that calls the team with an input of its own decides what is written.
        own_state = node.task.is_sent or values_of(node.state).keys() <= node.state_keys
        channels = node.channels if was_configured and own_state else None
        if channels is not None:
            self.keys.require_outlet(channels, returns_failures=self.on_failure == "return")
        text, output, update = await drive(self, node, job)
        return update | self.keys.update(node.state, channels, text, output)

    def _validate(self) -> None:
        if not self.members:
            raise ConfigurationError("A team needs at least one member.")
        id, count = Counter(member.id for member in self.members).most_common(1)[0]
        if count > 1:
            raise ConfigurationError(
                f"{count} members have the id {id!r}. Give each its own, as "
                "Member('name', agent=...) does for a function, graph or team."
            )
        if self.on_failure not in ("raise", "return"):
            raise ConfigurationError(f'on_failure is "raise" or "return", not {self.on_failure!r}.')
        if not isinstance(self.job_keys, list | tuple | None):
            raise ConfigurationError(f"job_keys must be a list of keys, not {self.job_keys!r}.")
        if not isinstance(self.limits, Limits | None):
            raise ConfigurationError(f"limits must be a Limits, not {self.limits!r}.")
        for name, hook in (("approver", self.approver), ("on_request", self.on_request)):
            if hook is not None and not callable(hook):
                raise ConfigurationError(f"{name} must be a function, not {hook!r}.")
        if self._bounds_cost:
            self._require_prices()
        for member in self.everyone.values():
            if self.limits and isinstance(member.agent, OutsideAgent):
                member.agent.require_limits_hold(member, self.limits)

    @property
    def _bounds_cost(self) -> bool:
        return self.limits is not None and self.limits.max_cost is not None

    def _require_prices(self) -> None:
        """A graph's models show only when it calls them, so the run checks those."""
        for path, member in self.everyone.items():
            if isinstance(member.adapter, ModelAdapter) and member.adapter.lacks_price:
                raise ConfigurationError(
                    f"max_cost cannot be kept, since the model of {path!r} has no price. "
                    "Give that member price=Price(input=..., output=...)."
                )


def _checked(input: T) -> T:
    if isinstance(input, str):
        raise ConfigurationError("A team takes a state such as {'task': ...}, not a str.")
    return input
