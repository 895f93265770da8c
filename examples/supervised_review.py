"""A team cannot finish until its reviewer accepts the answer, and the work as it stands.

The models are scripted, so this needs no key. The reviewer is a function that really reads the
evidence and checks the sum.
"""

import json

from victor import Hierarchical, Member, UnifiedTeamCoordinator
from victor.testing import ScriptedModel, call

INVOICES = [120, 75, 310]


def delegate(member, task):
    return call("delegate", assignments=[{"member_id": member, "task": task}])


def report(total):
    """The steps of a model that records a total and cites it in the register."""

    def cite(messages):
        made = json.loads(messages[-1].text)
        return call("update_register", text="The total due", evidence=[made["id"]])

    evidence = call(
        "record_evidence", summary=f"The invoices add up to {total}", content=str(total)
    )
    return evidence, cite, f"The total is {total}."


def auditor(task, ctx):
    """Checks the latest total against the invoices."""
    [entry] = json.loads(ctx.use("register", "read_register", {}))["entries"]
    total = json.loads(ctx.use("total", "read_evidence", {"id": entry["evidence"][-1]}))["content"]
    if int(total) == sum(INVOICES):
        return {"accepted": True}
    return {
        "accepted": False,
        "objection_kind": "incorrect",
        "feedback": f"{total} is not the sum.",
    }


lead = ScriptedModel(
    delegate("clerk", f"Add up {INVOICES}."),
    "The total is 195.",  # Goes to the auditor, and comes back with its objection.
    delegate("auditor", "Look again."),  # Starts nobody: nothing has changed.
    delegate("clerk", "You left out an invoice."),
    "The total is 505.",
)
team = UnifiedTeamCoordinator(
    Hierarchical(reviewers=["auditor"]),
    members=[
        Member("lead", model=lead),
        Member("clerk", model=ScriptedModel(*report(195), *report(505))),
        auditor,
    ],
)

if __name__ == "__main__":
    for mode, data in team.stream({"task": "What is due?"}, stream_mode=["custom", "updates"]):
        if mode == "updates":
            print(data["team"]["result"])
        elif data.kind in ("progress", "evidence", "team_board"):
            print(f"{data.kind:>10}  {data.data['text']}")
