"""What can be asked of a portfolio. Models see some of these as the schemas of their tools.

Every model call pays for those schemas. An argument that the host fills in, or that is seldom
needed, is `Unlisted`: it is accepted, and left out of the schema.
"""

from collections.abc import Container
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema, model_validator
from pydantic.json_schema import SkipJsonSchema as Unlisted

Text: TypeAlias = Annotated[str, Field(max_length=20_000)]
Said: TypeAlias = Annotated[str, Field(max_length=20_000, pattern=r"\S")]
Names: TypeAlias = Annotated[
    tuple[Annotated[str, Field(min_length=1, max_length=1000)], ...], Field(max_length=100)
]
StintEnding: TypeAlias = Literal["ended", "failed", "stopped"]


class Value(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, defer_build=True
    )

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


def _as_list(given: Any) -> Any:
    """Models often give one name in place of a list of one."""
    return tuple(filter(None, [given])) if isinstance(given, str) else given


def _array_of(items: dict[str, Any]) -> WithJsonSchema:
    return WithJsonSchema({"type": "array", "items": items})


_STRING = {"type": "string"}
_NEW_TEAM = {
    "type": "object",
    "properties": {"team": _STRING, "approach": _STRING},
    "required": ["team", "approach"],
}
Listed: TypeAlias = Annotated[Names, BeforeValidator(_as_list), _array_of(_STRING)]
"""Its schema leaves out the bounds, which parsing enforces."""
Purpose: TypeAlias = Annotated[
    Literal["explore", "compete", "replicate", "reuse"],
    WithJsonSchema({**_STRING, "enum": ["explore", "replicate"]}),
]


class Arguments(Value):
    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        """Some models send null for each argument that they do not use."""
        if not isinstance(given, dict):
            return given
        return {name: value for name, value in given.items() if value is not None}


class RegisterTeam(Value):
    expected_version: int
    charter: Approach


class DeclareWork(Arguments):
    """Claim work, so that no team repeats it."""

    question: Said
    method: Said
    scope: Listed = ()
    """Paths to reserve."""
    purpose: Purpose = "explore"
    of: Text = ""
    """Id to replicate."""
    expected_version: Unlisted[int | None] = None
    inputs: Unlisted[Text] = ""
    expects: Unlisted[Text] = ""
    uses: Unlisted[Names] = ()
    after: Unlisted[Names] = ()
    if_taken: Unlisted[Literal["decline", "rescope", "hand_off"]] = "decline"


class ShareFinding(Arguments):
    """Report the result of your work."""

    claim: Said
    answers: bool = False
    """It fully answers the task."""
    reasoning: Text = ""
    evidence: Listed = ()
    """Ids from record_evidence."""
    sources: Listed = ()
    to: Listed = ()
    """Teams to tell."""
    supports: Text = ""
    """Finding id."""
    contradicts: Text = ""
    """Finding id."""
    rules_out: Listed = ()
    """Teams whose approach it refutes."""
    intent: Text = ""
    """Work id, if not your newest."""
    depends_on: Unlisted[Names] = ()
    sealed: Unlisted[bool] = False
    verify: Unlisted[bool] = False
    completes: Unlisted[bool] = True


class ProposeChange(Arguments):
    """Ask to replace `teams` with `into`."""

    kind: Literal["create", "split", "merge", "retask", "retire", "rollback"]
    why: Said
    teams: Listed = ()
    into: Annotated[tuple[Approach, ...], Field(max_length=100), _array_of(_NEW_TEAM)] = ()
    cites: Listed = ()
    open_work: Literal["finish", "stop", "hand_over"] = "finish"
    expected_version: Unlisted[int | None] = None
    undo: Unlisted[Text] = ""
    uncertainty: Unlisted[Text] = ""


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
    judging: int = 0
    """If the judges spend from `budget` too, what is kept for them while an answer is judged."""
    has_verifier: bool = True
    max_teams: int = 6
    reserve: int = 2
    lease: float = 600.0
    adaptive: bool = True
    sealed: bool = False
    intents: bool = True
    sharing: bool = True
    attempt: int = 0
    """How often the run has ended without an answer. Each time earns another try."""


class BeginStint(Value):
    team: str


class EndStint(Value):
    stint: str
    how: StintEnding
    error: str = ""


class ReadPortfolio(Value):
    """Get news, and all teams' work."""


class TopUp(Value):
    team: str


class Notify(Value):
    teams: tuple[str, ...]
    notice: str


class RuleOverlap(Value):
    conflict: str
    distinct: bool
    decider: str
    reason: str = ""


class JudgeFinding(Value):
    finding: str
    review: int
    holds: bool | None
    """None where the verifier failed, and asking again would not help."""
    reason: str = ""
    contradicts: str = ""
    """A verified finding that cannot hold together with this one."""
