"""All at once and blind to each other, on the task or on one item each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from victor.errors import ConfigurationError
from victor.formations.base import Formation, require_member
from victor.formations.items import each_item
from victor.runtime.assignment import Result, labelled
from victor.runtime.context import RunContext
from victor.runtime.limits import require_number
from victor.runtime.signals import MemberFailed


@dataclass(frozen=True, kw_only=True)
class Parallel(Formation):
    takes_items: ClassVar[bool] = True

    aggregator: str | None = None
    """The member who combines the others' outputs."""
    min_successes: int | None = None
    """How many outputs are enough to go on with. By default, all are needed."""

    def __post_init__(self) -> None:
        if self.min_successes is not None:
            require_number("min_successes", self.min_successes, 1)

    def roles(self, members: Sequence[str]) -> dict[str, str]:
        if self.aggregator is None:
            return {}
        if len(members) < 2:
            raise ConfigurationError("An aggregator needs at least one other member.")
        return {"aggregator": require_member("aggregator", self.aggregator, members)}

    async def run(self, team: RunContext) -> Result | str:
        outcomes = await self._fan_out(team)
        team.tolerate(outcomes.values(), need=self.min_successes or len(outcomes))
        texts = {label: _text(outcome) for label, outcome in outcomes.items()}
        if self.aggregator is None:
            return labelled(texts)
        team.report("aggregate", f"{self.aggregator} combines {len(texts)} outputs")
        results = [outcome for outcome in outcomes.values() if isinstance(outcome, Result)]
        task = team.task or "Combine these results."
        return await team.ask(
            team.member(self.aggregator), task, given=texts, after=results, role=""
        )

    async def _fan_out(self, team: RunContext) -> dict[str, Result | MemberFailed | None]:
        workers = [member for member in team.members if member.id != self.aggregator]
        count = len(workers if team.items is None else team.items)
        if (self.min_successes or 0) > count:
            raise ConfigurationError(
                f"min_successes={self.min_successes} cannot be met by {count} outputs."
            )
        if team.items is None:
            team.report("start", f"{count} at once")
            outcomes = await team.gather(team.attempt(worker, team.task) for worker in workers)
            return {worker.id: outcome for worker, outcome in zip(workers, outcomes, strict=True)}

        async def work(number: int, item: Any) -> Result | MemberFailed | None:
            worker = workers[(number - 1) % len(workers)]
            return await team.attempt(worker, item, key=f"item/{number}/{worker.id}")

        return {f"item {n}": outcome for n, outcome in enumerate(await each_item(team, work), 1)}


def _text(outcome: Result | MemberFailed | None) -> str:
    return outcome.text if isinstance(outcome, Result) else f"[No output: {outcome}]"
