"""What a real client sends for a team, a decider and a verifier, with its size."""

import json
import re
from pathlib import Path

import pytest

from tests.support.loopback import Loopback
from victor import Limits, Member, Portfolio, UnifiedTeamCoordinator
from victor.portfolio import requests as r
from victor.testing import call

INTO = [{"team": "keys", "approach": "Look at the cache's keys."}]
STEPS = [
    call("declare_work", question="What is cached?", method="Read cache.py.", scope=["cache.py"]),
    call("record_evidence", summary="The key.", content="key = product.id"),
    call("share_finding", claim="The key is the id.", evidence=["e1"], sources=["cache.py"]),
    call("propose_change", kind="create", why="Keys matter.", into=INTO, cites=["f1"]),
    "I wait.",
]
SECOND = [
    "The key lacks the locale.",
    call("share_finding", claim="No locale.", answers=True),
    "Done.",
]


def tokens(value):
    return len(json.dumps(value)) // 4


@pytest.fixture(scope="module")
def sent():
    """By model, the bodies of its requests."""

    def reply(request):
        if "Judgement" in request.tools:
            return call("Judgement", accepted=request.body["model"] == "tester", reason="I looked.")
        return (SECOND if "News" in str(request.messages[1]) else STEPS)[request.turn]

    with Loopback(always=reply) as server:
        members = [
            Member(id, model=server.model("openai", id), description="Read the code.")
            for id in ("code", "tester", "lead")
        ]
        formation = Portfolio(acceptance="It names the cause.", verifier="tester", decider="lead")
        team = UnifiedTeamCoordinator(formation, members, limits=Limits(max_parallel=1))
        assert team.invoke({"task": "Why are prices in English?"})["result"] == "No locale."
    bodies = [request.body for request in server.requests]
    return {m.id: [body for body in bodies if body["model"] == m.id] for m in members}


def test_a_team_members_first_request_is_under_1000_tokens(sent):
    first = sent["code"][0]
    assert len(first["tools"]) == 7
    assert tokens(first["tools"]) + tokens(first["messages"]) < 1000


def test_the_prompts(sent, snapshot):
    woken = next(body for body in sent["code"] if "is not judged" in str(body["messages"]))
    bodies = {"team": sent["code"][0], "woken": woken, "decider": sent["lead"][0]}
    for name, body in (bodies | {"verifier": sent["tester"][0]}).items():
        tools = [json.dumps(tool["function"]) for tool in body["tools"] if name != "woken"]
        size = f"{tokens(body['tools'])} tokens of tools, {tokens(body['messages'])} of messages"
        messages = (f"[{message['role']}] {message['content']}" for message in body["messages"])
        assert "\n".join([size, *tools, *messages]) == snapshot(name=name)


def test_the_manual_lists_every_argument():
    manual = (Path(__file__).parents[2] / "docs/portfolios.md").read_text()
    listed = set(re.findall(r"`(\w+)`", "".join(re.findall(r"^\| [^|]+", manual, re.M))))
    kinds = r.Approach, r.DeclareWork, r.ShareFinding, r.ProposeChange
    names = {name for kind in kinds for name in kind.model_fields}
    assert names <= listed
    options = set(Portfolio.__dataclass_fields__) - {"takes_items"}
    assert options <= set(re.findall(r"^ +(\w+): ", Portfolio.__doc__, re.M))
