"""Notices a member that makes the same calls again and gets nowhere."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from victor.journal.plain import as_text
from victor.journal.records import CallEnded, ToolCall
from victor.text import shorten

PATIENCE = 3
"""How often a member may give an unusable answer in a row, or make one futile call."""
MOST_REPEATS = 5
POLLING_SECONDS = 5.0
"""Calls that take this long are taken for a wait, in which something may yet change."""
SHOWN_RESULT = 500

_WARNINGS = 2
_SHOWN = 200


class RepeatCheck(NamedTuple):
    warning: str = ""
    """For the model."""
    reason: str = ""
    """Why the member must stop, if it must."""


class Repeats:
    """Serves one assignment, in which a call may give one result `most` times with no news."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._seen: set[tuple[str, int]] = set()
        self._same: Counter[tuple[str, int]] = Counter()
        """Since the last call or result that was new."""
        self._futile: Counter[tuple[str, str]] = Counter()

    def judge(
        self, pairs: Sequence[tuple[ToolCall, CallEnded]], *, has_waited: bool
    ) -> RepeatCheck:
        """Take in the calls of one turn."""
        made = [(f"{call.name}({as_text(call.args)})", ended) for call, ended in pairs]
        if reason := self._futility(made):
            return RepeatCheck(reason=reason)
        keys = [(call, hash(as_text(ended.result))) for call, ended in made]
        if has_waited or not self._seen.issuperset(keys):
            self._same.clear()
        self._seen.update(keys)
        self._same.update(dict.fromkeys(keys, 1))
        most = max(keys, key=self._same.__getitem__)
        call, count = shorten(most[0], _SHOWN), self._same[most]
        if count >= self._most:
            return RepeatCheck(
                reason=f"it called {call} {count} times with the same result. "
                "If it is meant to poll, raise its max_repeats."
            )
        if count < max(self._most - _WARNINGS, 2):
            return RepeatCheck()
        return RepeatCheck(
            f"[{call} has now given this same result {count} times, and you will be stopped at "
            f"{self._most}. Do something else, or give your answer. If you are waiting for a "
            f"change, wait at least {POLLING_SECONDS:g} seconds between checks.]"
        )

    def forgive(self) -> None:
        self._same.clear()
        self._futile.clear()

    def _futility(self, made: Sequence[tuple[str, CallEnded]]) -> str:
        """Errors are forgotten once some call succeeds. Rejections never are."""
        if any(ended.status == "ok" for _, ended in made):
            for key in [key for key in self._futile if key[0] == "error"]:
                del self._futile[key]
        futile = {(str(end.status), call): end for call, end in made if end.status != "ok"}
        for key, ended in futile.items():
            self._futile[key] += 1
            if self._futile[key] >= PATIENCE:
                call, result = shorten(key[1], _SHOWN), shorten(as_text(ended.result), SHOWN_RESULT)
                return f"it repeated {call} {PATIENCE} times in vain. {result}"
        return ""
