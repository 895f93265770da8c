"""PIPELINE over many items, with a typed output between a model and a function.

The models are scripted, so this runs without a key. For real work, write model="openai:MODEL".
"""

from pydantic import BaseModel

from victor import Member, UnifiedTeamCoordinator
from victor.testing import ScriptedModel


class Ticket(BaseModel):
    summary: str
    urgent: bool


def read(messages):
    report = messages[-1].text
    return Ticket(summary=report, urgent="down" in report)


def route(ticket: Ticket) -> str:
    return f"{'page on-call' if ticket.urgent else 'backlog'}: {ticket.summary}"


reader = Member("reader", model=ScriptedModel.always(read), output=Ticket)
team = UnifiedTeamCoordinator("pipeline", [reader, route])
output = team.invoke({"task": "Triage the report.", "items": ["Checkout is down", "A typo"]})
print(*output["team_output"]["items"], sep="\n")
