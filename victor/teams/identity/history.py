"""How the earlier visits of a node stand to the present one."""

from collections.abc import Sequence
from typing import Literal

from victor.runtime.node import NodeContext
from victor.teams.identity.checkpoints import Checkpoints, parent_of, source_of
from victor.teams.identity.records import Pointer, Position
from victor.teams.identity.submission import Submission

Relation = Literal["same", "beside", "undone"] | int
"""A number is the level of the graph that has moved to another checkpoint since."""


class VisitHistory:
    def __init__(self, node: NodeContext, submission: Submission) -> None:
        self._tasks = node.tasks
        self._submission = submission
        self._checkpoints = Checkpoints(node)
        self.positions = tuple(
            Position(task.namespace, task.checkpoint["id"], task.step, task.id, task.attempt)
            for task in node.tasks
        )
        self.updated: set[str] = set()
        """The checkpoints that `update_state` was applied to after the `previous` visit."""

    def relation(self, pointer: Pointer) -> Relation:
        """A visit is `undone` if it belongs to an earlier invocation, or attempt of a node."""
        if pointer.invocation != self._submission.invocation.token:
            return "undone"
        is_retry = False
        for level, (now, then) in enumerate(zip(self.positions, pointer.positions, strict=False)):
            if now.namespace != then.namespace:
                # Each call of a subgraph has a namespace of its own, and so has each retry of one.
                return "undone" if is_retry else "beside"
            if now.checkpoint != then.checkpoint:
                return level
            if then.task and now.task != then.task:
                return "beside"
            is_retry = now.attempt != then.attempt
        return "same"

    async def previous(self, pointers: Sequence[Pointer]) -> Pointer | None:
        """The latest of `pointers` from which the graph went on to come here, as in a loop."""
        levels = [(level, p) for p in pointers if isinstance(level := self.relation(p), int)]
        for level in sorted({level for level, _ in levels}, reverse=True):
            if found := await self._previous(level, [p for at, p in levels if at == level]):
                return found
        return None

    async def was_updated_since(self, pointer: Pointer) -> bool:
        root = self._tasks[0]
        async for saved in self._checkpoints.ancestry(root.namespace, root.start):
            if saved.checkpoint["id"] <= pointer.positions[0].checkpoint:  # Ids sort by time.
                break
            if source_of(saved) == "update":
                return True
        return False

    async def _previous(self, level: int, pointers: Sequence[Pointer]) -> Pointer | None:
        task = self._tasks[level]
        earlier = [p for p in pointers if p.positions[level].step < task.step]
        for pointer in reversed(earlier):
            # A step that was finished before a crash is applied without a further visit.
            was_applied = pointer.positions[level].checkpoint == task.start and task.follows_a_step
            if pointer.order in self._submission.passed or was_applied:
                return pointer
        earlier.sort(key=lambda pointer: pointer.positions[level].step)
        step = None
        async for saved in self._checkpoints.ancestry(
            task.namespace, task.start if earlier else ""
        ):
            is_first, step = step is None, saved.metadata["step"]
            while earlier and (then := earlier[-1].positions[level]).step >= step:
                pointer = earlier.pop()
                is_child = then.step == step and parent_of(saved) == then.checkpoint
                # Under `durability="exit"`, the steps between two checkpoints are not stored.
                if source_of(saved) == "loop" if is_child else then.step > step and not is_first:
                    return pointer
            if source_of(saved) == "update":
                self.updated.add(parent_of(saved))
            if not earlier:
                break
        # The rest lie before the oldest checkpoint that has not been pruned.
        return earlier[-1] if earlier and step is not None else None
