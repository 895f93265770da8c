"""What every formation is: a short async function over a run context."""

import inspect
from collections.abc import Awaitable, Callable, Sequence, Set
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, cast

from victor.errors import ConfigurationError
from victor.members.member import Member
from victor.runtime.assignment import Participant, Result
from victor.runtime.bridge import call_user
from victor.runtime.context import RunContext, runtime_of
from victor.text import nearest, shorten

_DESCRIPTION = 300


@dataclass(frozen=True)
class MemberChange:
    """A team's members by id, as its unfinished run has them and as they are now."""

    old: Sequence[str]
    new: Sequence[str]
    started: Set[str]
    """The old members that have begun any work."""
    named: Set[str]
    """Those, and the old members that any other record mentions."""
    has_items: bool
    has_answered: bool
    """Whether the team has given an answer that the run has built on."""

    @property
    def keeps_stages(self) -> bool:
        """Whether a team that is still at work is unchanged up to its last member to begin."""
        done = max((n for n, id in enumerate(self.old, 1) if id in self.started), default=0)
        return not self.has_answered and self.old[:done] == self.new[:done]


@dataclass(frozen=True)
class Formation:
    """The base of every formation. Subclass it, as a frozen dataclass, for one with options.

    One object serves many runs at once, so keep a run's state in `run`'s own variables.

    Attributes:
        takes_items: Whether the team reads `items` from the graph's state.
    """

    takes_items: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def roles(self, members: Sequence[str]) -> dict[str, str]:
        """Check the members, and name who plays each part. The parts cannot change during a run.

        Args:
            members: The members' ids, in order.

        Returns:
            By part, such as "critic", the id of its member.

        Raises:
            ConfigurationError: These members do not fit the formation.
        """
        return {}

    def allows(self, change: MemberChange) -> bool:
        """Whether an unfinished run takes the same recorded steps after its members have changed.

        By default it does not, and the run is refused with `TeamChangedError`.

        Args:
            change: The members' ids as they were (`old`) and are (`new`), and those that have
                `started`.
        """
        return False

    async def run(self, team: RunContext) -> Any:
        """Do the task. Each resume calls this again, so it must take the same path each time.

        Args:
            team: The task, the members, and the means to give them work.

        Returns:
            The team's answer: text, plain data, a Pydantic model, or a member's `Result`.

        Raises:
            Unresolved: The members' work gives no answer.
        """
        raise NotImplementedError


@dataclass(frozen=True)
class Custom(Formation):
    """A formation written as a plain async function."""

    takes_items: ClassVar[bool] = True
    function: Callable[[RunContext], Awaitable[Any]]

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", "custom")

    async def run(self, team: RunContext) -> Any:
        return await self.function(team)


async def consult(
    check: Callable[..., Any], team: RunContext, work: Result, name: str = "check"
) -> bool | str | None:
    """A user's function's ruling on `work`, whose files it gets if it takes a `workspace`."""
    if "workspace" in inspect.signature(check).parameters:
        async with _folder_of(team, work) as folder:
            ruling = await call_user(check, work.value, workspace=Path(folder))
    else:
        ruling = await call_user(check, work.value)
    if ruling is None or isinstance(ruling, bool | str):
        return ruling
    raise ConfigurationError(f"The {name} returned {ruling!r}, not a bool, a reason or None.")


def _folder_of(team: RunContext, work: Result) -> AbstractAsyncContextManager[str]:
    """Lend a folder that holds the files of `work`."""
    runtime = runtime_of(team)
    lent = (hook.folder_of(work) for hook in runtime.defaults.get("hooks", ()))
    return next(filter(None, lent), nullcontext(runtime.run.node.settings.get("workspace") or "."))


def introduce(member: Participant) -> str:
    """A member as a briefing names it to another."""
    description = shorten(member.description, _DESCRIPTION).rstrip(".")
    return f"{member.id} ({description})" if description else member.id


def is_function(member: Participant) -> bool:
    return cast(Member, member).adapter.kind == "function"


def takes_lent_tools(member: Participant) -> bool:
    """A graph has only the tools that it was built with, and a team has no one caller."""
    return not cast(Member, member).team and cast(Member, member).adapter.kind != "graph"


def require_member(role: str, id: str, members: Sequence[str]) -> str:
    if id not in members:
        raise ConfigurationError(f"The {role} {id!r} is not a member. {nearest(str(id), members)}")
    return id
