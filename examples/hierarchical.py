"""A supervisor hands three questions out at once, and reassigns the one that fails.

The models are scripted, so this needs no key. Put a string such as "openai:MODEL" in their place.
"""

import json

from victor import Member, TeamFormation, UnifiedTeamCoordinator
from victor.testing import ScriptedModel, call


def delegate(**tasks):
    return call("delegate", assignments=[{"member_id": m, "task": t} for m, t in tasks.items()])


def synthesise(messages):
    batches = [json.loads(message.text) for message in messages if message.type == "tool"]
    slots = [slot for batch in batches for slot in batch["results"]]
    return " ".join(slot["content"] for slot in slots if slot["status"] == "completed")


def status_page(task):
    """Looks up the status of our providers."""
    raise ConnectionError("the status page does not answer")


providers = "Did a provider have an outage?"
lead = ScriptedModel(
    delegate(logs="When did errors begin?", deploys="What changed today?", status_page=providers),
    delegate(logs=providers),
    synthesise,
)
logs = ScriptedModel("Errors began at 14:02.", "No call to a provider failed.")
deploys = ScriptedModel("Release 81 went out at 14:01.")

team = UnifiedTeamCoordinator(
    TeamFormation.HIERARCHICAL,
    members=[
        Member("lead", model=lead),
        Member("logs", model=logs, description="Searches the logs."),
        Member("deploys", model=deploys, description="Knows the release history."),
        status_page,
    ],
)

if __name__ == "__main__":
    output = team.invoke({"task": "Why is checkout failing?"})
    for slot in output["team_output"]["delegations"]:
        print(slot["delegation_id"], slot["member_id"], slot["status"])
    print(output["result"])
