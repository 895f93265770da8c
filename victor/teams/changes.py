"""Whether a team still fits the run that it is about to take up."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from victor.errors import TeamChangedError
from victor.formations.base import MemberChange
from victor.journal.journal import Journal
from victor.journal.plain import encode
from victor.journal.records import CallEnded, CallStarted, MemberEnded, MemberStarted, Noted, Shape
from victor.members.member import Member
from victor.teams.definition import TeamDefinition
from victor.workspaces.notes import LAYOUT


def require_fit(journal: Journal, team: TeamDefinition) -> None:
    if changes := contradictions(journal, team):
        raise TeamChangedError(
            f"Run {journal.run} cannot go on: {'; '.join(changes)}. The run is intact. "
            f"Resume it with the team as it was, or give it up with `victor abandon {journal.run}` "
            "or Runs.abandon, after which the graph starts a new run."
        )


def contradictions(journal: Journal, team: TeamDefinition) -> list[str]:
    """How `team` has changed in ways that the run's recorded steps contradict, in words.

    Instructions, models, policies and limits are free to change.
    """
    view = journal.view
    if view.shape is None:
        return []
    changes = [*_Comparison(journal).of_run(view.shape, team)] if view.shape != team.shape else []
    return changes if changes or view.is_over else [*_left_open(journal, team)]


class _Work(NamedTuple):
    """An assignment, by its member's path below the team that is being compared."""

    path: Sequence[str]
    is_completed: bool


class _Comparison:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def of_run(self, old: Shape, team: TeamDefinition) -> Iterator[str]:
        journal, work = self._journal, []
        for started in (r for r in journal.records if isinstance(r, MemberStarted)):
            ended = journal.get(MemberEnded, started.key)
            is_completed = ended is not None and ended.status == "completed"
            work.append(_Work(started.member.split("/"), is_completed))
        has_items = bool(journal.view.started and journal.view.started.items)
        return self._of_team(old, team, "the team", work, journal.view.is_over, has_items)

    def _of_team(
        self,
        old: Shape,
        team: TeamDefinition,
        name: str,
        work: Sequence[_Work],
        has_answered: bool,
        has_items: bool = False,
    ) -> Iterator[str]:
        new, below = team.shape, _by_member(work)
        if old.kind != new.kind:
            yield f"{name} was {old.kind} and is now {new.kind}"
            return
        before, after = [m.id for m in old.members], [m.id for m in new.members]
        if before != after:
            started = below.keys() & before
            named = started | {id for id in {*before} - {*after} if encode(id) in self._records}
            change = MemberChange(before, after, started, named, has_items, has_answered)
            if not team.formation.allows(change):
                yield f"the members of {name} were {before} and are now {after}"
                return
        for role in sorted(old.roles.keys() | new.roles.keys()):
            if (was := old.roles.get(role)) != (now := new.roles.get(role)):
                yield f"the {role} of {name} was {was!r} and is now {now!r}"
        members = {member.id: member for member in team.members}
        for earlier in old.members:
            if earlier.id in below and earlier.id in members:
                yield from self._of_member(earlier, members[earlier.id], below[earlier.id])

    def _of_member(self, old: Shape, member: Member, work: Sequence[_Work]) -> Iterator[str]:
        if member.team:
            has_answered = any(each.is_completed for each in work if not each.path)
            yield from self._of_team(old, member.agent, repr(member.id), work, has_answered)
        elif old.kind != member.shape.kind:
            yield f"{member.id!r} was {old.kind} and is now {member.shape.kind}"

    @cached_property
    def _records(self) -> bytes:
        """The members' own records and the formation's notes, to search for a member's id."""
        return encode([r for r in self._journal.records if r.key or r.step])


def _by_member(work: Sequence[_Work]) -> dict[str, list[_Work]]:
    """Any name in a path counts, since a path may pass through groups that a formation made."""
    below = defaultdict(list)
    for each in work:
        for place, name in enumerate(each.path, 1):
            below[name].append(each._replace(path=each.path[place:]))
    return below


def _member_at(path: str, members: Mapping[str, Member]) -> Member | None:
    """A path may pass through groups that a formation made, such as a portfolio's teams."""
    found = ""
    for name in path.split("/"):
        if (longer := f"{found}/{name}".lstrip("/")) in members:
            found = longer
    return members.get(found)


def _left_open(journal: Journal, team: TeamDefinition) -> Iterator[str]:
    """What an unfinished run needs of a team besides its shape."""
    assert journal.view.shape
    if (was := journal.view.shape.id) != team.name:
        # Its approvals were given to that team, and this one's tools may only share their names.
        yield f"it belongs to the team {was!r}, and this one is named {team.name!r}"
    if journal.get(Noted, "", LAYOUT) and not team.workspace:
        yield "its files are in isolated workspaces, and the team no longer has a `workspace`"
    for path, name in dict.fromkeys(_open_calls(journal, team.everyone)):
        member = _member_at(path, team.everyone)
        names = member.adapter.tool_names if member else None
        if name and names is not None and name not in names:
            yield f"{path!r} no longer has the tool {name!r}, whose call has not ended"


def _open_calls(journal: Journal, members: Mapping[str, Member]) -> Iterator[tuple[str, str]]:
    """The member and the tool of each call that waits, or that may have had an effect."""
    for request in (journal.view.requests | journal.view.waits).values():
        call = journal.call_at(request.key, request.call)
        turn, _, index = request.call.partition("/")
        if turn == "tool":
            # A graph member's calls are at `tool/DIGEST/NAME`.
            yield request.member, index.partition("/")[2].partition("#")[0]
        elif call:
            yield request.member, call.name
    for mark in (r for r in journal.records if isinstance(r, CallStarted)):
        if mark.free or mark.read_only or journal.get(CallEnded, mark.key, mark.step):
            continue
        call, work = journal.call_at(mark.key, mark.step), journal.get(MemberStarted, mark.key)
        member = _member_at(work.member, members) if work else None
        # Other kinds of member also call tools that they do not list.
        if call and work and member and member.adapter.kind == "model":
            yield work.member, mark.name or call.name
