"""Stops a run at each of its writes in turn, resumes it, and compares it with an unbroken run."""

import copy
import itertools
import json
import uuid
from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

from langchain_core.messages import AIMessage

from victor import Member, SqliteCheckpointer, StoreError, answer, approve, requests, respond
from victor.journal.journal import Journal
from victor.journal.pages import open_pages
from victor.journal.records import Replied
from victor.testing import ScriptedModel, call
from victor.text import digest

TASK = {"task": "Do the work."}


class World:
    """All that happens outside the store: model requests, and the effects of tools."""

    def __init__(self):
        self.log = []

    def record(self, kind, what):
        self.log.append((kind, what))

    def count(self, kind):
        return Counter(what for logged, what in self.log if logged == kind)

    def model(self, name, reply, *, by_position=False):
        """A scripted model. Its reply names its request, in the count of input tokens.

        `by_position` knows a request by its length, where its text holds ids that vary by run.
        """

        async def step(messages):
            sent = len(messages) if by_position else [message.text for message in messages]
            request = int(digest(name, sent, length=6), 16)
            self.record("model", request)
            message = await ScriptedModel(reply(messages)).ainvoke(messages, {"callbacks": []})
            usage = {"input_tokens": request, "output_tokens": 1, "total_tokens": request + 1}
            return AIMessage(message.content, tool_calls=message.tool_calls, usage_metadata=usage)

        return ScriptedModel.always(step)

    def act(self, what: str) -> str:
        """Change the world."""
        self.record("effect", what)
        return f"did {what}"

    def gated(self, what: str) -> str:
        """Change the world, with leave."""
        return self.act(what)

    def member(self, id, say=None, *, gate=False, **options):
        """A member that acts once on each assignment, and then says `say(messages)`."""

        def reply(messages):
            if messages[-1].type == "tool":
                return say(messages) if say else f"{id} is done after: {messages[-1].text}"
            what = f"{id} {digest([message.text for message in messages], length=6)}"
            gated = [call("gated", what=f"gated {what}")] if gate else []
            return [call("act", what=what), *gated]

        tools, policy = [self.act, self.gated], {"gated": "ask"}
        return Member(id, model=self.model(id, reply), tools=tools, policy=policy, **options)

    def decide(self, request):
        """What a person who looks at the world would answer."""
        what = request["args"].get("what")
        has_happened = what in self.count("effect")
        if request["kind"] == "outcome_unknown" and has_happened:
            return respond(request, f"did {what}")
        return approve(request)


class FileWorld(World):
    """A world that outlives a killed process."""

    def __init__(self, path):
        self.path = path
        path.touch()

    @property
    def log(self):
        return [json.loads(line) for line in self.path.read_text().splitlines()]

    def record(self, kind, what):
        with self.path.open("a") as file:
            file.write(json.dumps([kind, what]) + "\n")


@contextmanager
def counting_writes(on_write):
    """Pass each write of a team to `on_write(write)`, which may make it, or fail, or both."""

    def opened(saver, thread):
        pages = copy.copy(plain := open_pages(saver, thread))
        for name in ("put", "claim", "commit"):
            method = getattr(plain, name)
            setattr(pages, name, lambda *args, method=method: on_write(lambda: method(*args)))
        return pages

    with patch("victor.runtime.node.open_pages", opened):
        yield


def failing(number, *, after):
    """From write `number` on, the store is gone. With `after`, that write still reaches it."""
    writes = itertools.count(1)

    async def on_write(write):
        current = next(writes)
        if current < number:
            return await write()
        if current == number and after:
            await write()
        raise StoreError("Stopped by the test.")

    return counting_writes(on_write)


async def finish(build, world, store, config, input=TASK):
    """Drive the run to its end. Every step builds the team anew, as a new process would."""
    while True:
        output = await store.invoke(build(world).graph(store.saver), input, config)
        if not (waiting := requests(output)):
            return output
        input = answer(output, *map(world.decide, waiting))


async def recorded_requests(store, thread):
    """The model requests whose replies are in the store."""
    saver, found = store.async_saver, set()
    listed = saver.alist({"configurable": {"thread_id": thread}}, filter={"victor": "run"})
    for page in [saved.config["configurable"]["checkpoint_ns"] async for saved in listed]:
        for commit in await Journal(open_pages(saver, thread), page.rpartition(".")[2]).refresh():
            found |= {r.tokens[0] for r in commit.records if isinstance(r, Replied)}
    return found


def new_thread():
    return {"configurable": {"thread_id": uuid.uuid4().hex}}


async def resume_and_compare(build, world, store, config, unbroken, expected, input):
    recorded = await recorded_requests(store, config["configurable"]["thread_id"])
    before = world.count("model")
    output = await finish(build, world, store, config, input)

    assert output["result"] == expected["result"]
    assert world.count("effect") == unbroken.count("effect")
    assert world.count("model").keys() == unbroken.count("model").keys()
    assert not recorded & (world.count("model") - before).keys(), "a recorded call ran again"
    assert output["team_output"]["usage"]["model_calls"] >= world.count("model").total()


async def stop_at_every_write(build, store, input=TASK):
    """`build(world)` makes the team. Returns how many writes the run has."""
    unbroken = World()
    expected = await finish(build, unbroken, store, new_thread(), input)
    assert set(unbroken.count("effect").values()) <= {1}
    # A write that lands unconfirmed looks the same in every store, so one of them stands for all.
    ways = 2 if isinstance(store.saver, SqliteCheckpointer) else 1
    stops = itertools.count()
    while True:
        world, config, (number, after) = World(), new_thread(), divmod(next(stops), ways)
        try:
            with failing(number + 1, after=after):
                await finish(build, world, store, config, input)
            return number
        except StoreError:
            pass
        # People resume with None, or just run their script again.
        again = input if number % 2 else None
        await resume_and_compare(build, world, store, config, unbroken, expected, again)
