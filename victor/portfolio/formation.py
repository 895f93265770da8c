"""The portfolio formation: its options, and how a run takes them up."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from victor.errors import ConfigurationError
from victor.formations.base import Formation, require_member
from victor.portfolio.driver import Driver
from victor.portfolio.findings import disputes
from victor.portfolio.judges import Judges
from victor.portfolio.ledger import Ledger
from victor.portfolio.report import failures
from victor.portfolio.requests import Approach, Goal, Policy, RegisterTeam
from victor.runtime.assignment import render
from victor.runtime.context import RunContext, runtime_of
from victor.runtime.limits import require_number
from victor.runtime.signals import Unresolved
from victor.runtime.team import TeamRuntime
from victor.text import nearest

_CALLS_WITHOUT_LIMIT = 200


@dataclass(frozen=True, kw_only=True)
class Portfolio(Formation):
    """Teams own competing approaches, and regroup on evidence until an answer is verified.

    Args:
        acceptance: What an answer must meet. Changing it for a resumed run changes that run's goal.
        charters: The first teams, each a mapping with at least `team` and `approach`. By default
            each member is a team, with its description as the approach.
        verifier: The id of the member that judges findings. Give this, `check` or both.
        check: A function of an answer's text. It returns True, False, a reason to refuse, or None
            to leave it to the verifier. It must be safe to run again.
        decider: Who decides on changes and unclear overlaps: a member's id, a function that returns
            as `check` does, or by default a person.
        adaptive: Whether teams may propose to regroup. If not, the first teams last the whole run.
        blind: Whether the verifier goes without a finding's author, method, reasoning and sources.
        sealed: Whether findings are held back from a team until it has made one itself and has no
            work running.
        intents: Whether teams declare their work with `declare_work`, so that none repeats it.
        sharing: Whether findings reach other teams.
        budget: Model calls for all teams together. By default, what the judges leave of
            `Limits.max_model_calls`.
        max_teams: The most teams at one time.
        reserve: How many approaches stay open unless a verified finding rules them out.
        lease: Seconds of the run's working time for which a claim on work cannot be challenged.

    Raises:
        ConfigurationError: `acceptance` is empty, there is neither a `verifier` nor a `check`, or a
            number is out of range.
    """

    acceptance: str
    charters: Sequence[Mapping[str, Any]] = ()
    verifier: str | None = None
    check: Callable[..., Any] | None = None
    decider: str | Callable[[dict[str, Any]], Any] | None = None
    adaptive: bool = True
    blind: bool = True
    sealed: bool = False
    intents: bool = True
    sharing: bool = True
    budget: int | None = None
    max_teams: int = 6
    reserve: int = 2
    lease: float = 600.0

    def __post_init__(self) -> None:
        if not isinstance(self.acceptance, str) or not self.acceptance.strip():
            raise ConfigurationError("Say in `acceptance` what an answer must meet.")
        if not (self.verifier or self.check):
            raise ConfigurationError("Give a `verifier` or a `check`: only they accept an answer.")
        if self.check is not None and not callable(self.check):
            raise ConfigurationError(f"check must be a function, not {self.check!r}.")
        require_number("budget", 1 if self.budget is None else self.budget, 1)
        require_number("max_teams", self.max_teams, 1)
        require_number("reserve", self.reserve, 0)
        require_number("lease", self.lease, 0, whole=False)

    def roles(self, members: Sequence[str]) -> dict[str, str]:
        judges = self._judges(members)
        staff = [id for id in members if id not in judges.values()]
        if not staff:
            raise ConfigurationError("A portfolio needs members besides its verifier and decider.")
        approaches = self._approaches(dict.fromkeys(staff, ""))
        for approach in approaches:
            if id := next((id for id in approach.members if id not in staff), None):
                raise ConfigurationError(f"No team can have {id!r}. {nearest(id, staff)}")
            if clash := approach.name_clash(members):
                raise ConfigurationError(clash)
        if len(approaches) > self.max_teams:
            raise ConfigurationError(f"Raise max_teams to start with {len(approaches)} teams.")
        # The decider is left out, so that a person can take over from a model that is down.
        return {"verifier": self.verifier} if self.verifier else {}

    async def run(self, team: RunContext) -> str:
        ledger = Ledger(team)
        self._take_up(team, ledger)
        judges = Judges(ledger, self.verifier, self.check, self.decider, self.blind)
        await Driver(team, ledger, judges).go()
        if answer := ledger.state.head.answer:
            runtime_of(team).basis.append(ledger.state.findings[answer].seat)
            return ledger.state.findings[answer].claim
        if failed := failures(ledger.state):
            raise Unresolved("failed", f"no answer was verified. {' '.join(failed)}")
        if clash := next(disputes(ledger.state), None):
            reason = "the verified findings {} and {} contradict each other.".format(*clash)
            raise Unresolved("not_accepted", f"{reason} Resume to have the teams settle that.")
        gaps = team.details["portfolio"]["uncovered"]
        advice = f" {gaps[0]}. Raise the budget and resume to go on." if gaps else ""
        raise Unresolved("not_accepted", f"no answer was verified.{advice}")

    def _take_up(self, team: RunContext, ledger: Ledger) -> None:
        """Put today's settings on record, where they differ, and charter the first teams."""
        state, judges = ledger.state, self._judges([member.id for member in team.members])
        staff = {m.id: m.description for m in team.members if m.id not in judges.values()}
        approaches = self._approaches(staff)
        budget, judging = self._budget(runtime_of(team))
        policy = Policy(
            members=tuple(staff),
            spare=tuple(id for id in staff if all(id not in a.members for a in approaches)),
            officers=tuple(judges.values()),
            budget=max(budget, state.head.policy.budget),
            judging=judging,
            has_verifier=bool(self.verifier),
            max_teams=self.max_teams,
            reserve=self.reserve,
            lease=self.lease,
            adaptive=self.adaptive,
            sealed=self.sealed,
            intents=self.intents,
            sharing=self.sharing,
            attempt=runtime_of(team).run.journal.view.generation,
        )
        goal = Goal(text=render(team.task), acceptance=self.acceptance)
        for wanted, recorded in ((policy, state.head.policy), (goal, state.head.goal)):
            if wanted != recorded:
                ledger.do(f"settings/{len(state.entries)}", "person", wanted)

        # An adaptive portfolio keeps one part back for a team that is created later.
        parts = sum(not approach.share for approach in approaches) + self.adaptive
        part = (budget - judging - sum(approach.share for approach in approaches)) // max(1, parts)
        for approach in [new for new in approaches if new.team not in state.teams]:
            charter = approach.but(share=approach.share or max(1, part))
            request = RegisterTeam(expected_version=state.head.version, charter=charter)
            outcome = ledger.host(request)
            if outcome.status != "applied":
                raise ConfigurationError(f"Team {approach.team!r} cannot start. {outcome.reason}")

    def _budget(self, runtime: TeamRuntime) -> tuple[int, int]:
        """The budget, and the part of it that is meant for the judges."""
        if self.budget:
            return self.budget, 0
        calls = runtime.limits.max_model_calls or _CALLS_WITHOUT_LIMIT
        quarter, owner = math.ceil(calls / 4), runtime.bounds[0][0]
        # A limit that an enclosing team has set must also last for that team's other work.
        return (calls, quarter) if owner == runtime.path else (calls - quarter, 0)

    def _judges(self, members: Sequence[str]) -> dict[str, str]:
        named: dict[str, Any] = {"verifier": self.verifier, "decider": self.decider}
        return {
            role: require_member(role, id, members)
            for role, id in named.items()
            if id is not None and not callable(id)
        }

    def _approaches(self, staff: Mapping[str, str]) -> list[Approach]:
        """`staff` gives each member's description."""
        defaults = [{"team": id, "approach": about or id} for id, about in staff.items()]
        approaches: dict[str, Approach] = {}
        for number, charter in enumerate(self.charters or defaults, 1):
            try:
                approach = Approach.model_validate(charter)
            except ValidationError as error:
                problem = error.errors()[0]
                place = "".join(f", {part}" for part in problem["loc"])
                raise ConfigurationError(f"Charter {number}{place}: {problem['msg']}.") from None
            if approach.team in approaches:
                raise ConfigurationError(f"Two charters have the team {approach.team!r}.")
            if not (approach.members or approach.team in staff or len(staff) == 1):
                raise ConfigurationError(f"Say which `members` work in {approach.team!r}.")
            own = (approach.team,) if approach.team in staff else tuple(staff)
            approaches[approach.team] = approach.but(members=approach.members or own)
        return list(approaches.values())
