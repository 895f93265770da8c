"""What a formation works with."""

import copy
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, TypeVar

from victor.errors import ConfigurationError
from victor.journal.records import Noted
from victor.journal.steering import ACCEPTED
from victor.runtime.assigning import carry_out
from victor.runtime.assignment import Assignment, Participant, Result
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.bridge import call_user
from victor.runtime.briefing import Briefing
from victor.runtime.signals import Dismissed, MemberFailed, Parked, Scope
from victor.runtime.team import TeamRuntime, together
from victor.text import nearest

T = TypeVar("T")


class RunContext:
    """One team's view of a run. Resuming runs its formation again, and recorded steps return.

    Attributes:
        task: Text, or plain data.
        items: The list to work through, or None.
        members: The team's members, in order.
        details: The formation's own part of `team_output`, kept also when it fails.
    """

    def __init__(
        self,
        runtime: TeamRuntime,
        members: Sequence[Participant],
        task: Any,
        items: Sequence[Any] | None = None,
    ) -> None:
        self.task = task
        self.items = items
        self.members = tuple(members)
        self.details = runtime.details
        runtime.has_items = items is not None
        self._runtime = runtime
        self._by_id = {member.id: member for member in members}
        self._keys: set[str] = set()

    @property
    def reader(self) -> str:
        """Who gets the team's answer, for a `Briefing`."""
        outer: Briefing | None = self._runtime.defaults.get("briefing")
        return outer.reader if outer else "the user"

    def member(self, id: str) -> Participant:
        """Look a member up.

        Args:
            id: The member's id.

        Raises:
            ConfigurationError: The team has no such member.
        """
        if id not in self._by_id:
            raise ConfigurationError(f"There is no member {id!r}. {nearest(id, self._by_id)}")
        return self._by_id[id]

    async def ask(
        self, member: Participant, task: Any, *, key: str | None = None, **options: Any
    ) -> Result:
        """Give a member an assignment and wait for its answer. On a resume, recorded steps return.

        Args:
            member: One of `members`.
            task: Text, or plain data.
            key: The assignment's place in the formation, such as `round/2/critic`. It defaults to
                the member's id, and must be the same on every resume.
            **options: Chiefly `given` (texts by label), `role` (added to the instructions),
                `briefing` (a `Briefing`), `output` (a Pydantic class for the answer), `remember`
                (carry on the member's transcript), `follow_on` (the whole prompt for a member that
                remembers) and `after` (the results whose files it needs).

        Raises:
            MemberFailed: The assignment failed.
            ConfigurationError: Another assignment has this key.
        """
        place = f"{self._runtime.key}/{key or member.id}".lstrip("/")
        if place in self._keys:
            raise ConfigurationError(f"Two assignments have the key {place!r}. Give each its own.")
        self._keys.add(place)
        defaults = self._runtime.defaults
        tools = {t.name: t for t in (*defaults.get("tools", ()), *options.get("tools", ()))}
        settings = {**defaults, **options, "tools": [*tools.values()]}
        settings["after"] = options.get("after") or defaults.get("after", ())
        settings["peers"] = self.members if task is self.task else ()
        settings["briefing"] = self._briefing(options.get("briefing"))
        assignment = Assignment(task=task, **settings)

        def work() -> Awaitable[Result]:
            ctx = AssignmentContext(self._runtime, member, place, assignment.priority)
            return carry_out(ctx, member, assignment)

        try:
            self._runtime.outcomes[member.id] = result = await work()
        except MemberFailed as failure:
            self._runtime.outcomes[member.id] = failure
            # A transcript that outlives its assignment can only be rebuilt by a whole replay.
            if not assignment.remember:
                self._runtime.run.steering.restarts[place] = work
            raise
        return result

    async def attempt(
        self, member: Participant, task: Any, **options: Any
    ) -> Result | MemberFailed | None:
        """Like `ask`, but return a failure in place of raising it.

        Args:
            member: One of `members`.
            task: Text, or plain data.
            **options: Those of `ask`, with `key`.

        Returns:
            The result, the failure, or None if the member was dismissed.
        """
        try:
            return await self.ask(member, task, **options)
        except MemberFailed as failure:
            return failure
        except Dismissed as dismissed:
            if dismissed.scope is not self._runtime.scope:
                raise
            return None

    def tolerate(self, outcomes: Iterable[object], *, need: int = 0) -> None:
        """Go on without some failures for good. Call this before you build on their absence.

        Args:
            outcomes: What `attempt` returned. The failures among them are never tried again.
            need: How many must have succeeded. With fewer, this raises the failures, and a resume
                tries them again.
        """
        outcomes = list(outcomes)
        failures = [outcome for outcome in outcomes if isinstance(outcome, MemberFailed)]
        if failures and len(outcomes) - len(failures) < need:
            raise together(failures)
        if any(failure.key in self._runtime.run.steering.retried for failure in failures):
            raise Parked
        for failure in failures:
            if not self._runtime.run.journal.get(Noted, failure.key, ACCEPTED):
                self._runtime.run.journal.append(Noted(key=failure.key, step=ACCEPTED, value=True))

    async def gather(self, strands: Iterable[Awaitable[T]]) -> list[T]:
        """Run all at once. Unlike `asyncio.gather`, it abandons none when one fails or waits.

        Args:
            strands: Awaitables, such as calls of `ask`.

        Returns:
            Their results, in the order given.
        """
        return await self._runtime.gather(strands)

    def group(self) -> "RunContext":
        """This context, with assignments that `dismiss` can end apart from all others."""
        group = copy.copy(self)
        group._runtime = copy.copy(self._runtime)
        group._runtime.scope = Scope(self._runtime.scope)
        return group

    def dismiss(self) -> None:
        """Let this group's members start no further call, and withdraw their requests."""
        self._runtime.scope.close(Dismissed(self._runtime.scope))
        self._runtime.run.broker.unwind_closed()

    def note(self, key: str, value: T, *, event: str = "") -> T:
        """Record a value that depends on time, chance or the order of completion.

        Args:
            key: Its name, the same on every resume.
            value: Plain data.
            event: If given, watchers get an event of this kind.

        Returns:
            The value that was first recorded under `key`.
        """
        return self._runtime.note(key, value, event=event)

    def report(self, key: str, text: str, **progress: Any) -> None:
        """Tell watchers how the formation stands, with a `progress` event.

        Args:
            key: The report's name. Each is sent once, however often the run is resumed.
            text: One line.
            **progress: More plain data for the event.
        """
        self.note(f"progress/{key}", {"text": text, **progress}, event="progress")

    async def step(self, key: str, function: Callable[..., Any], /, *args: Any) -> Any:
        """Call a function and record its result, so that a resume returns that.

        Args:
            key: The step's name, the same on every resume.
            function: Blocking or async. It must be safe to repeat, since a crash may come before
                the record.
            *args: Its arguments.

        Returns:
            Its result, as plain data.
        """
        if noted := self._runtime.run.journal.get(Noted, self._runtime.key, key):
            return noted.value
        self._runtime.scope.check()
        with self._runtime.run.activity.working():
            return self.note(key, await call_user(function, *args))

    async def last_note(self, prefix: str) -> Any:
        """Return the last value that an earlier turn of the conversation noted, or None.

        Args:
            prefix: How the note's key begins.
        """
        if conversation := self._runtime.run.conversation:
            with self._runtime.run.activity.working():
                return await conversation.last_note(self._runtime.key, prefix)
        return None

    def _briefing(self, own: Briefing | None) -> Briefing | None:
        outer: Briefing | None = self._runtime.defaults.get("briefing")
        return own.within(outer) if own and outer else own or outer


def runtime_of(team: RunContext) -> TeamRuntime:
    """For Victor's own formations. Nothing in it is part of the public interface."""
    return team._runtime
