"""What the parts of the node know of a team."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from victor.formations import Formation
from victor.members.member import Member, Team
from victor.runtime.broker import Approver
from victor.runtime.context import RunContext
from victor.runtime.limits import Limits
from victor.teams.notices import OnRequest
from victor.teams.state import Keys


class TeamDefinition(Team, Protocol):
    formation: Formation
    limits: Limits | None
    approver: Approver | None
    keys: Keys
    job_keys: Sequence[str] | None

    @property
    def on_failure(self) -> str: ...

    @property
    def workspace(self) -> object: ...

    @property
    def everyone(self) -> Mapping[str, Member]: ...

    @property
    def request_hooks(self) -> Mapping[str, OnRequest]: ...

    async def play(self, context: RunContext) -> Any:
        """Run the formation, and return its answer."""
