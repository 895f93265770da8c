"""A team in a graph of the user's own, and a person who reaches it through the store alone."""

import asyncio
import itertools
from contextlib import asynccontextmanager

from victor import Member, UnifiedTeamCoordinator
from victor.runs import Runs
from victor.runtime.mail import worded
from victor.testing import ScriptedModel, call

CONFIG = {"configurable": {"thread_id": "t"}}
TASK = {"task": "Measure it."}
PATIENCE = 30


class Rig:
    def __init__(self, saver):
        self.saver, self.runs = saver, Runs.on(saver)

    async def invoke(self, team, input=TASK):
        async with asyncio.timeout(PATIENCE):
            return await team.graph(self.saver).ainvoke(input, CONFIG)

    @asynccontextmanager
    async def running(self, team, input=TASK):
        task = asyncio.create_task(self.invoke(team, input))
        try:
            async with asyncio.timeout(PATIENCE):
                yield task
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    async def send(self, text, **options):
        return await self.runs.send(await self.runs.find(), text, **options)

    async def stop(self, member):
        await self.runs.stop_member(await self.runs.find(), member)

    async def retry(self, member):
        await self.runs.retry_member(await self.runs.find(), member)

    async def fates(self):
        return [(m.state, *m.readers) for m in await self.runs.messages(await self.runs.find())]

    async def events(self, *kinds):
        history = await self.runs.history(await self.runs.find())
        return [action for action in history if action.kind in kinds]

    async def until(self, kind, count=1):
        while len(await self.events(kind)) < count:  # noqa: ASYNC110
            await asyncio.sleep(0.01)


class Hold:
    """Keeps a tool or a model call open until the test lets it go."""

    def __init__(self):
        self.reached, self.released, self.ends = asyncio.Event(), asyncio.Event(), 0

    async def work(self) -> str:
        """Take a while."""
        self.reached.set()
        await self.released.wait()
        self.ends += 1
        return "worked"

    def before(self, step):
        async def held(messages):
            await self.work()
            return step

        return held


def heard(messages):
    """What the person has said in a request, in order."""
    label = worded("")
    return [m.text.removeprefix(label) for m in messages if m.text.startswith(label)]


def repeat(messages):
    return "heard " + ", ".join(heard(messages))


def worker(id, hold, **options):
    """Calls a tool that is held, and then says what it has heard."""
    model = ScriptedModel.always(lambda m: repeat(m) if len(turns(m)) else call("work"))
    return Member(id, model=model, tools=[hold.work], **options)


def turns(messages):
    return [message for message in messages if message.type == "ai"]


def team_of(*members, formation="parallel", **options):
    return UnifiedTeamCoordinator(formation, list(members), **options)


def results(output):
    return {id: entry["result"] for id, entry in output["team_output"]["members"].items()}


def assert_each_extends_the_last(model):
    sent = [[(m.type, m.text) for m in request.messages] for request in model.calls]
    for earlier, later in itertools.pairwise(sent):
        assert later[: len(earlier)] == earlier
