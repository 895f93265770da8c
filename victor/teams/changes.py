"""Whether a team still fits the run that it is about to take up."""

from collections.abc import Iterator, Mapping

from victor.errors import TeamChangedError
from victor.journal.journal import Journal
from victor.journal.records import Replied, Shape
from victor.members.member import Member


def require_unchanged(journal: Journal, shape: Shape, members: Mapping[str, Member]) -> None:
    """`members` is by path. Instructions, models, policies and limits are free to change."""
    if started := journal.view.started:
        changes = [*_differences(started.shape, shape, "the team")] or [*_lost(journal, members)]
        if changes:
            raise TeamChangedError(
                f"Run {journal.run} cannot go on: {'; '.join(changes)}. The run is intact. "
                f"Undo the change to resume it, or give it up with `victor abandon {journal.run}` "
                "or Runs.abandon, after which the graph starts a new run."
            )


def _differences(old: Shape, new: Shape, name: str) -> Iterator[str]:
    if old.kind != new.kind:
        yield f"{name} was {old.kind} and is now {new.kind}"
        return
    before, after = [m.id for m in old.members], [m.id for m in new.members]
    if before != after:
        yield f"the members of {name} were {before} and are now {after}"
        return
    for role in sorted(old.roles.keys() | new.roles.keys()):
        if (was := old.roles.get(role)) != (now := new.roles.get(role)):
            yield f"the {role} of {name} was {was!r} and is now {now!r}"
    for earlier, member in zip(old.members, new.members, strict=True):
        yield from _differences(earlier, member, repr(member.id))


def _member_at(path: str, members: Mapping[str, Member]) -> Member | None:
    """A path may pass through groups that a formation made, such as a portfolio's teams."""
    found = ""
    for name in path.split("/"):
        if (longer := f"{found}/{name}".lstrip("/")) in members:
            found = longer
    return members.get(found)


def _lost(journal: Journal, members: Mapping[str, Member]) -> Iterator[str]:
    """The tools that a request waits for and that their member no longer has."""
    for request in journal.view.requests.values():
        member = _member_at(request.member, members)
        names = member.adapter.tool_names if member else None
        turn, _, index = request.call.partition("/")
        reply = journal.get(Replied, request.key, int(turn)) if turn.isdecimal() else None
        name = reply.calls[int(index)].name if reply and index.isdecimal() else None
        if turn == "tool":
            # A graph member's calls are at `tool/DIGEST/NAME`.
            name = index.partition("/")[2].partition("#")[0]
        if name and names is not None and name not in names:
            yield f"{request.member!r} no longer has the tool {name!r}, for which it waits"
