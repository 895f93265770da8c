"""Scripted supervisors and a run that keeps its events. Every model here is scripted."""

import json
import re

from langgraph.checkpoint.memory import InMemorySaver

from victor import Hierarchical, Member, TeamError, UnifiedTeamCoordinator
from victor.journal.journal import Journal
from victor.journal.pages import open_pages
from victor.testing import ScriptedModel, call

TASK = {"task": "Write the report."}
ACCEPT = {"accepted": True}
OBJECT = {"accepted": False, "objection_kind": "incomplete", "feedback": "No sources."}
WAIT, WAIT_ALL = call("wait_for_tasks"), call("wait_for_tasks", all=True)
_HINTS = re.compile(r"\n\n\[(?:Team board|Call ids)")


def part(message):
    """A prompt without the team's task, which a member's first one begins with."""
    return message.text.rpartition("## For you\n")[2]


def orders(**tasks):
    return {"assignments": [{"member_id": id, "task": task} for id, task in tasks.items()]}


def delegate(**tasks):
    return call("delegate", **orders(**tasks))


def submit(answer, **tasks):
    return call("delegate", **orders(**tasks), answer=answer)


def task(id, member=None, *after):
    return {"id": id, "task": f"Do {id}.", "member_id": member, "after": list(after)}


def plan(*tasks):
    return call("plan_tasks", tasks=list(tasks))


def scripted(id, *steps, **options):
    return Member(id, model=ScriptedModel(*steps), **options)


def saying(id, reply="done", **options):
    return Member(id, model=ScriptedModel.always(reply), **options)


def broken(id):
    async def fail(task):
        raise OSError("disk full")

    return Member(id, agent=fail)


def note(summary, content="details"):
    return call("record_evidence", summary=summary, content=content)


def told(member):
    """The tool results in a member's last request, without hints, as data where JSON."""
    messages = member.model.calls[-1].messages
    texts = [_HINTS.split(m.text)[0] for m in messages if m.type == "tool"]
    return [json.loads(text) if text.startswith("{") else text for text in texts]


def statuses(member):
    batches = [text for text in told(member) if isinstance(text, dict) and "results" in text]
    return [[slot["status"] for slot in batch["results"]] for batch in batches]


def remarks(member):
    return [m.text for m in member.model.calls[-1].messages if m.type == "human"][1:]


def team_of(*members, limits=None, approver=None, workspace=None, name="team", **options):
    return UnifiedTeamCoordinator(
        Hierarchical(**options),
        members,
        name=name,
        limits=limits,
        approver=approver,
        workspace=workspace,
    )


class Run:
    """One thread. `go` returns `team_output` however the team ends, or None while it waits."""

    def __init__(self):
        self.saver = InMemorySaver()
        self.config = {"configurable": {"thread_id": "thread", "victor_run": "run"}}
        self.events = []
        self.state = {}

    async def go(self, team, input=TASK):
        modes = ["custom", "values"]
        try:
            async for mode, data in team.graph(self.saver).astream(
                input, self.config, stream_mode=modes
            ):
                if mode == "custom":
                    self.events.append(data)
                else:
                    self.state = data
        except TeamError as error:
            return error.outcome
        return self.state.get("team_output")

    def of(self, kind):
        return [event for event in self.events if event.kind == kind]

    async def journal(self):
        journal = Journal(open_pages(self.saver, "thread"), "run")
        await journal.refresh()
        return journal

    async def records(self):
        return [record for commit in (await self.journal()).commits for record in commit.records]


async def play(*members, **options):
    return await Run().go(team_of(*members, **options))


def charges(output):
    usage = output["usage"]
    return usage["model_calls"], usage["tool_calls"], usage["delegations"]
