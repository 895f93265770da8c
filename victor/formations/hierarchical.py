"""A supervisor delegates in batches or by a plan, and gives an answer that its reviewers accept."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from victor.errors import ConfigurationError
from victor.formations.base import Formation, MemberChange, require_member, takes_lent_tools
from victor.formations.delegation.staff import Staff
from victor.formations.delegation.supervision import Supervision
from victor.members.member import Member
from victor.runtime.assignment import Result
from victor.runtime.context import RunContext, runtime_of
from victor.runtime.limits import require_number
from victor.runtime.signals import MemberFailed, Unresolved


@dataclass(frozen=True, kw_only=True)
class Hierarchical(Formation):
    """A supervisor hands parts of the task to the other members, and gives the answer.

    Args:
        supervisor: Its id, by default the first member's. It cannot be a graph or a team.
        max_batch: The most assignments in one batch, and the most members at work at once.
        reviewers: The ids of members who must each accept the answer, and the work as it finally
            stands. A resume cannot change them.

    Raises:
        ConfigurationError: `max_batch` is less than 1, or `reviewers` is not a list.
    """

    supervisor: str | None = None
    max_batch: int = 3
    reviewers: Sequence[str] = ()

    def __post_init__(self) -> None:
        require_number("max_batch", self.max_batch, 1)
        if not isinstance(self.reviewers, list | tuple):
            raise ConfigurationError(f"reviewers must be a list of ids, not {self.reviewers!r}.")
        object.__setattr__(self, "reviewers", tuple(dict.fromkeys(self.reviewers)))

    def roles(self, members: Sequence[str]) -> dict[str, str]:
        supervisor = require_member("supervisor", self.supervisor or members[0], members)
        if len(members) < 2:
            raise ConfigurationError(f"{supervisor!r} has nobody to supervise. Add a member.")
        if supervisor in self.reviewers:
            raise ConfigurationError(f"{supervisor!r} cannot both supervise and review.")
        reviewers = sorted(require_member("reviewer", id, members) for id in self.reviewers)
        return {"supervisor": supervisor} | (
            {"reviewers": ", ".join(reviewers)} if reviewers else {}
        )

    def allows(self, change: MemberChange) -> bool:
        return change.named <= {*change.new}

    async def run(self, team: RunContext) -> Result:
        supervision = self._supervision(team)
        try:
            return await supervision.supervise()
        except MemberFailed as failure:
            if failure.cause == "stuck" and (reviews := supervision.standing.open_reviews()):
                unsaid = [review for review in reviews if review not in failure.reason]
                raise Unresolved("not_accepted", " ".join([str(failure), *unsaid])) from failure
            raise
        finally:
            team.details |= supervision.standing.details() | {"plan": supervision.plan.outline()}

    def _supervision(self, team: RunContext) -> Supervision:
        staff = {member.id: cast(Member, member) for member in team.members}
        supervisor = staff.pop(self.supervisor or team.members[0].id)
        if not takes_lent_tools(supervisor):
            raise ConfigurationError(
                f"{supervisor.id!r} is a graph or a team, which cannot be lent `delegate`. "
                "Name a model or a function as the supervisor."
            )
        size = min(
            self.max_batch, len(staff), *(limits.parallel for _, limits in runtime_of(team).bounds)
        )
        return Supervision(team, Staff(team, supervisor, staff, tuple(self.reviewers), size))
