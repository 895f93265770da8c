"""A run told record by record through the real projector, on a clock that the test owns."""

from collections import Counter
from dataclasses import replace

from victor.journal import records as r
from victor.journal.view import RunView
from victor.streaming.projector import EventProjector


def team(id, kind, *members):
    shapes = (r.Shape(m, "model") if isinstance(m, str) else m for m in members)
    return r.Shape(id, kind, tuple(shapes))


class Story:
    """Each record takes one second. `listener` hears of each event."""

    def __init__(self, shape, task="Announce the outage.", limits=None):
        self.actions = []
        self.listener = lambda action: None
        self.now = 1000.0
        self.view = RunView()
        self._projector = EventProjector("0123456789abcdef")
        self._turns = Counter()
        self.record(r.RunStarted(task=task, shape=shape, limits=limits or {"max_model_calls": 200}))

    def record(self, record):
        self.now += 1
        self.view.apply(record)
        for action in self._projector.project(r.Commit(1, 1, 0, self.now, 0, [record])):
            self._tell(action)

    def start(self, member, brief="", key=None):
        self.record(r.MemberStarted(key=key or member, member=member, brief=brief))

    def stream(self, key, text, attempt=1):
        self._turns[key] += attempt == 1
        self.record(r.ModelStarted(key=key, step=self._turns[key], attempt=attempt))
        self.tokens(key, text)

    def tokens(self, key, text, kind="token"):
        for start in range(0, len(text), 4):
            self._tell(replace(self._projector.aside(key, kind, text[start:][:4]), at=self.now))

    def say(self, key, text, call=None, thinking=""):
        self.stream(key, text)
        content = [{"type": "thinking", "thinking": thinking}, {"type": "text", "text": text}]
        calls = (r.ToolCall("id", *call),) if call else ()
        step = self._turns[key]
        self.record(
            r.Replied(key=key, step=step, content=content, calls=calls, tokens=(900, 80), cost=0.25)
        )

    def call(self, key, free=False):
        self.record(r.CallStarted(key=key, step=f"{self._turns[key]}/0", free=free))

    def result(self, key, result, status="ok"):
        step = f"{self._turns[key]}/0"
        self.record(r.CallEnded(key=key, step=step, result=result, status=status))

    def ask(self, key, name, args, description="", **more):
        id = f"request-{len(self.view.asked) + 1}"
        question = r.Question(name, args, description, **more)
        self.record(r.Requested(key=key, step=id, member=key, question=question))
        return id

    def decide(self, key, id, type):
        self.record(r.Decided(key=key, step=id, type=type))

    def note(self, event, key="", **value):
        self.record(r.Noted(key=key, value=value, event=event))

    def end(self, key, text=None, status="completed"):
        self.record(r.MemberEnded(key=key, status=status, text=text))

    def finish(self, text, status="completed"):
        self.record(r.RunEnded(status=status, text=text, final=status == "completed"))

    def _tell(self, action):
        self.actions.append(action)
        self.listener(action)
