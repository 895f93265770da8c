"""The real provider clients, against a scripted server."""

import json

import pytest

from tests.delegation.rig import ACCEPT, OBJECT, delegate, note, play
from tests.support.loopback import PROVIDERS, Loopback
from victor import Member
from victor.testing import call


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_a_reviewed_run_keeps_to_the_providers_rules(provider):
    steps = [
        *(delegate(writer="Write."), note("A source"), "Draft."),
        *(delegate(critic="Review."), call("Review", **ACCEPT)),
        *(delegate(writer="Polish."), "Polished."),
        *("Too early.", call("Review", **OBJECT), "Done.", call("Review", **ACCEPT)),
    ]
    with Loopback(*steps) as server:
        members = (Member(id, model=server.model(provider)) for id in ("lead", "writer", "critic"))
        output = await play(*members, reviewers=["critic"])
        server.assert_done()

    assert output["status"] == "completed"
    assert "Team board" in json.dumps(server.requests[3].messages[-1])
    tools = json.dumps([request.body["tools"] for request in server.requests])
    assert "member_id" in tools
    assert not any(keyword in tools for keyword in ("$ref", '"pattern"', "maxLength"))
