"""What can be asked of a portfolio. Models see some of these as the schemas of their tools."""

from collections.abc import Container
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, Field

Text: TypeAlias = Annotated[str, Field(max_length=20_000)]
Said: TypeAlias = Annotated[str, Field(max_length=20_000, pattern=r"\S")]
Names: TypeAlias = Annotated[
    tuple[Annotated[str, Field(min_length=1, max_length=1000)], ...], Field(max_length=100)
]
StintEnding: TypeAlias = Literal["ended", "failed", "stopped"]


class Value(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Approach(Value):
    """What a team is for."""

    team: Annotated[str, Field(pattern=r"^\w[\w .-]{0,63}$")]
    approach: Said
    members: Names = ()
    """Who does the work. By default, the members of the teams that this one replaces."""
    question: Text = ""
    """The question that this team owns."""
    formulation: Text = ""
    assumptions: Text = ""
    method: Text = ""
    boundaries: Text = ""
    serves: Text = ""
    """How it serves the goal."""
    challenge: Text = ""
    """What would show that it is wrong."""
    evidence: Names = ()
    """Findings that the team starts from."""
    share: Annotated[int, Field(ge=0)] = 0
    """Its model calls. By default, an equal part of what is there."""

    def name_clash(self, members: Container[str]) -> str:
        """Why it cannot have its name, which heads its members' paths. Empty if it can."""
        if self.team in members and self.members != (self.team,):
            return f"{self.team!r} is a member. Give the team another name."
        return ""


class RegisterTeam(Value):
    expected_version: int
    charter: Approach


class DeclareWork(Value):
    """Say what you will work on, before you start. Start only if the status is `reserved`."""

    expected_version: int
    """The portfolio version that you last saw."""
    question: Said
    method: Said
    inputs: Text = ""
    """The snapshot that you work from, such as a commit or a data set."""
    scope: Names = ()
    """Artifacts, such as paths, that nobody else may claim meanwhile."""
    expects: Text = ""
    """The evidence that you expect."""
    purpose: Literal["explore", "compete", "replicate", "reuse"] = "explore"
    of: Text = ""
    """The intent that you compete with or replicate."""
    uses: Names = ()
    """The findings that you reuse, or the only ones that a replication may see."""
    after: Names = ()
    """Intents that must complete first."""
    if_taken: Literal["decline", "rescope", "hand_off"] = "decline"
    """If another team has this work: drop it, keep the free part of `scope`, or get its results."""


class ShareFinding(Value):
    """Put a result on record, and send it to the teams that need it."""

    intent: Text
    """The work that produced it."""
    claim: Said
    reasoning: Text = ""
    evidence: Names = ()
    """Ids of recorded evidence."""
    sources: Names = ()
    depends_on: Names = ()
    """Every received finding that this one builds on."""
    supports: Text = ""
    """A finding that this one bears out."""
    contradicts: Text = ""
    """A finding that cannot hold if this one does."""
    rules_out: Names = ()
    """Teams, your own included, whose approach this refutes. That is verified with the claim."""
    to: Names = ()
    """Teams to send it to."""
    sealed: bool = False
    """Hold it back from each team until that team's own results are in."""
    answers: bool = False
    """The claim is the answer to the goal. It is verified against the acceptance criterion."""
    verify: bool = False
    """Have it verified, though it is not the answer."""
    completes: bool = True
    """The work is done."""


class ProposeChange(Value):
    """Propose to regroup the teams. You are told if the change is not made."""

    expected_version: int
    """The portfolio version that you last saw."""
    kind: Literal["create", "split", "merge", "retask", "retire", "rollback"]
    why: Said
    """Why this is better than going on as now."""
    teams: Names = ()
    """The teams that it displaces."""
    into: Annotated[tuple[Approach, ...], Field(max_length=100)] = ()
    """The teams that it makes. A name that another team has had cannot be used."""
    undo: Text = ""
    """For a rollback, the decision to undo, in place of `teams` and `into`."""
    cites: Names = ()
    """The findings that it rests on."""
    uncertainty: Text = ""
    open_work: Literal["finish", "stop", "hand_over"] = "finish"
    """Let the displaced teams finish, stop them, or give their work to the first new team."""


class ApplyChange(Value):
    expected_version: int
    decision: str
    approve: bool
    decider: str
    reason: str = ""


class Goal(Value):
    """As a request, a person's change of the goal."""

    text: str
    acceptance: str


class Policy(Value):
    """As a request, the settings under which a process takes the portfolio up."""

    members: tuple[str, ...]
    """Those who can work in a team."""
    spare: tuple[str, ...] = ()
    """Those whom any team may propose for a new one."""
    officers: tuple[str, ...] = ()
    """Those who verify and decide."""
    budget: int
    max_teams: int = 6
    reserve: int = 2
    lease: float = 600.0
    adaptive: bool = True
    sealed: bool = False
    attempt: int = 0
    """How often the run has failed. Each time earns the failed teams another stint."""


class BeginStint(Value):
    team: str


class EndStint(Value):
    stint: str
    how: StintEnding
    error: str = ""


class ReadPortfolio(Value):
    """Get new findings and notices and the current intents. This also renews your leases."""


class RuleOverlap(Value):
    conflict: str
    distinct: bool
    decider: str
    reason: str = ""


class JudgeFinding(Value):
    finding: str
    review: int
    holds: bool
    reason: str = ""
