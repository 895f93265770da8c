"""Every prompt of the formations as a real client sends it, with its size. Replies are scripted.

Read a changed snapshot as a model would that knows nothing else. Portfolios have their own.
"""

import json

import pytest

from tests.support.loopback import Loopback
from tests.teams.kit import team_of
from victor import Hierarchical, Limits, Member, Parallel
from victor.testing import call

TASK = {"task": "Why is checkout failing?"}
ORDER = [{"member_id": "bob", "task": "Read the logs."}]
PLAN = [
    {"id": "logs", "task": "Read the logs.", "member_id": "bob"},
    {"id": "cause", "task": "Name the cause.", "member_id": "cat", "after": ["logs"]},
]
ACCEPT, REFUSE = {"accepted": True}, {"accepted": False, "feedback": "Say which release."}
BALLOT = call("Ballot", candidate=1, reason="The times match.")
CASES = {
    "sequential": ("sequential", {"ann": ["A release."], "bob": ["Release 81."]}),
    "pipeline": ("pipeline", {"ann": ["A release."], "bob": ["Release 81."]}),
    "parallel": (Parallel(aggregator="bob"), {"ann": ["A release."], "bob": ["Release 81."]}),
    "consensus": ("consensus", {"ann": ["A release.", BALLOT], "bob": ["The cache.", BALLOT]}),
    "reflection": (
        "reflection",
        {
            "ann": ["A release.", "Release 81."],
            "bob": [call("Verdict", **v) for v in (REFUSE, ACCEPT)],
        },
    ),
    "handoff": (
        "handoff",
        {"ann": [call("hand_off", to="bob", note="It began at 14:02.")], "bob": ["Release 81."]},
    ),
    "batch and review": (
        Hierarchical(reviewers=["cat"]),
        {
            "ann": [call("delegate", assignments=ORDER), "Release 81."],
            "bob": ["It began at 14:02."],
            "cat": [call("Review", **ACCEPT)],
        },
    ),
    "plan": (
        "hierarchical",
        {
            "ann": [
                call("plan_tasks", tasks=PLAN),
                call("wait_for_tasks", all=True),
                "Release 81.",
            ],
            "bob": ["It began at 14:02."],
            "cat": ["Release 81."],
        },
    ),
}


def shown(request):
    """Each request has a line for its size, at four characters to a token."""
    tools = [json.dumps(tool["function"]) for tool in request.body.get("tools", ())]
    messages = [
        f"[{m['role']}] {m.get('content') or ''}"
        + "".join(json.dumps(made["function"]) for made in m.get("tool_calls", ()))
        for m in request.messages
    ]
    sizes = [sum(map(len, texts)) // 4 for texts in (messages, tools)]
    title = "=== {}: {} tokens of messages, {} of tools".format(request.body["model"], *sizes)
    return "\n".join([title, *messages, *tools])


@pytest.mark.parametrize("name", CASES)
def test_what_members_are_sent(name, snapshot):
    formation, scripts = CASES[name]
    replies = {id: iter(script) for id, script in scripts.items()}
    with Loopback(always=lambda request: next(replies[request.body["model"]])) as server:
        members = [
            Member(id, model=server.model("openai", id), description=f"Does what {id} does.")
            for id in scripts
        ]
        team_of(*members, formation=formation, limits=Limits(max_parallel=1)).invoke(TASK)
    by_member = {id: [r for r in server.requests if r.body["model"] == id] for id in scripts}
    # A request that the next one extends would add nothing.
    whole = [
        request
        for own in by_member.values()
        for request, later in zip(own, [*own[1:], None], strict=True)
        if not later or later.messages[: len(request.messages)] != request.messages
    ]
    assert "\n\n".join(map(shown, whole)) == snapshot
