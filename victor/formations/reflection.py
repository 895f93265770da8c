"""A generator drafts and a critic judges, until a verdict accepts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field, StrictBool

from victor.errors import ConfigurationError
from victor.formations.base import Formation, consult, introduce, is_function, require_member
from victor.formations.judging import asking_why, is_isolated, with_files
from victor.journal.plain import as_data
from victor.runtime.assignment import Result
from victor.runtime.briefing import Briefing
from victor.runtime.context import RunContext
from victor.runtime.limits import require_number
from victor.runtime.signals import Unresolved
from victor.streaming.wording import gist

_JUDGE = "Judge whether the draft does the task. Do not do the task yourself."
_REDRAFT = "{} was refused:\n\n{}\n\nPut that right, and reply with the whole of the new draft."
_JUDGING = Briefing(
    part="Another member has drafted an answer to the task.",
    reader="that member, who redrafts if you refuse",
    done="Refuse only for a fault that matters, and say exactly what must change.",
)


class Verdict(BaseModel):
    """A judgement of the draft."""

    accepted: StrictBool = Field(description="True only if the draft needs no further change.")
    feedback: str = Field("", description="What must change.")


@dataclass(frozen=True, kw_only=True)
class Reflection(Formation):
    """One member drafts and another judges, until a draft is accepted. That is the answer.

    If none is, the team ends as `not_accepted`.

    Args:
        generator: The id of the member who drafts, by default the first.
        critic: The id of the member who answers with a `Verdict`, by default the other one.
        max_drafts: The most drafts.
        check: A function of a draft that overrules the critic, or stands in for one. True accepts,
            False or a reason refuses, and None lets the verdict stand. If it has a parameter
            `workspace`, that is the folder with the draft's files. It must be safe to run again.

    Raises:
        ConfigurationError: `max_drafts` is less than 1.
    """

    generator: str | None = None
    critic: str | None = None
    max_drafts: int = 3
    check: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        require_number("max_drafts", self.max_drafts, 1)

    def roles(self, members: Sequence[str]) -> dict[str, str]:
        if len(members) != 2 and not (len(members) == 1 and self.check and not self.critic):
            raise ConfigurationError(
                f"Reflection takes a generator and a critic, not {len(members)} members. "
                "With a `check`, the generator alone will do."
            )
        named = {"generator": self.generator, "critic": self.critic}
        roles = {role: require_member(role, id, members) for role, id in named.items() if id}
        if self.generator and self.generator == self.critic:
            raise ConfigurationError(f"{self.critic!r} cannot be its own critic.")
        free = [id for id in members if id not in roles.values()]
        return roles | dict(zip((role for role in named if role not in roles), free, strict=False))

    async def run(self, team: RunContext) -> Result:
        roles = self.roles([member.id for member in team.members])
        generator = team.member(roles["generator"])
        drafts = team.details["drafts"] = []
        work: list[Result] = []
        options: dict[str, Any] = {"remember": True, "briefing": self._briefing(team, roles)}
        for number in range(1, self.max_drafts + 1):
            place, title = f"draft/{number}", f"draft {number} of {self.max_drafts}"
            team.report(place, title)
            draft = await team.ask(generator, team.task, key=f"{place}/{generator.id}", **options)
            drafts.append({"draft": as_data(draft.value)})
            # An isolated draft holds the files of those before it. Others hold only their edits.
            work = [draft] if is_isolated(team) else [*work, draft]
            verdict = await self._judge(team, roles.get("critic"), place, work)
            drafts[-1].update(verdict.model_dump())
            outcome = "accepted" if verdict.accepted else f"refused: {gist(verdict.feedback)}"
            team.report(f"{place}/verdict", f"{title} {outcome}")
            if verdict.accepted:
                return draft
            feedback = verdict.feedback or "The draft was not accepted. Improve it."
            options |= {"given": {"Your last draft": draft.text, "Feedback": feedback}}
            options |= {
                "follow_on": _REDRAFT.format(title.capitalize(), feedback),
                "after": [draft],
            }
        raise Unresolved("not_accepted", f"none of {self.max_drafts} drafts was accepted.")

    def _briefing(self, team: RunContext, roles: Mapping[str, str]) -> Briefing:
        judges = [introduce(team.member(roles["critic"]))] if "critic" in roles else []
        judges += ["an automatic check"] if self.check else []
        return Briefing(
            part="You do the task, and redo it when your draft is refused.",
            reader=f"{' and '.join(judges)}, and once accepted to {team.reader}",
            done="You are done when a draft is accepted. A draft is your reply, which must stand "
            "alone, with any files that you change.",
        )

    async def _judge(
        self, team: RunContext, critic: str | None, place: str, work: Sequence[Result]
    ) -> Verdict:
        draft, verdict = work[-1], Verdict(accepted=False, feedback="")
        if critic:
            options: dict[str, Any] = {"given": {"Draft": draft.text}, "output": Verdict}
            # The critic judges the files as they will be offered, without what it left last time.
            options |= {"after": [draft], "afresh": True}
            options |= {"key": f"{place}/{critic}", "role": _JUDGE, "briefing": _JUDGING}
            if not is_function(team.member(critic)):
                author = team.member(draft.member)
                options |= await with_files(team, options["given"], work, [author])
                options["vetoes"] = [asking_why("feedback")]
            judged = await team.ask(team.member(critic), team.task, **options)
            verdict = judged.value
        ruling = self.check and await team.step(f"{place}/check", consult, self.check, team, draft)
        if ruling is None:
            return verdict
        reason = ruling if isinstance(ruling, str) else ""
        feedback = "\n\n".join(filter(None, [reason, verdict.feedback]))
        return Verdict(accepted=ruling is True, feedback=feedback)
