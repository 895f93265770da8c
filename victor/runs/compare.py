"""Several teams on the same tasks under the same limits, and how each did."""

import itertools
import json
import math
import re
import statistics
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeAlias

from msgspec.structs import replace

from victor.errors import ConfigurationError
from victor.formations.consensus import loosely
from victor.journal.records import Data
from victor.portfolio.formation import Portfolio
from victor.runs import Job, Runs
from victor.runtime.bridge import call_user
from victor.runtime.limits import Limits
from victor.streaming.actions import RenderAction
from victor.text import describe, shorten

Case: TypeAlias = Mapping[str, Any]
Check: TypeAlias = Callable[[str, Case], Any]

_Z = statistics.NormalDist().inv_cdf(0.975)


class Entrant(NamedTuple):
    """A team file or `file.py:object`, and the portfolio's option that is switched off, if any."""

    team: str
    without: str = ""

    def __str__(self) -> str:
        return f"{self.team} without {self.without}" if self.without else self.team


class Trial(Data, frozen=True):
    """One stored run. `task` counts from 1, and `error` is why it gave no answer to check."""

    team: str
    task: int
    run: str
    status: str
    passed: bool
    error: str
    model_calls: int
    tokens: int
    cost: float | None
    seconds: float
    coverage: int
    """The different calls of the members' own tools."""
    repeated: int
    """The calls that had been made before in the run, with the same arguments."""


class Spread(Data, frozen=True):
    mean: float
    deviation: float

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        return cls(statistics.fmean(values), statistics.stdev(values) if values[1:] else 0.0)


class Score(Data, frozen=True):
    """`interval` bounds the rate of success. Spending is per trial, failed ones included."""

    team: str
    passed: int
    trials: int
    interval: tuple[float, float]
    endings: dict[str, int]
    model_calls: Spread
    tokens: Spread
    cost: Spread | None
    seconds: Spread
    coverage: Spread
    repeated: Spread


def read_cases(file: Path, *, need_expect: bool) -> list[Case]:
    """One object a line, each with a `task`. Its other fields are for the check."""
    try:
        lines = file.read_text("utf-8-sig").split("\n")
    except (OSError, ValueError) as error:
        raise ConfigurationError(f"{file} cannot be read as UTF-8 text: {error}") from error
    numbered = ((f"{file}:{number}", line) for number, line in enumerate(lines, 1))
    cases = [_case(line, place, need_expect) for place, line in numbered if line.strip()]
    if not cases:
        raise ConfigurationError(f"{file} holds no tasks.")
    return cases


def _case(line: str, place: str, need_expect: bool) -> Case:
    try:
        case = json.loads(line)
    except (ValueError, RecursionError) as error:
        if isinstance(error, json.JSONDecodeError):
            place += f":{error.colno}"
        raise ConfigurationError(
            f"{place}: this is not JSON ({getattr(error, 'msg', error)}). "
            "Write one whole object on each line, and nothing else."
        ) from None
    if not (isinstance(case, dict) and isinstance(case.get("task"), str) and case["task"].strip()):
        raise ConfigurationError(f'{place}: give an object like {{"task": "..."}}.')
    # Any other value would fail every team alike, after all the trials had been paid for.
    if need_expect and not isinstance(case.get("expect"), str | int | float):
        raise ConfigurationError(f'{place}: give an "expect" of text or a number, or use --check.')
    return case


def matches(answer: str, case: Case) -> bool:
    """The default check: `expect`, whatever its case, outer space and closing punctuation."""
    return loosely(answer) == loosely(case["expect"])


async def common_limits(
    runs: Runs, teams: Sequence[str], given: Mapping[str, float], model: str | None = None
) -> dict[str, float]:
    """The tightest of the teams' own limits, under those given.

    Raises, before anything is spent, if some team could not start under them.
    """
    jobs = [Job.new(team, "-", model=model) for team in teams]
    limits: dict[str, float] = {}
    for job in jobs:
        for name, value in ((await runs.load(job)).limits or Limits()).as_data().items():
            limits[name] = min(value, limits.get(name, value))
    limits |= given
    for job in jobs:
        await (await runs.load(job.changed(limits=limits))).prepare()
    return limits


async def entrants_of(
    runs: Runs, teams: Sequence[str], without: Sequence[str], model: str | None = None
) -> list[Entrant]:
    """Each team as it is, and each portfolio again for each option that it is to go `without`."""
    entrants = []
    for team in teams:
        formation = (await runs.load(Job.new(team, "-", model=model))).formation
        options = dict.fromkeys(without if isinstance(formation, Portfolio) else ())
        entrants += [Entrant(team, option) for option in ("", *options)]
    if without and len(entrants) == len(teams):
        raise ConfigurationError("--without applies to portfolios, and none of the teams is one.")
    return entrants


async def run_trials(
    runs: Runs,
    entrants: Sequence[Entrant],
    cases: Sequence[Case],
    limits: Mapping[str, float],
    *,
    check: Check = matches,
    repeat: int = 1,
    model: str | None = None,
) -> AsyncIterator[Trial]:
    """One run at a time, with the teams taking turns, so that a slow hour weighs on all alike."""
    for _, (number, case), entrant in itertools.product(
        range(repeat), enumerate(cases, 1), entrants
    ):
        job = Job.new(entrant.team, case["task"], model=model).changed(limits=limits)
        times, calls = {}, Counter[str]()
        async for action in runs.drive(replace(job, without=entrant.without)):
            times[action.kind] = action.at
            if _is_work(action):
                calls[
                    json.dumps(
                        [action.data["name"], action.data["args"]], default=str, sort_keys=True
                    )
                ] += 1
        view = (await runs.journal(job)).view
        assert view.ended
        status, text, usage = view.ended.status, view.ended.text, view.usage[""]
        is_complete = status == "completed"
        yield Trial(
            team=str(entrant),
            task=number,
            run=job.id,
            status=status,
            passed=is_complete and await _passes(check, text, case, job),
            error="" if is_complete else text,
            model_calls=usage.model_calls,
            tokens=usage.tokens,
            cost=usage.known_cost,
            seconds=times["team_end"] - times["team_start"],
            coverage=len(calls),
            repeated=calls.total() - len(calls),
        )


def _is_work(action: RenderAction) -> bool:
    """A formation's own tools are not work, and a portfolio's verifier is meant to repeat it."""
    is_verifying = re.search(r"(^|/)verify/f\d+/", action.key)
    return action.kind == "tool_start" and not action.data["free"] and not is_verifying


async def _passes(check: Check, answer: str, case: Case, job: Job) -> bool:
    """A broken check stops the comparison, since it would otherwise count against a team."""
    try:
        verdict = await call_user(check, answer, case)
    except Exception as error:
        raise ConfigurationError(f"The check failed on run {job.id}: {describe(error)}") from error
    if not isinstance(verdict, bool):
        raise ConfigurationError(f"The check returned {shorten(repr(verdict), 80)}, not a bool.")
    return verdict


def standings(trials: Sequence[Trial]) -> list[Score]:
    found = []
    for team in dict.fromkeys(trial.team for trial in trials):
        own = [trial for trial in trials if trial.team == team]
        passed, endings = sum(trial.passed for trial in own), Counter(trial.status for trial in own)
        measures = ("model_calls", "tokens", "seconds", "coverage", "repeated")
        spreads = {name: Spread.of([getattr(trial, name) for trial in own]) for name in measures}
        costs = [trial.cost for trial in own if trial.cost is not None]
        cost = Spread.of(costs) if len(costs) == len(own) else None
        interval = wilson(passed, len(own))
        found.append(Score(team, passed, len(own), interval, dict(endings), cost=cost, **spreads))
    return found


def wilson(passed: int, trials: int) -> tuple[float, float]:
    """The 95% Wilson score interval, which stays wide where few trials all end alike."""
    middle = (passed + _Z**2 / 2) / (trials + _Z**2)
    half = _Z * math.sqrt(passed * (trials - passed) / trials + _Z**2 / 4) / (trials + _Z**2)
    return max(0.0, middle - half), min(1.0, middle + half)
