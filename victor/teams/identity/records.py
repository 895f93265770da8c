"""What a thread stores about its inputs and about the visits of its teams' nodes."""

import msgspec

from victor.journal.records import Data


class Invocation(Data, frozen=True, kw_only=True):
    token: str
    """The version that LangGraph gave the input, by which a resume is known to belong to it."""
    submission: str
    input: str | None = None
    """The input's fingerprint, or None where the graph has not kept the input."""
    start: str = ""
    """The checkpoint that the input was applied to."""
    given: tuple[str, ...] = ()
    """The keys that the caller wrote, with the input or by `update_state` before it."""
    overtaken: dict[str, str] = msgspec.field(default_factory=dict)
    """By key, fingerprints of the state as the last unfinished invocation before it left it."""
    after_question: bool = False
    """The invocation before had stopped at an interrupt, with every team's answer given."""
    after_end: bool = False
    """The invocation before had reached the graph's end, although it left a run unfinished."""
    behind: tuple[str, ...] = ()
    """Submissions that the thread left for this earlier one, and whose runs may be unfinished."""
    replayed: bool = False


class Position(Data, frozen=True, array_like=True):
    """Where one of the graphs around a team stood."""

    namespace: str
    checkpoint: str
    step: int
    task: str = ""
    attempt: int = 1


class RequestMark(Data, frozen=True, kw_only=True, array_like=True):
    """Finds the human message that began a run again, in a conversation that has grown since."""

    id: str = ""
    index: int
    text: str
    """Its fingerprint."""
    followers: int = 0
    """How many messages earlier nodes had added after it."""
    recent: tuple[str, ...]
    """The fingerprints of the conversation's last few messages."""
    system: str
    """One fingerprint for all its system messages."""

    @property
    def key(self) -> str | int:
        """Tells the message from others with the same words."""
        return self.id or self.index


class Pointer(Data, frozen=True, kw_only=True, array_like=True):
    run: str
    thread: str
    order: int
    slot: str
    """Covers the node and its task. Only visits with the same slot can share a run."""
    rank: int
    """The run's number among those of its slot."""
    place: str = ""
    """Covers the node and its `Send` branch, whatever the task."""
    invocation: str
    positions: tuple[Position, ...]
    request: RequestMark | None = None
    facts: dict[str, str] | None = None
    """Fingerprints of the state and the context, by key."""


class Taken(Data, frozen=True, kw_only=True):
    """A node began a run on the value of its `task` or `items` key."""

    run: str
    thread: str
    submission: str = ""
    invocation: str = ""
    version: str = ""
    message: str = ""
    """Stands for the last human message of that time."""
    with_items: bool = False
