"""A `task` and `items` stay in a thread's state. Once done or overtaken, they are spent."""

from typing import Any

from langchain_core.messages import convert_to_messages

from victor.journal.pages import numbered, page_name
from victor.journal.plain import decode, encode
from victor.runtime.node import NodeContext
from victor.teams.identity import format1
from victor.teams.identity.facts import holds, origin_of
from victor.teams.identity.fingerprints import fingerprint
from victor.teams.identity.records import Pointer, Taken
from victor.teams.identity.submission import Submission, journal_of
from victor.teams.state import Keys, TeamInput, last_human, values_of
from victor.text import digest


class TaskKeys:
    """The keys that hold the task and the items of `job`, which is read with none of them spent."""

    def __init__(
        self, node: NodeContext, submission: Submission, keys: Keys, job: TeamInput
    ) -> None:
        self._node = node
        self._pages = node.pages
        self._submission = submission
        self._keys = keys
        self._job = job
        state = values_of(node.state)
        filled = {keys.task: job.task and not job.messages, keys.items: job.items}
        self._values: dict[str, Any] = {k: state[k] for k, has in filled.items() if k and has}
        self._messages = (self._values and state.get(keys.messages)) or ()

    async def spent(self) -> set[str]:
        given, tasks = self._submission.invocation.given, self._node.tasks
        origins = {key: origin_of(key, value, tasks, given) for key, value in self._values.items()}
        spent = set()
        for key, origin in origins.items():
            taken = await self._taken(key) if origin != "written" or self._messages else None
            if origin != "written" and self._is_overtaken(key):
                spent.add(key)
            if taken is None:
                continue
            has_new_message = self._message() not in ("", taken.message)
            has_new_partner = any(o == "written" for k, o in origins.items() if k != key)
            if taken.invocation == self._submission.invocation.token:
                is_untouched = taken.version == self._version(key)
                is_spent = has_new_message and is_untouched and await self._is_finished(taken)
            elif origin == "written" or taken.submission == self._submission.invocation.submission:
                is_spent = False
            elif has_new_partner:
                # A task that came with items is an instruction for each, and serves new ones too.
                is_spent = not (key == self._keys.task and taken.with_items)
            else:
                is_spent = has_new_message or (
                    origin == "left over" and await self._is_finished(taken)
                )
            if is_spent:
                spent.add(key)
        return spent

    async def note(self, pointer: Pointer, spent: set[str]) -> None:
        """Record that the run of `pointer` has taken the values that are not `spent`."""
        submission, used = self._submission, self._values.keys() - spent
        for key in used:
            if holds(self._node.task, key, self._values[key]):
                taken = Taken(
                    run=pointer.run,
                    thread=pointer.thread,
                    submission=submission.invocation.submission,
                    invocation=pointer.invocation,
                    version=self._version(key),
                    message=self._message(),
                    with_items=self._keys.items in used,
                )
                place = numbered(submission.number, pointer.order)
                await self._pages.put(self._page(key), place, encode(taken))

    async def _taken(self, key: str) -> Taken | None:
        if data := await self._pages.last(self._page(key)):
            return decode(data, Taken)
        for job in (self._job, TeamInput(self._job.task), TeamInput("", self._job.items)):
            has_key = job.items if key == self._keys.items else job.task
            if has_key and (run := await format1.last_run(self._pages, self._node, job)):
                is_current = any(pointer.run == run for pointer in self._submission.pointers)
                return (
                    None
                    if is_current
                    else Taken(run=run, thread=self._pages.thread, with_items=bool(job.items))
                )
        return None

    def _is_overtaken(self, key: str) -> bool:
        """Whether a message has cut short the input that brought `key`, wherever it stood."""
        invocation, root = self._submission.invocation, self._node.tasks[0]
        has_message = self._message() and root.was_written(self._keys.messages or "")
        is_left = invocation.overtaken.get(key) == fingerprint(self._values[key])
        return bool(is_left and has_message)

    async def _is_finished(self, taken: Taken) -> bool:
        ended = (await journal_of(self._pages, taken)).view.ended
        return bool(ended and ended.final and ended.status != "superseded")

    def _message(self) -> str:
        messages = convert_to_messages(self._messages)
        index = last_human(messages)
        return "" if index is None else fingerprint(messages[index].id or index, messages[index])

    def _version(self, key: str) -> str:
        return digest(self._node.tasks[0].checkpoint["channel_versions"].get(key))

    def _page(self, key: str) -> str:
        return page_name("taken", digest(self._node.path, key, fingerprint(self._values[key])))
