"""Independent answers, compared in code, then ballots until a quorum agrees."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field, create_model

from victor.errors import ConfigurationError
from victor.formations.base import Formation
from victor.journal.content import answer_of
from victor.runtime.assignment import Participant, Result, render
from victor.runtime.briefing import Briefing
from victor.runtime.context import RunContext, runtime_of
from victor.runtime.limits import require_number
from victor.runtime.signals import MemberFailed, Unresolved
from victor.text import shorten

_CLOSING = " .!?,;:\u2026\u3002\uff01\uff1f"
_WRAPPERS = dict(zip("*_`\"'\u201c\u2018\u00ab", "*_`\"'\u201d\u2019\u00bb", strict=True))
_BALLOT = "The team's answers differ. Weigh the numbered candidates and vote for the best one."
_ANSWERING = Briefing(
    part="Each member answers the task alone, and the team gives the answer that enough agree on.",
    reader="a program that compares the answers word for word",
    done="Reply with just the answer, in its shortest usual form, unless the task asks for more.",
)
_VOTING = Briefing(
    part="Each member has answered the task alone.",
    reader="a count of the votes, and your reason to the other voters",
    can_block=False,
)


def loosely(answer: Any) -> str:
    """The default key: the answer without regard to thinking, case, spacing, closing punctuation,
    and any quotes or emphasis around the whole.
    """
    text = " ".join(answer_of(render(answer)).split()).rstrip(_CLOSING)
    while len(text) > 2 and _WRAPPERS.get(text[0]) == text[-1]:
        text = text[1:-1].lstrip().rstrip(_CLOSING)
    return text.casefold()


@dataclass(frozen=True, kw_only=True)
class Consensus(Formation):
    """Members answer alone, then vote on the answers until enough of them agree.

    Without a winner, the team ends as `no_consensus`.

    Args:
        quorum: The votes that an answer needs. By default, a strict majority of the members.
        rounds: The most rounds. The first is of answers, and the others are of ballots.
        key: A function of an answer. Answers with equal keys count as one. The default ignores
            thinking, case, spacing, closing punctuation, and quotes or emphasis around the whole.

    Raises:
        ConfigurationError: `quorum` or `rounds` is less than 1.
    """

    quorum: int | None = None
    rounds: int = 3
    key: Callable[[Any], Any] = loosely

    def __post_init__(self) -> None:
        require_number("rounds", self.rounds, 1)
        if self.quorum is not None:
            require_number("quorum", self.quorum, 1)

    def roles(self, members: Sequence[str]) -> dict[str, str]:
        if (self.quorum or 0) > len(members):
            raise ConfigurationError(f"{len(members)} members cannot reach quorum={self.quorum}.")
        return {}

    async def run(self, team: RunContext) -> Result:
        quorum = self.quorum or len(team.members) // 2 + 1
        candidates: dict[str, Result] = {}
        poll = _Round(team, 1, quorum, self._sorter())
        await poll.hold(briefing=_ANSWERING if len(team.members) > 1 else None)
        for id, choice in poll.votes.items():
            candidates.setdefault(choice, poll.results[id])
        while True:
            self._publish(team, poll, candidates)
            if (winner := poll.winner()) is not None:
                team.tolerate(poll.outcomes)
                return candidates[winner]
            self._require_hope(poll)
            team.tolerate(poll.outcomes, need=quorum)
            given = _slate(candidates, poll)
            poll = _Round(team, poll.number + 1, quorum, lambda b: [*candidates][b.candidate - 1])
            output, seen = _ballot(len(candidates)), [*candidates.values()]
            await poll.hold(role=_BALLOT, briefing=_VOTING, given=given, output=output, after=seen)

    def _require_hope(self, poll: "_Round") -> None:
        """Spoilt ballots leave no consensus. A voter who was out of reach fails the team."""
        failures = [outcome for outcome in poll.outcomes if isinstance(outcome, MemberFailed)]
        reason = f"no answer had {poll.quorum} votes and a lead in {poll.number} rounds."
        if len(poll.votes) >= poll.quorum:
            if poll.number == self.rounds:
                raise Unresolved("no_consensus", reason)
        elif poll.number > 1 and all(f.cause in ("stuck", "error") for f in failures):
            raise Unresolved("no_consensus", " ".join([reason, *map(str, failures[:5])]))

    def _sorter(self) -> Callable[[Any], str]:
        """Gives answers with equal keys one label. A key need not be hashable or print alike."""
        keys: list[Any] = []

        def label(answer: Any) -> str:
            if (key := self.key(answer)) not in keys:
                keys.append(key)
            return str(keys.index(key))

        return label

    def _publish(self, team: RunContext, poll: "_Round", candidates: Mapping[str, Result]) -> None:
        counts, winner = Counter(poll.votes.values()).most_common(), poll.winner()
        tally = {candidates[choice].text: count for choice, count in counts}
        dissent = {id: candidates[c].text for id, c in poll.votes.items() if c != winner}
        team.details.update(rounds=poll.number, quorum=poll.quorum, tally=tally, dissent=dissent)
        standing = ", ".join(f"{count} for {shorten(text, 30)!r}" for text, count in tally.items())
        key = f"round/{poll.number}/{len(poll.votes)}"
        team.report(key, shorten(f"round {poll.number} of {self.rounds}: {standing}", 200))


class _Round:
    """Asks every voter, and starts no further call once the outcome is certain."""

    def __init__(
        self, team: RunContext, number: int, quorum: int, choice: Callable[[Any], str]
    ) -> None:
        self.number = number
        self.quorum = quorum
        self.outcomes: list[Result | MemberFailed | None] = []
        self.results: dict[str, Result] = {}
        self.votes: dict[str, str] = {}
        self._team = team.group()
        self._choice = choice
        self._tally: Counter[str] = Counter()
        self._undecided = len(team.members)
        self._certain = f"round/{number}/certain"

    async def hold(self, **options: Any) -> None:
        team = self._team
        team.report(f"round/{self.number}", f"round {self.number}: {self.quorum} must agree")
        if runtime_of(team).noted(self._certain):
            team.dismiss()
        self.outcomes = await team.gather(self._vote(voter, options) for voter in team.members)
        self.votes = {m.id: self.votes[m.id] for m in team.members if m.id in self.votes}

    def winner(self) -> str | None:
        """The choice with a quorum that no other can still match."""
        (leader, votes), (_, runner_up), *_ = [*self._tally.most_common(2), ("", 0), ("", 0)]
        return leader if votes >= self.quorum and votes > runner_up + self._undecided else None

    async def _vote(
        self, voter: Participant, options: Mapping[str, Any]
    ) -> Result | MemberFailed | None:
        team = self._team
        key = f"round/{self.number}/{voter.id}"
        outcome = await team.attempt(voter, team.task, key=key, **options)
        self._undecided -= 1
        if isinstance(outcome, Result):
            self.results[voter.id] = outcome
            self.votes[voter.id] = choice = self._choice(outcome.value)
            self._tally[choice] += 1
        if self.winner() is not None:
            team.note(self._certain, True)
            team.dismiss()
        return outcome


def _slate(candidates: Mapping[str, Result], last: _Round) -> dict[str, str]:
    """The candidates without their authors, and the reasons given in the last ballot."""
    slate = {f"Candidate {n}": answer.text for n, answer in enumerate(candidates.values(), 1)}
    if last.number > 1:
        ballots = [last.results[id].value for id in last.votes]
        slate["Last round"] = "\n".join(f"For {b.candidate}: {b.reason}" for b in ballots)
    return slate


@functools.lru_cache(64)
def _ballot(candidates: int) -> type[BaseModel]:
    number = Field(ge=1, le=candidates, description="The number of the candidate you vote for.")
    return create_model("Ballot", candidate=(int, number), reason=(str, ""))
