"""Checks that a graph which resumes takes up the answers that it was given.

Of a graph that a tool or a node's code invokes, Victor sees only what it reads from the
checkpointer and writes to it. So that is where every graph is checked.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, RESUME

from victor.calls.caller import Caller
from victor.calls.gate import Gate
from victor.calls.history import changed
from victor.compat.interception import interceptor
from victor.journal.records import Noted


class ResumeCheck:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._ctx = caller.ctx
        self._gates: dict[str, Gate] = {}
        """By namespace, the code that has resumed a graph which is yet to store anything."""
        self._reviews: dict[str, Gate | None] = {}
        """The tasks that have decisions to read, each with any code that invoked its graph."""

    def loaded(self, namespace: str, saved: CheckpointTuple) -> None:
        """Call this in the context of the code that reads the checkpoint."""
        found = interceptor.get()
        gate = found if isinstance(found, Gate) and found.ctx is self._ctx else None
        tasks: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        for task, channel, value in saved.pending_writes or ():
            tasks[task][channel] = value
        for task, writes in tasks.items():
            for pause in writes.get(INTERRUPT, ()) if _is_unfinished(writes) else ():
                if not self._ctx.get(Noted, f"answered/{pause.id}"):
                    continue
                if isinstance(pause.value, dict) and "action_requests" in pause.value:
                    self._reviews[task] = gate
                if gate:
                    self._gates[namespace] = gate
                    gate.owed[namespace] = changed(self._ctx, "no longer has an inner node")

    def storing(
        self, namespace: str, task: str = "", path: str = "", writes: Sequence[Any] = ()
    ) -> None:
        """Raises `TeamChangedError` once a review has finished without reading its decisions."""
        if gate := self._gates.pop(namespace, None):
            del gate.owed[namespace]
        # The tasks around a review hold its interrupt too, and never read the answer.
        if task in self._reviews and path.endswith(".after_model"):
            gate, written = self._reviews.pop(task), dict(writes)
            if RESUME not in written and not _is_unfinished(written):
                self._caller.changed = changed(self._ctx, "no longer asks in the review")
                if gate:
                    gate.abort(self._caller.changed)
        if self._caller.changed:
            raise self._caller.changed


def _is_unfinished(writes: dict[str, Any]) -> bool:
    return writes.keys() <= {INTERRUPT, RESUME, ERROR}
