"""PARALLEL with an aggregator, which goes on though one member fails.

The models are scripted, so this runs without a key. For real work, write model="openai:MODEL".
"""

from victor import Member, Parallel, UnifiedTeamCoordinator
from victor.testing import ScriptedModel

team = UnifiedTeamCoordinator(
    Parallel(aggregator="editor", min_successes=2),
    members=[
        Member("security", model=ScriptedModel("The query is built from user input.")),
        Member("speed", model=ScriptedModel("The loop runs one query a row.")),
        Member("style", model=ScriptedModel(ValueError("This model is retired."))),
        Member("editor", model=ScriptedModel("Use one query, with parameters.")),
    ],
)
output = team.invoke({"task": "Review the patch."})
for name, member in output["team_output"]["members"].items():
    print(f"{name}: {member['result'] or member['error']}")
