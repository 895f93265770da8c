"""A run in a user's own graph, as a service sees it. The models are scripted."""

from langgraph.types import Command

from tests.teams.kit import CONFIG, TASK, graph_of
from victor import requests
from victor.runs import Runs


class Ticket:
    def __init__(self, team, saver):
        self.app, self.runs = graph_of(team, saver), Runs.on(saver)

    async def start(self):
        self.output = await self.app.ainvoke(TASK, CONFIG)
        self.run = await self.runs.find()
        return self

    async def resume(self, *decisions):
        """Each decision is about the one open request, unless it names its own."""
        given = [{"id": self.request["id"], **decision} for decision in decisions]
        command = Command(resume={"decisions": given}) if given else None
        self.output = await self.app.ainvoke(command, CONFIG)
        return self.output

    async def answer(self, decision, **options):
        return await self.runs.answer(self.run, self.request["id"], decision, **options)

    async def audit(self):
        return [entry async for entry in self.runs.audit()]

    @property
    def request(self):
        [request] = requests(self.output)
        return request

    @property
    def errors(self):
        return " ".join(self.output["__interrupt__"][0].value.get("errors", ()))


def yes(by, **more):
    return {"type": "approve", "by": by, **more}


def signers(entry):
    return [(each["by"], each["via"]) for each in entry["decision"]["signatures"]]
