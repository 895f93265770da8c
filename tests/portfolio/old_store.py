"""Unfinished portfolios, as release 0.1.0 stored them: `python -m tests.portfolio.old_store FILE`.

The stored file was written by that release. Never make it again to mend a test.
"""

import contextlib
import re
import sys

from victor import Member, Portfolio, SqliteCheckpointer, TeamError, UnifiedTeamCoordinator
from victor.testing import ScriptedModel, call

TASK = {"task": "Find the bug."}
SPLIT = [{"team": team, "approach": f"Try {team}."} for team in "xy"]
SCRIPTS = {
    "a": [
        call("declare_work", expected_version=3, question="Is it slow?", method="Time it."),
        *[call("share_finding", intent="w9", claim="It is slow.")] * 4,
        call("act", what="a measures"),
        call("record_evidence", summary="A timing.", content="9 s"),
        call("share_finding", intent="w1", claim="It is slow.", evidence=["e1"], verify=True),
        call("read_portfolio"),
        call(
            "propose_change", expected_version=3, kind="split", teams=["a"], into=SPLIT, why="Two."
        ),
        call("act", what="a sends"),
    ],
    "b": [call("act", what="b looks"), "It is the cache."],
    "c": ["It is the cache."],
    "y": [call("share_finding", claim="the cache", answers=True)],
}


def team(log, *teams):
    def act(what: str) -> str:
        """Do something."""
        log(what)
        return "done"

    def reply(messages):
        text = "\n".join(message.text for message in messages)
        name, turn = re.search(r"^team: (.+)", text, re.M)[1], sum(m.type == "ai" for m in messages)
        is_resumed = "was resumed" in text and "It is the cache." in text
        steps = (
            SCRIPTS["y"]
            if is_resumed
            else []
            if "News" in messages[1].text
            else SCRIPTS.get(name, [])
        )
        log(f"{name} {'resumes' if is_resumed else 'turn'} {turn}")
        return steps[turn] if turn < len(steps) else "Done."

    def judge(messages):
        log("judge " + re.search(r"## Claim\n(.+)", messages[-1].text)[1])
        return call("Judgement", accepted=True)

    policy = {"act": lambda args: "ask" if "sends" in args["what"] else "allow"}
    members = [
        Member("worker", model=ScriptedModel.always(reply), tools=[act], policy=policy),
        Member("judge", model=ScriptedModel.always(judge)),
    ]
    charters = [{"team": name, "approach": f"Try {name}."} for name in teams]
    formation = Portfolio(acceptance="It names the cause.", verifier="judge", charters=charters)
    return UnifiedTeamCoordinator(formation, members)


def config(thread):
    return {"configurable": {"thread_id": thread}}


if __name__ == "__main__":
    with SqliteCheckpointer(sys.argv[1]) as saver:
        team(print, "a", "b").graph(saver).invoke(TASK, config("waiting"))
        with contextlib.suppress(TeamError):
            team(print, "c").graph(saver).invoke(TASK, config("not accepted"))
