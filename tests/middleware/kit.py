"""What the tests of middleware share. Every model is scripted unless a test names a provider."""

import base64

from langchain.agents import create_agent

from tests.members.graph_rig import CONFIG, TASK, Rig
from victor import Member, SqliteCheckpointer, UnifiedTeamCoordinator
from victor.journal.journal import Journal
from victor.journal.pages import open_pages
from victor.journal.records import CallEnded, Noted

ADDRESS = "ada@example.com"


def member(kind, model, middleware, tools=(), **options):
    if kind == "graph":
        return Member("m", agent=create_agent(model, tools, middleware=middleware), **options)
    return Member("m", model=model, tools=tools, middleware=middleware, **options)


def chat(text):
    return {"messages": [("user", text)]}


class Watched(Rig):
    """Streams each run, and keeps its events and the tokens of LangGraph's own stream."""

    def __init__(self, folder):
        super().__init__(folder)
        self.events, self.chunks = [], []

    async def run(self, members, input=TASK, *, formation="pipeline", context=None, **options):
        team = UnifiedTeamCoordinator(formation, members, **options)
        with SqliteCheckpointer(self.path) as saver:
            modes = ["custom", "messages", "values"]
            stream = team.graph(saver).astream(input, CONFIG, stream_mode=modes, context=context)
            async for mode, event in stream:
                if mode == "custom":
                    self.events.append(event)
                elif mode == "messages":
                    self.chunks.append(event[0].text)
                else:
                    state = event
        return state

    def texts(self, kind):
        return [event.text for event in self.events if event.kind == kind]

    async def journal_text(self):
        """Every record, with its packed values opened."""
        parts = []
        with SqliteCheckpointer(self.path) as saver:
            for run in {event.run for event in self.events}:
                journal = Journal(open_pages(saver, "thread"), run)
                await journal.refresh()
                assert journal.records
                for record in journal.records:
                    packed = record.value if isinstance(record, CallEnded) else None
                    if isinstance(record, Noted) and isinstance(record.value, dict):
                        packed = record.value.get("change")
                    parts += [repr(record), repr(base64.b64decode(packed[1])) if packed else ""]
        return "".join(parts)

    async def all_that_was_shown(self):
        streamed = "".join([*self.texts("token"), *self.chunks])
        return streamed + repr(self.events) + await self.journal_text()
