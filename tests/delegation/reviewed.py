"""A run with batches, a waiver, reviews and the board. As a program, it is `contract.killed`."""

import asyncio
import json
import sys

from tests.contract import killed
from tests.delegation.rig import ACCEPT, OBJECT, broken, delegate, note, team_of
from victor import Member, idempotent
from victor.testing import call


def reviewed_team(world):
    """Requests are known by position, since ids and pointers vary from run to run."""

    def member(id, *steps):
        def reply(messages):
            step = steps[sum(message.type == "ai" for message in messages)]
            return step(messages) if callable(step) else step

        model = world.model(id, reply, by_position=True)
        return Member(id, model=model, tools=[world.act, world.gated], policy={"gated": "ask"})

    def cite(messages):
        made = json.loads(messages[-1].text.partition("\n")[0])
        return call("update_register", text="Sales rose.", evidence=[made["id"]])

    def waive(messages):
        assert messages[-1].text.count('"member":"a"') == 2, "the board lost a pointer"
        review = delegate(critic="Review.")
        return [call("waive", delegation_id="d3", reason="Optional."), review, review]

    def conclude(messages):
        told = [json.loads(m.text.partition("\n")[0]) for m in messages if m.type == "tool"]
        slots = [slot for result in told for slot in result.get("results", ())]
        entries = [(e["text"], e["revision"], len(e["evidence"])) for e in told[-1]["entries"]]
        return str([[(slot["delegation_id"], slot["status"]) for slot in slots], entries])

    lead = member(
        "lead",
        delegate(a="Research.", b="Write.", c="Fetch."),
        waive,
        "Too early.",
        [delegate(b="Mend."), delegate(critic="Review."), call("read_register")],
        conclude,
    )
    a = member("a", [call("act", what="search"), note("Sales table")], cite, "Found.")
    b = member("b", call("gated", what="write"), "Draft.", call("act", what="mend"), "Mended.")
    critic = member("critic", OBJECT, ACCEPT)
    c = Member("c", agent=idempotent(broken("c").agent))
    return team_of(lead, a, b, c, critic, reviewers=["critic"])


if __name__ == "__main__":
    killed.TEAMS["reviewed"] = reviewed_team
    asyncio.run(killed.main(*sys.argv[1:]))
