"""CONSENSUS: three answers differ, and a ballot settles it.

The models are scripted, so this runs without a key. For real work, write model="openai:MODEL".
"""

from victor import Member, UnifiedTeamCoordinator
from victor.testing import ScriptedModel, call


def voter(name, first_answer):
    ballot = call("Ballot", candidate=2, reason="It needs no server.")
    return Member(name, model=ScriptedModel(first_answer, ballot))


members = [voter("ops", "Postgres"), voter("product", "SQLite"), voter("data", "DuckDB")]
output = UnifiedTeamCoordinator("consensus", members).invoke({"task": "Which store do we embed?"})
print(f"{output['result']}, after {output['team_output']['rounds']} rounds")
