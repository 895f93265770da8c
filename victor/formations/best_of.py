"""Several members solve the task apart, a check filters their work, and a judge picks one."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from pydantic import BaseModel, Field, create_model

from victor.errors import ConfigurationError
from victor.formations.base import Formation, consult, is_function, require_member, takes_lent_tools
from victor.formations.judging import is_isolated, unchanged, with_files
from victor.formations.reflection import Verdict
from victor.members.member import Member
from victor.runtime.assignment import Participant, Result
from victor.runtime.briefing import Briefing
from victor.runtime.context import RunContext
from victor.runtime.signals import Unresolved
from victor.streaming.wording import gist
from victor.workspaces.review import changed_files, diff_tool

_WRITING = {"edit_file", "write_file", "shell"}
_SOLVING = Briefing(
    part="Several members each do the whole task alone, and the best work is chosen.",
    reader="a judge, together with any files that you change",
)
_TESTING = Briefing(
    part="Judge whether the draft does the task. Do not do the task yourself.",
    reader="a judge, who picks one of the drafts that you accept",
)


@dataclass(frozen=True, kw_only=True)
class BestOf(Formation):
    """All members but the judge and the critic solve the task apart, and the judge picks one.

    Only the winner's answer and files count. If no candidate passes, the team ends as
    `not_accepted`.

    Args:
        judge: The id of the member who picks among the candidates that pass. By default, the last
            member that is not the critic.
        critic: The id of a member who accepts or refuses each candidate, and sees its files.
        check: A function of a candidate, as in `Reflection`. False or a reason refuses it.
    """

    judge: str | None = None
    critic: str | None = None
    check: Callable[..., Any] | None = None

    def roles(self, members: Sequence[str]) -> dict[str, str]:
        critic = {"critic": require_member("critic", self.critic, members)} if self.critic else {}
        others = [id for id in members if id != self.critic]
        if len(others) < 3:
            raise ConfigurationError("BestOf needs a judge, and two members that solve the task.")
        return {"judge": require_member("judge", self.judge or others[-1], others)} | critic

    async def run(self, team: RunContext) -> Result:
        roles = self.roles([member.id for member in team.members])
        solvers = [member for member in team.members if member.id not in roles.values()]
        _require_apart(team, solvers)
        team.report("start", f"{len(solvers)} solve the task apart")
        refused = team.details["refused"] = {}

        async def solve(solver: Participant) -> object:
            outcome = await team.attempt(solver, team.task, briefing=_SOLVING)
            if isinstance(outcome, Result) and (reason := await self._fault_in(team, outcome)):
                refused[solver.id] = reason
                team.report(f"refused/{solver.id}", f"{solver.id} refused: {gist(reason)}")
            return outcome

        outcomes = await team.gather(map(solve, solvers))
        passed = [o for o in outcomes if isinstance(o, Result) and o.member not in refused]
        team.tolerate(outcomes, need=1 if passed else len(outcomes))
        if not passed:
            raise Unresolved("not_accepted", f"none of {len(solvers)} candidates was accepted.")
        winner, reason = passed[0], "No other candidate passed."
        if passed[1:]:
            winner, reason = await _pick(team, team.member(roles["judge"]), passed)
        team.details.update(winner=winner.member, reason=reason)
        team.report("end", f"{winner.member} is chosen: {gist(reason)}")
        return winner

    async def _fault_in(self, team: RunContext, candidate: Result) -> str:
        place = f"check/{candidate.member}"
        if self.check:
            ruling = await team.step(place, consult, self.check, team, candidate)
            if ruling not in (None, True):
                return str(ruling or "The check refused it.")
        if self.critic:
            options: dict[str, Any] = {"given": {"Draft": candidate.text}, "briefing": _TESTING}
            options |= {"after": [candidate], "afresh": True, "key": f"{place}/{self.critic}"}
            if not is_function(team.member(self.critic)):
                author = team.member(candidate.member)
                options |= await with_files(team, options["given"], [candidate], [author])
            judged = await team.ask(team.member(self.critic), team.task, output=Verdict, **options)
            if not judged.value.accepted:
                return str(judged.value.feedback or "The critic refused it.")
        return ""


def _require_apart(team: RunContext, solvers: Sequence[Participant]) -> None:
    writers = [s for s in solvers if _WRITING & {*(cast(Member, s).adapter.tool_names or ())}]
    if writers and not is_isolated(team):
        raise ConfigurationError(
            f"{writers[0].id!r} would change the files of the other candidates. Give the team "
            "workspace=WorkspaceIsolation(), or `workspace: isolated` in its file."
        )


async def _pick(
    team: RunContext, judge: Participant, candidates: Sequence[Result]
) -> tuple[Result, str]:
    """The judge is not told whose work is whose, and its own files are none of theirs."""
    given, tools = {}, []
    for number, candidate in enumerate(candidates, 1):
        text = candidate.text
        if files := await changed_files(team, [candidate], alone=True):
            text += f"\n\nChanged files:\n{files}"
            about = f"Read the diff of candidate {number}."
            tool = diff_tool(team, [candidate])
            tools.append(replace(tool, name=f"{tool.name}_{number}", description=about))
        elif none := unchanged(team, [team.member(candidate.member)]):
            text += f"\n\n{none}"
        given[f"Candidate {number}"] = text
    briefing = Briefing(
        part="Others have each done the task. Pick the best candidate, and change nothing.",
        reader="a program that keeps only that candidate",
        done="Go by what each has changed, where you can read that, and not by what it claims.",
    )
    options: dict[str, Any] = {"given": given, "briefing": briefing}
    options |= {"tools": tools if takes_lent_tools(judge) else [], "output": _choice(len(given))}
    choice = (await team.ask(judge, team.task, **options)).value
    return candidates[choice.candidate - 1], choice.reason


@functools.lru_cache(64)
def _choice(candidates: int) -> type[BaseModel]:
    number = Field(ge=1, le=candidates, description="The number of the best candidate.")
    return create_model("Choice", candidate=(int, number), reason=(str, ""))
