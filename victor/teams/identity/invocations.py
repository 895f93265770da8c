"""Whether a call of the graph resumes an input, repeats it, or replaces it."""

import secrets
from collections.abc import Awaitable, Callable

from langgraph.checkpoint.base import Checkpoint, CheckpointTuple
from langgraph.constants import START
from msgspec.structs import replace

from victor.compat.tasks import GraphTask, input_version
from victor.journal.pages import Pages, numbered, page_name
from victor.journal.plain import decode, encode
from victor.teams.answers import requests
from victor.teams.identity.checkpoints import Checkpoints, parent_of, source_of
from victor.teams.identity.fingerprints import fields_of, fingerprint, input_fingerprint
from victor.teams.identity.records import Invocation
from victor.text import digest


def token_of(checkpoint: Checkpoint) -> str:
    return digest(input_version(checkpoint))


class InvocationLog:
    """The invocations of a thread that reached a team, in order."""

    def __init__(self, pages: Pages, namespace: str) -> None:
        self._pages = pages
        self._page = page_name("inputs", digest(namespace))

    async def last(self) -> tuple[int, Invocation | None]:
        """The latest with its number, which counts from 1."""
        if data := await self._pages.last(self._page):
            return decode(data, tuple[int, Invocation])
        return 0, None

    async def find(self, token: str) -> Invocation | None:
        stored = reversed((await self._pages.read(self._page)).values())
        every = (decode(data, tuple[int, Invocation])[1] for data in stored)
        return next((invocation for invocation in every if invocation.token == token), None)

    async def add(self, number: int, invocation: Invocation) -> bool:
        """False if another caller has added another under that number."""
        offer = encode((number, invocation))
        return await self._pages.claim(self._page, numbered(number), offer) == offer


async def invocation_of(
    root: GraphTask,
    last: Invocation | None,
    log: InvocationLog,
    checkpoints: Checkpoints,
    has_unfinished_run: Callable[[Invocation], Awaitable[bool]],
) -> Invocation:
    """The invocation that the call of `root`'s graph belongs to. That may be `last` itself."""
    token = token_of(root.checkpoint)
    input, start = root.input, root.start
    if input is None:
        if last and last.token == token:
            return last
        if last and (earlier := await log.find(token)):
            behind = {*last.behind, last.submission} - {earlier.submission}
            replayed = last.replayed or earlier.submission != last.submission
            return replace(earlier, behind=tuple(sorted(behind)), replayed=replayed)
        input, start = await beginning_of(checkpoints, root.namespace, start, token)
    mark = None if input is None else input_fingerprint(input)
    # Versions that only count can recur on another branch of the thread.
    if last and (last.token, last.input) == (token, mark):
        return last

    end, updated = await _last_step(checkpoints, root.namespace, start)
    given = {*updated, *map(str, fields_of(input) or ())}
    new = Invocation(
        token=token,
        submission=secrets.token_hex(8),
        input=mark,
        start=start,
        given=tuple(sorted(given)),
        overtaken=(last.overtaken if last else {}) | _left_unfinished(root, end),
    )
    if last is None or (mark and last.input and mark != last.input):
        return new
    is_unfinished = await has_unfinished_run(last)
    # Under `durability="exit"`, an empty checkpoint is stored just before a thread's first.
    is_empty = end is not None and not end.checkpoint["channel_versions"]
    if last.start == start or is_empty or not last.token:
        # The last one left no checkpoint, is still running, or is on another branch.
        is_repeat = is_unfinished or (root.starts_at_head and bool(last.token))
    else:
        reached = await _through_repeats(root, checkpoints, end, last.token, mark)
        is_repeat = reached is not None and (is_unfinished or root.has_work_at(reached.checkpoint))
    if not is_repeat:
        return new
    return replace(
        new,
        submission=last.submission,
        given=tuple(sorted(given | {*last.given})),
        after_question=not is_unfinished and end is not None and _has_asked(root, end),
        after_end=end is not None and not root.has_work_at(end.checkpoint),
        behind=last.behind,
        overtaken=last.overtaken,
    )


def _has_asked(root: GraphTask, end: CheckpointTuple) -> bool:
    """Whether the graph stopped at `end` for an interrupt or a breakpoint of its own."""
    writes = [(key, value) for _, key, value in end.pending_writes or ()]
    if root.breaks_at(end.checkpoint) and "__error__" not in dict(writes):
        return True
    # A pause for approval is no question to the user, even once its run has been abandoned.
    return any(key == "__interrupt__" and not requests({key: value}) for key, value in writes)


async def beginning_of(
    checkpoints: Checkpoints, namespace: str, id: str, token: str
) -> tuple[object, str]:
    """The input of the invocation `token`, and the checkpoint that it was applied to.

    `id` is one of its checkpoints. The input is None if it was pruned, or was never stored, as
    under `durability="exit"`.
    """
    async for saved in checkpoints.ancestry(namespace, id):
        if token_of(saved.checkpoint) != token:
            return None, saved.checkpoint["id"]
        if source_of(saved) == "input":
            return saved.checkpoint["channel_values"].get(START), parent_of(saved)
    return None, ""


async def _last_step(
    checkpoints: Checkpoints, namespace: str, id: str
) -> tuple[CheckpointTuple | None, set[str]]:
    """Where the graph itself last stopped, and the keys that `update_state` has written since."""
    head, end = None, None
    async for saved in checkpoints.ancestry(namespace, id):
        head = head or saved
        if source_of(saved) != "update":
            end = saved
            break
    before = end.checkpoint["channel_versions"] if end else {}
    after = head.checkpoint["channel_versions"] if head else {}
    return end, {key for key, version in after.items() if before.get(key) != version}


def _left_unfinished(root: GraphTask, end: CheckpointTuple | None) -> dict[str, str]:
    if end is None or not root.has_work_at(end.checkpoint):
        return {}
    values = end.checkpoint["channel_values"].items()
    return {key: fingerprint(value) for key, value in values if ":" not in key}


async def _through_repeats(
    root: GraphTask,
    checkpoints: Checkpoints,
    end: CheckpointTuple | None,
    token: str,
    mark: str | None,
) -> CheckpointTuple | None:
    """The end of the invocation `token`, if only unfinished repeats of the input lie between.

    Those are in no log, since they stopped before they reached a team.
    """
    while end and (between := token_of(end.checkpoint)) != token:
        input, start = await beginning_of(
            checkpoints, root.namespace, end.checkpoint["id"], between
        )
        is_other = input is not None and input_fingerprint(input) != mark
        if is_other or not root.has_work_at(end.checkpoint):
            return None
        end, _ = await _last_step(checkpoints, root.namespace, start)
    return end
