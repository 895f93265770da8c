"""All at once and blind to each other, on the task or on one item each."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from victor.errors import ConfigurationError
from victor.formations.base import Formation, MemberChange, introduce, require_member
from victor.formations.items import each_item
from victor.runtime.assignment import Result, labelled
from victor.runtime.briefing import Briefing
from victor.runtime.context import RunContext
from victor.runtime.limits import require_number
from victor.runtime.signals import MemberFailed
from victor.yielding import paced


@dataclass(frozen=True, kw_only=True)
class Parallel(Formation):
    """All members work at once, and none sees another's work.

    Given `items`, it deals them out to the members in turn. The answer is every output, or else the
    aggregator's.

    Args:
        aggregator: The id of a member who combines the others' outputs.
        min_successes: How many outputs are enough to go on with. By default, all are needed.

    Raises:
        ConfigurationError: `min_successes` is less than 1.
    """

    takes_items: ClassVar[bool] = True

    aggregator: str | None = None
    min_successes: int | None = None

    def __post_init__(self) -> None:
        if self.min_successes is not None:
            require_number("min_successes", self.min_successes, 1)

    def roles(self, members: Sequence[str]) -> dict[str, str]:
        if self.aggregator is None:
            return {}
        if len(members) < 2:
            raise ConfigurationError("An aggregator needs at least one other member.")
        return {"aggregator": require_member("aggregator", self.aggregator, members)}

    def allows(self, change: MemberChange) -> bool:
        """Items are dealt out by the number of workers, and an aggregator has read them all."""
        is_open = not (change.has_items or change.has_answered or self.aggregator in change.started)
        return is_open and change.started <= {*change.new}

    async def run(self, team: RunContext) -> Result | str:
        outcomes = await self._fan_out(team)
        team.tolerate(outcomes.values(), need=self.min_successes or len(outcomes))
        texts = {label: _text(outcome) async for label, outcome in paced(outcomes.items())}
        if self.aggregator is None:
            return labelled(texts)
        team.report("aggregate", f"{self.aggregator} combines {len(texts)} outputs")
        results = [outcome for outcome in outcomes.values() if isinstance(outcome, Result)]
        task = team.task or "Combine these results."
        briefing = Briefing(
            part="Others worked on the task apart, and their outputs follow it. Combine them.",
            reader=f"{team.reader}, who sees nothing else",
            done="Give one whole answer. Say where the outputs disagree, or one is missing.",
        )
        aggregator = team.member(self.aggregator)
        return await team.ask(
            aggregator, task, given=texts, after=results, role="", briefing=briefing
        )

    async def _fan_out(self, team: RunContext) -> dict[str, Result | MemberFailed | None]:
        workers = [member for member in team.members if member.id != self.aggregator]
        count = len(workers if team.items is None else team.items)
        if (self.min_successes or 0) > count:
            raise ConfigurationError(
                f"min_successes={self.min_successes} cannot be met by {count} outputs."
            )
        attempt = partial(team.attempt, briefing=self._briefing(team))
        if team.items is None:
            team.report("start", f"{count} at once")
            outcomes = await team.gather(attempt(worker, team.task) for worker in workers)
            return {worker.id: outcome for worker, outcome in zip(workers, outcomes, strict=True)}

        async def work(number: int, item: Any) -> Result | MemberFailed | None:
            worker = workers[(number - 1) % len(workers)]
            return await attempt(worker, item, key=f"item/{number}/{worker.id}")

        return {f"item {n}": outcome for n, outcome in enumerate(await each_item(team, work), 1)}

    def _briefing(self, team: RunContext) -> Briefing | None:
        """It names no worker, so that all share a provider's cache of it."""
        if len(team.members) == 1:
            return None
        part = "Others work on the task at the same time, and none sees another's work."
        if team.items is not None:
            part = "You get one item of a list, and others get the rest."
        reader = f"{team.reader}, beside theirs"
        if self.aggregator:
            reader = f"{introduce(team.member(self.aggregator))}, who combines it with theirs"
        done = "If your instructions give you a part, do only that. Your answer must stand alone."
        return Briefing(part=part, reader=reader, done=done)


def _text(outcome: Result | MemberFailed | None) -> str:
    return outcome.text if isinstance(outcome, Result) else f"[No output: {outcome}]"
