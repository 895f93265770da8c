"""What a run records. It is plain data: reading a record imports nothing that it names."""

from collections.abc import Collection, Sequence
from typing import Any, Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from victor.journal.content import text_of
from victor.journal.rules import Ask
from victor.text import digest

Step: TypeAlias = int | str
DecisionType: TypeAlias = Literal["approve", "edit", "reject", "respond"]
Packed: TypeAlias = tuple[str, str]
"""A value as the checkpointer serialises it: its format, and its bytes in base64."""
ReplyEnding: TypeAlias = Literal["done", "cut_off", "refused", "malformed", "paused", "unfinished"]
RequestKind: TypeAlias = Literal["approval", "outcome_unknown", "wait"]
CallStatus: TypeAlias = Literal["ok", "error", "rejected"]
Ending: TypeAlias = Literal[
    "completed",
    "failed",
    "no_consensus",
    "not_accepted",
    "limit_reached",
    "cancelled",
    "superseded",
    "waiting",
    "paused",
]

SHELL = "shell"
"""The name of a call whose argument `command` is run by a shell."""


class Data(Struct, frozen=True, omit_defaults=True, gc=False):
    """Immutable plain data whose default values take no space.

    It is never part of a cycle, so the garbage collector need not walk through a long journal.
    """


class Record(Data, frozen=True, kw_only=True, tag=True, tag_field="is"):
    """One step, found again by its type and its place, never by when it happened.

    `key` is the place of a member's assignment in the team, such as `round/2/critic`, and `step`
    is the place within that assignment.
    """

    key: str = ""
    step: Step = ""


class Shape(Data, frozen=True):
    """Who plays which part. It may change only as far as the run's steps allow."""

    id: str
    kind: str
    members: tuple["Shape", ...] = ()
    roles: dict[str, str] = {}


class Visit(Data, frozen=True):
    """One execution of the team's node.

    `trail` holds the namespace and checkpoint id of each enclosing graph, outermost first.
    """

    trail: tuple[tuple[str, str], ...]
    step: int


class Placement(Data, frozen=True):
    """Where a team runs: the `path` of nodes that leads to it, and all the outermost `nodes`."""

    path: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()


class RunStarted(Record, frozen=True, kw_only=True):
    task: str
    items: int = 0
    shape: Shape
    limits: dict[str, float] = {}
    forked_from: str = ""
    """In a copied thread, the inherited run whose records this one begins with."""
    original: str = ""
    """A digest of the task as it was given, where middleware has redacted `task`."""
    context: tuple[str, ...] = ()
    """The names of what the runtime context held, such as `context.user`."""
    labels: dict[str, str] = {}
    placement: Placement | None = None

    def has_task(self, text: str) -> bool:
        return digest(text) == self.original if self.original else text == self.task


class RunEntered(Record, frozen=True, kw_only=True):
    """A process took the run up again, under these limits. `shape` is given if it has changed."""

    limits: dict[str, float] = {}
    shape: Shape | None = None
    placement: Placement | None = None


class RunEnded(Record, frozen=True, kw_only=True):
    """A process left the run. Unless `final`, it can be resumed.

    `by` is the visit that hands a final result to the graph, and `answers` is how many of that
    visit's resume values were the team's. A superseded run is `abandoned` if a person ended it.
    """

    status: Ending
    text: str = ""
    final: bool = False
    waiting: tuple[str, ...] = ()
    waits: tuple[str, ...] = ()
    """The ids of the open waits, as `waiting` has those of the open requests."""
    by: Visit | None = None
    answers: int = 0
    abandoned: bool = False
    due: float | None = None
    """The Unix time from which the run is to be resumed, with or without an answer."""


class MemberStarted(Record, frozen=True, kw_only=True):
    """`given` holds short digests of the member's prompt, its instructions and its tools."""

    member: str
    brief: str = ""
    labels: dict[str, str] = {}
    given: tuple[str, ...] = ()


class MemberEnded(Record, frozen=True, kw_only=True):
    """`text` is the error or the result, or None where the last reply already holds the result."""

    status: Literal["completed", "failed", "dismissed"]
    text: str | None = None
    cause: str = ""
    generation: int = 0


class ModelStarted(Record, frozen=True, kw_only=True):
    """Written before the request is sent, so that limits hold across a crash. `step` is a turn."""

    attempt: int = 1


class ModelFailed(Record, frozen=True, kw_only=True):
    """A request that was `refused` under a provider's limit is taken off the count of calls."""

    error: str
    refused: bool = False


class ModelWaiting(Record, frozen=True, kw_only=True):
    """The next attempt at the turn `step` waits for `cause`, for at least `seconds`."""

    cause: str
    seconds: int = 0


class ToolCall(Data, frozen=True):
    id: str
    name: str
    args: dict[str, Any] = {}
    problem: str = ""


class Replied(Record, frozen=True, kw_only=True):
    """A model's message. Only its `author` is sent `extras` and non-text blocks again.

    Without `extras`, the `author` may be left out where it is that of the reply before.
    """

    content: str | list[Any] = ""
    calls: tuple[ToolCall, ...] = ()
    author: str = ""
    extras: dict[str, Any] = {}
    ending: ReplyEnding = "done"
    tokens: tuple[int, int] = (0, 0)
    cost: float = 0.0
    """0 where the cost is unknown, unless the reply `is_free`."""
    is_free: bool = False
    cached: tuple[int, int] = (0, 0)
    """How many of the input tokens were read from the provider's cache, and written to it."""

    @property
    def known_cost(self) -> float | None:
        return self.cost if self.cost or self.is_free else None

    @property
    def text(self) -> str:
        return text_of(self.content)


class CallStarted(Record, frozen=True, kw_only=True):
    """On disk before the effect begins. `name` is empty where the last reply holds the call."""

    attempt: int = 1
    name: str = ""
    args: dict[str, Any] | None = None
    free: bool = False
    read_only: bool = False
    sandboxed: bool = False


class Question(Data, frozen=True):
    """What a person is asked. `schema` lets an edit be checked without loading the team."""

    name: str
    args: dict[str, Any] = {}
    description: str = ""
    kind: RequestKind = "approval"
    allowed: tuple[DecisionType, ...] = ("approve", "edit", "reject", "respond")
    schema: dict[str, Any] | None = None
    grants: tuple[str, ...] | None = None
    """For a command, the patterns that together cover it, each as `shell(pytest *)`."""
    rule: Ask = Ask()

    @property
    def is_approval(self) -> bool:
        return self.kind == "approval" and "approve" in self.allowed

    @property
    def takes_grant(self) -> bool:
        return self.is_approval and not self.rule.needs_names

    @property
    def offered(self) -> tuple[str, ...]:
        """The names that "always allow" grants. The whole shell is never among them."""
        whole = () if self.name == SHELL else (self.name,)
        return (whole if self.grants is None else self.grants) if self.takes_grant else ()

    def under(self, rule: Ask) -> "Question":
        """Several people must approve the very same call, so none may edit it or answer for it."""
        allowed = self.allowed
        if rule.approvals > 1 and self.kind == "approval":
            allowed = tuple(choice for choice in allowed if choice in ("approve", "reject"))
        return replace(self, rule=rule, allowed=allowed)


class CallSuspended(Record, frozen=True, kw_only=True):
    """An attempt that stopped at a known point: to ask `question`, or before it began."""

    question: Question | None = None


class CallEnded(Record, frozen=True, kw_only=True):
    """`result` is what a model reads. `value` is what code gets, where that is anything else."""

    result: Any = None
    status: CallStatus = "ok"
    edited: dict[str, Any] | None = None
    artifact: Any = None
    value: Packed | None = None
    raised: str = ""
    """The class of the exception that code is to get, as `module:name`."""
    updates: Packed | None = None
    """The keys and values that a model member's tool gave for the graph's state."""
    call: ToolCall | None = None
    """For a call that code made and a policy denied, since no other record says what it was."""


class Requested(Record, frozen=True, kw_only=True):
    """`step` is the request's id. `call` is the step of the tool call that it gates, if any."""

    member: str
    question: Question
    call: str = ""
    deadline: float | None = None
    """The Unix time from which it takes no answer, and its run is due to be resumed."""
    escalates: str = ""
    """The id of the expired request whose place it takes."""

    @property
    def id(self) -> str:
        return str(self.step)

    def is_overdue(self, now: float) -> bool:
        return self.deadline is not None and now >= self.deadline

    @property
    def is_wait(self) -> bool:
        """Whether it waits for its deadline, or for the event that its question names."""
        return self.question.kind == "wait"

    def is_granted(self, grants: Collection[tuple[str, str]]) -> bool:
        """Whether these standing grants, each a member and a name, approve the request."""
        question = self.question
        has_offered = {(self.member, name) in grants for name in question.offered} == {True}
        return has_offered or (question.takes_grant and (self.member, question.name) in grants)


class Signature(Data, frozen=True):
    """When an answer was given, through what, and by whom, as far as the application says."""

    at: float
    via: str
    by: str = ""
    comment: str = ""


class Decided(Record, frozen=True, kw_only=True):
    """`step` is the request's id. One that has `expired` is a rejection that nobody gave."""

    type: DecisionType
    args: dict[str, Any] | None = None
    message: Any = None
    signatures: tuple[Signature, ...] = ()
    """The last is this decision's own. Those before it are approvals that did not suffice."""
    expired: bool = False
    signal: str = ""
    """The id of the signal that has ended a wait. Without one, a wait has `expired`."""

    @property
    def names(self) -> list[str]:
        return [signature.by for signature in self.signatures if signature.by]


class Withdrawn(Record, frozen=True, kw_only=True):
    """The request `step` no longer needs an answer."""


class Posted(Record, frozen=True, kw_only=True):
    """What a person has put in a run's inbox unasked. `step` is its id."""

    @property
    def id(self) -> str:
        return str(self.step)


class Sent(Posted, frozen=True, kw_only=True):
    """A message for the member or team at the path `to`. It may `interrupt` a model call."""

    text: str
    to: str = ""
    interrupt: bool = False


class Ordered(Posted, frozen=True, kw_only=True):
    """An order about these assignments of `member`. None are left of one that came too late."""

    action: Literal["stop", "retry"]
    member: str
    keys: tuple[str, ...] = ()


class Signalled(Posted, frozen=True, kw_only=True):
    """An event for one wait, sent `at` that Unix time."""

    event: str
    at: float
    payload: Any = None


class Delivered(Record, frozen=True, kw_only=True):
    """The message `id` is part of an assignment from `step` on."""

    id: str


class Charged(Record, frozen=True, kw_only=True):
    """Spending that no start mark stands for."""

    tool_calls: int = 0
    delegations: int = 0


class Noted(Record, frozen=True, kw_only=True):
    """A value that replay must not work out afresh. Watchers see it as `event`, if named."""

    value: Any = None
    event: str = ""


AnyRecord: TypeAlias = (
    RunStarted
    | RunEntered
    | RunEnded
    | MemberStarted
    | MemberEnded
    | ModelStarted
    | ModelFailed
    | ModelWaiting
    | Replied
    | CallStarted
    | CallSuspended
    | CallEnded
    | Requested
    | Decided
    | Withdrawn
    | Sent
    | Ordered
    | Signalled
    | Delivered
    | Charged
    | Noted
)


class Commit(Struct, frozen=True, gc=False):
    """Records that reached the store together.

    `parent` is the epoch of commit `seq - 1`, and `active` the run's working time so far.
    """

    epoch: int
    seq: int
    parent: int
    at: float
    active: float
    records: Sequence[AnyRecord]
