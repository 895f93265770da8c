"""What a model member has been told and has done, and what compactions have left of it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from langchain_core.messages import BaseMessage, HumanMessage

from victor.journal.records import Data
from victor.members.entries import Entry

BEGINNING = "[The conversation begins.]"
"""Comes before a first message that is a reply, which a provider may refuse."""

_SAID = "[What a person said in those steps, word for word, oldest first]"


class Summary(Data, frozen=True):
    """Stands for all the entries that a compaction reaches, but for those that are `kept`.

    It holds only after the same history: the conversation's first `messages`, which have this
    `digest`, and this many of the member's `assignments` in the same run.
    """

    text: str
    said: tuple[str, ...] = ()
    kept: tuple[str, ...] = ()
    messages: int = 0
    digest: str = ""
    assignments: int = 0


class Compaction(Data, frozen=True):
    """Summarises the entries up to the one named `through`, or else clears their results.

    `text` tells watchers what it did.
    """

    text: str
    through: str
    summary: Summary | None = None


Item: TypeAlias = Entry | Compaction


class Measure(NamedTuple):
    """The tokens that a provider counted in a request, and the transcript's size at the time."""

    tokens: int
    size: int


class Transcript:
    """Between compactions it only grows at its end. Sizes are in characters."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        """Those that are sent."""
        self.history: list[Entry] = []
        """All that were added, as they were."""
        self.remembered = 0
        """How many of `history` came before the member's first prompt in this run."""
        self.assignments = 0
        """How many of this run's assignments it holds."""
        self.size = 0
        self.measure: Measure | None = None
        self._messages: list[BaseMessage] = []
        self._built = 0
        """How many of the entries `_messages` holds, so that a turn adds only its own."""

    def __bool__(self) -> bool:
        return bool(self.entries)

    def extend(self, items: Iterable[Item]) -> None:
        for item in items:
            if isinstance(item, Compaction):
                self._compact(item)
                continue
            if item.request_tokens:
                self.measure = Measure(item.request_tokens, self.size)
            self.entries.append(item)
            self.history.append(item)
            self.size += item.size

    @property
    def messages(self) -> list[BaseMessage]:
        for entry in self.entries[self._built :]:
            self._messages += entry.messages
        self._built = len(self.entries)
        return with_opening(self._messages)

    def staying(self) -> list[Entry]:
        """The task and the latest prompt, without which the other entries make no sense."""
        prompt = next((entry for entry in reversed(self.entries) if entry.is_prompt), None)
        return [entry for entry in self.entries if entry.is_task or entry is prompt]

    def _compact(self, compaction: Compaction) -> None:
        ends = {entry.id: end for end, entry in enumerate(self.entries, 1)}
        # The entry may have been forgotten, or not read back.
        if end := ends.get(compaction.through):
            old = self.entries[:end]
            self.entries[:end] = new = _compacted(old, compaction.summary)
            staying = {*map(id, new)}
            for entry in old:
                if id(entry) not in staying:
                    entry.release()
            self.size = sum(entry.size for entry in self.entries)
            self._messages, self._built = [], 0


def with_opening(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    return [HumanMessage(BEGINNING), *messages] if messages[0].type == "ai" else [*messages]


def _compacted(entries: Sequence[Entry], summary: Summary | None) -> list[Entry]:
    if summary is None:
        return [entry.cleared for entry in entries]
    text = "\n\n".join([summary.text, _SAID, *summary.said]) if summary.said else summary.text
    kept = [entry for entry in entries if entry.id in summary.kept and not entry.is_summary]
    return [*kept, Entry.of_remark(text, entries[-1].id, is_summary=True, said=summary.said)]
