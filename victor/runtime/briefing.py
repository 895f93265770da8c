"""What a member is told of its place in a team, and how it says that it cannot go on."""

import re
from dataclasses import dataclass, replace

_BLOCKED = re.compile(r"<blocked>(.*?)(</blocked>|\Z)", re.DOTALL | re.IGNORECASE)
_SENTENCE_ENDS = (".", "!", "?", "\n")
_HOW_TO_BLOCK = "Only if you cannot do your part at all, reply with <blocked>the reason</blocked>."

UNBLOCKED = "The run was resumed, so what blocked you may have been put right. Try again."


@dataclass(frozen=True, kw_only=True)
class Briefing:
    """Tells a model or an agent how it fits into its team. Functions are not briefed.

    All but `task` goes into the system prompt. Keep those parts the same from turn to turn, and
    among members with the same instructions, so that a provider can cache them.

    Attributes:
        part: What the member is to do, in full sentences.
        reader: Who gets its answer, as a noun phrase. `RunContext.reader` gets the team's.
        done: What counts as done, in full sentences.
        task: The team's task, where the member has been given another. None also withholds the
            task of any team that this one is nested in.
        heading: What the member's own prompt is called, where it follows `task`.
        can_block: Whether the member may end as blocked in place of answering.
    """

    part: str
    reader: str
    done: str = ""
    task: str | None = ""
    heading: str = "For you"
    can_block: bool = True

    @property
    def text(self) -> str:
        parts = ["You work in a team.", self.part, f"Your answer goes to {self.reader}.", self.done]
        return " ".join(filter(None, [*parts, _HOW_TO_BLOCK if self.can_block else ""]))

    def within(self, outer: "Briefing") -> "Briefing":
        """This briefing, for a member of a nested team that was itself given `outer`."""
        told = " ".join(filter(None, [outer.part, outer.done]))
        part = f'{self.part} Your team works in a larger one, and was told: "{told}"'
        task = None if self.task is None else outer.task or self.task
        return replace(self, part=part, task=task)


def blocking_reason(answer: object) -> str | None:
    """Why a briefed member is blocked, if its `answer` begins or ends by saying so."""
    text = answer.strip().strip("`").strip() if isinstance(answer, str) else ""
    found = _BLOCKED.search(text)
    if not found:
        return None
    # A tag that is never closed counts only where it opens a sentence and the reason follows.
    before = text[: found.start()].rstrip(" ")
    is_sentence = before.endswith(_SENTENCE_ENDS) and found[1][:1].strip()
    if found.start() == 0 or (found.end() == len(text) and (found[2] or is_sentence)):
        return f"it is blocked: {found[1].strip() or 'it gave no reason.'}"
    return None
