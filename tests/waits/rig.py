"""Members that wait, and a service that reaches them through the store alone."""

from tests.steering import rig
from victor import Member

HOUR, DAY = 3600, 86400


class Clock:
    def __init__(self, real):
        self.real, self.ahead = real, 0

    def __call__(self):
        return self.real() + self.ahead


class Rig(rig.Rig):
    async def signal(self, *args, **options):
        await self.runs.signal(await self.runs.find(), *args, **options)

    async def waits(self):
        return await self.runs.waits(await self.runs.find())


def sleeper(id="sleeper", time=DAY, **options):
    async def work(task, ctx):
        await ctx.sleep("rest", time)
        return "rested"

    return Member(id, agent=work, **options)


def listener(id="listener", event="paid", timeout=None, **options):
    async def work(task, ctx):
        return await ctx.wait_for("payment", event, timeout=timeout)

    return Member(id, agent=work, **options)


def waits_of(paused):
    return [wait for pause in paused["__interrupt__"] for wait in pause.value["waits"]]
