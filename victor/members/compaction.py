"""Keeps a member's requests near its working size. `adr/context.md` gives the reasons."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, takewhile

from victor.journal.plain import plain
from victor.members.entries import Entry
from victor.members.reading import TRANSCRIPT
from victor.members.steps import COMPACTION, compactions_before
from victor.members.transcript import Compaction, Summary, Transcript
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.excerpts import CUT_MARK
from victor.text import shorten

MOST_CHARACTERS_PER_TOKEN = 5
"""A provider that reports fewer tokens than this allows has not counted the whole request."""

_WORKING_TOKENS = 80_000
_WORKING_SHARE = 0.6
_FULL_SHARE = 0.85
"""Of the context. The rest is for the reply."""
_CHARACTERS_PER_TOKEN = 3
"""Until the provider has reported a request's size."""
_AFTER_OVERFLOW = 0.75
_RECENT = 0.125
_TOO_MUCH_LEFT = 0.5
_WORTH_CLEARING = 0.1
_LONGEST_SUMMARY = 0.125
"""These four are shares of the room."""

_REQUEST = (
    "Stop and write a summary of your work so far, in at most {words} words. It will take the "
    "place of your earlier steps, and you will go on from it. Keep what you found and decided, "
    "what you changed, what failed and what is left to do, with exact names and figures. "
    "Reply with the summary alone, and call no tool."
)
_SUMMARISED = "[Your earlier steps are taken out here to save room.{}]"
_HOW_TO_READ = f" To read or search them, call {CUT_MARK}'{TRANSCRIPT}')."


def working_size(context_tokens: int, chosen: int | None) -> int:
    """The tokens past which a request is compacted."""
    default = min(_WORKING_TOKENS, int(context_tokens * _WORKING_SHARE))
    return min(chosen or default, int(context_tokens * _FULL_SHARE))


@dataclass(frozen=True)
class CompactionPlan:
    """To compact the `old` entries, with which a transcript begins."""

    old: Sequence[Entry]
    kept: Sequence[Entry]
    needs_summary: bool
    longest_summary: int
    longest_said: int

    @property
    def request(self) -> str:
        return _REQUEST.format(words=min(max(self.longest_summary // 10, 20), 1500))


class Compactor:
    """Serves one assignment. Sizes are in characters, unless they are named as tokens."""

    def __init__(
        self, ctx: AssignmentContext, context_tokens: int, working_tokens: int | None
    ) -> None:
        self._ctx = ctx
        self._context_tokens = context_tokens
        self._working_tokens = working_size(context_tokens, working_tokens)
        self.ceiling = math.inf
        """For all but the task, once the provider has refused a request as too large."""

    def plan(
        self, transcript: Transcript, overhead: int, *, overflowed: bool
    ) -> CompactionPlan | None:
        """None if the request is small enough, or if nothing would make it much smaller.

        `overhead` is the size of the system messages and the tools.
        """
        per_token, unseen_tokens = _calibrated(transcript, overhead)
        tokens = (overhead + transcript.size) / per_token + unseen_tokens
        if tokens <= self._working_tokens and not overflowed and transcript.size <= self.ceiling:
            return None
        staying = transcript.staying()
        size = transcript.size - sum(entry.size for entry in staying)
        if overflowed:
            self.ceiling = size * _AFTER_OVERFLOW
        working, taken = self._working_tokens * per_token, tokens * per_token - size
        free = min(self._context_tokens * per_token * _FULL_SHARE - taken, self.ceiling)
        # A long task, or much that a person has said, still leaves some room to work in.
        least = min(working, max(free, working / 4), self.ceiling) / 2
        others = _without(transcript.entries, staying)
        longest_said = max(free - least, 0)
        said = min(_said_size(others), longest_said)
        room = max(min(working - taken, free) - said, least)
        if size - said <= room:
            return None
        unread = 1 if overflowed else _count_unread(transcript.entries)
        old = _before_recent(transcript.entries, room * _RECENT, unread)
        moving = _without(old, staying)
        left = sum(entry.cleared.size for entry in moving)
        saves_little = sum(entry.size for entry in moving) - left <= room * _WORTH_CLEARING
        is_enough = left - min(_said_size(moving), said) <= room * _TOO_MUCH_LEFT
        needs_summary = not is_enough or (overflowed and saves_little)
        if all(entry.is_summary for entry in moving) or (saves_little and not needs_summary):
            return None
        longest_summary = max(room * _LONGEST_SUMMARY, 200)
        return CompactionPlan(old, staying, needs_summary, int(longest_summary), int(longest_said))

    def next_step(self, turn: int) -> str:
        done = sum(1 for _ in compactions_before(self._ctx.journal, self._ctx.key, turn))
        return f"{COMPACTION}{turn}/{done}"

    def clear(self, turn: int, plan: CompactionPlan) -> Compaction:
        count = sum(len(entry.results) for entry in plan.old)
        text = f"cleared {count} old tool results from its context; it can read them again"
        return self._recorded(turn, Compaction(text, plan.old[-1].id))

    def summarise(
        self, turn: int, plan: CompactionPlan, written: str, assignments: int, *, can_read: bool
    ) -> Compaction:
        """`written` is the model's summary, or empty if it gave none."""
        kept, gone = {entry.id for entry in plan.kept}, _without(plan.old, plan.kept)
        said = [words for entry in gone for words in entry.said if words]
        quoted = _latest(said, plan.longest_said)
        notice = _how_to_find(can_read, has_all_said=len(quoted) == len(said))
        # A summary that is somewhat longer than was asked for is still worth its room.
        parts = [notice, written and f"[Your summary of them]\n{written.strip()}"]
        text = shorten("\n\n".join(filter(None, parts)), len(notice) + 3 * plan.longest_summary)
        conversation = self._ctx.run.conversation
        length = conversation.length if conversation else 0
        digest = (conversation and conversation.digest(length)) or ""
        summary = Summary(text, quoted, tuple(sorted(kept)), length, digest, assignments - 1)
        told = f"summarised {len(gone)} earlier steps to keep its context small"
        if not written:
            told = f"set {len(gone)} earlier steps aside, since it could get no summary of them"
        return self._recorded(turn, Compaction(told, plan.old[-1].id, summary))

    def _recorded(self, turn: int, compaction: Compaction) -> Compaction:
        self._ctx.note(self.next_step(turn), plain(compaction), event="compaction")
        return compaction


def _calibrated(transcript: Transcript, overhead: int) -> tuple[float, float]:
    """The characters in a token, and the tokens that no text accounts for, as in a long PDF."""
    if transcript.measure is None:
        return _CHARACTERS_PER_TOKEN, 0
    tokens, size = transcript.measure.tokens, overhead + transcript.measure.size
    per_token = min(max(size / tokens, 1), MOST_CHARACTERS_PER_TOKEN)
    return per_token, max(tokens - size, 0)


def _count_unread(entries: Sequence[Entry]) -> int:
    """The model has yet to read the last step, and the messages that have come since."""
    return 1 + sum(1 for _ in takewhile(lambda entry: entry.is_message, reversed(entries)))


def _before_recent(entries: Sequence[Entry], size: float, least: int) -> Sequence[Entry]:
    """All but the latest entries: those that fit `size`, or else `least` of them."""
    since_summary = takewhile(lambda entry: not entry.is_summary, reversed(entries))
    sizes = accumulate(entry.size for entry in since_summary)
    return entries[: -max(sum(total <= size for total in sizes), least)]


def _without(entries: Iterable[Entry], others: Iterable[Entry]) -> list[Entry]:
    identities = {*map(id, others)}
    return [entry for entry in entries if id(entry) not in identities]


def _said_size(entries: Iterable[Entry]) -> int:
    return sum(len(words) for entry in entries for words in entry.said)


def _latest(texts: Sequence[str], size: int) -> tuple[str, ...]:
    """As many as fit `size`, the later ones first. One that is too long crowds no other out."""
    chosen = []
    for text in reversed(texts):
        if len(text) <= size:
            chosen.append(text)
            size -= len(text)
    return tuple(reversed(chosen))


def _how_to_find(can_read: bool, *, has_all_said: bool) -> str:
    missing = "" if has_all_said else " Not all that a person said in them could be quoted."
    return _SUMMARISED.format(missing + (_HOW_TO_READ if can_read else ""))
