"""What every critic, reviewer and verifier is shown of the files, and is held to."""

from collections.abc import Iterable, Sequence
from typing import Any, cast

from victor.journal.records import MemberEnded
from victor.members.member import Member
from victor.runtime.assignment import Participant, Result, Veto
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.context import RunContext, runtime_of
from victor.runtime.evidence.log import is_decided, once
from victor.workspaces.notes import layout_of
from victor.workspaces.review import WRITING_TOOLS, changed_files, diff_tool


def is_isolated(team: RunContext) -> bool:
    return layout_of(runtime_of(team).run.journal) is not None


def unchanged(team: RunContext, authors: Iterable[Participant]) -> str:
    """What to say of work without changed files. Nothing, where none could have shown.

    Without isolation, only a model's own calls of the built-in file tools are seen.
    """
    members = cast(Iterable[Member], authors)
    if is_isolated(team):
        names = (member.adapter.tool_names for member in members)
        may_write = any(tools is None or {*WRITING_TOOLS, "shell"} & {*tools} for tools in names)
        return "No file was changed." if may_write else ""
    tools = {name for m in members if m.model is not None for name in m.adapter.tool_names or ()}
    writing = " or ".join(name for name in WRITING_TOOLS if name in tools)
    return writing and f"No file was changed with {writing}."


async def with_files(
    team: RunContext, given: dict[str, str], work: Sequence[Result], authors: Iterable[Participant]
) -> dict[str, Any]:
    """The options of `ask` that show a judge `given`, and what `work` did to the files."""
    if files := await changed_files(team, work):
        return {"given": given | {"Changed files": files}, "tools": [diff_tool(team, work)]}
    none = unchanged(team, authors)
    return {"given": given | ({"Changed files": none} if none else {})}


def asking_why(field: str) -> Veto:
    """A veto that asks a model, once, for the reason that its refusal lacks in `field`."""

    async def veto(ctx: AssignmentContext, turn: int, verdict: Any) -> str | None:
        is_model = cast(Member, ctx.member).model is not None
        if not is_model or verdict.accepted or getattr(verdict, field).strip():
            return None
        ended = ctx.get(MemberEnded)
        # Format 1 took such a refusal without asking, and the run has built on it.
        if ended and ended.status == "completed" and not is_decided(ctx, "why"):
            return None
        if once(ctx, "why", lambda: turn) != turn:
            return None
        return f"Nobody can act on a refusal without a reason. Answer again, and give `{field}`."

    return veto
