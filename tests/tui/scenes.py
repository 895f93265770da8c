"""Runs stopped at a telling moment, and a small app that shows them."""

from textual.app import App

from tests.tui.story import Story, team
from victor.tui import ApprovalModal, RunState, TeamView, themes

DIFF = """\
--- a/retry.py
+++ b/retry.py
@@ -1,3 +1,3 @@
 def delay(attempt):
-    return 2 ** attempt
+    return min(2 ** attempt, 60)
"""
FINDINGS = """\
## Findings

The **retry loop** has no ceiling:

```python
def delay(attempt):
    return 2 ** attempt
```

- 14 retries wait 4.5 hours
- `delay` has no test

| Service | Errors |
|---|---|
| checkout | 1,204 |
| search | 17 |
"""


def few():
    story = Story(team("incident", "hierarchical", "lead", "logs", "coder"))
    story.start("lead", "Find out why checkout stalls, and fix it.")
    story.say("lead", "I will split this up.", ("delegate", {"to": "logs"}), "Two leads to follow.")
    story.call("lead", free=True)
    story.note("progress", text="batch 1: logs, coder")
    story.start("logs", "Read last night's logs.")
    story.start("coder", "Put a ceiling on the delay.")
    story.say("logs", "", ("search_files", {"pattern": "timeout"}))
    story.call("logs")
    story.result("logs", "app.log:88: timeout after 16384 s")
    story.say("coder", "One line will do.", ("edit_file", {"path": "retry.py"}))
    story.ask("coder", "edit_file", {"path": "retry.py", "old": "2 ** attempt"}, DIFF)
    story.stream("logs", FINDINGS)
    return story


def nested():
    story = Story(
        team("desk", "parallel", "worker", team("review", "reflection", "worker", "critic"))
    )
    for path in ("worker", "review", "review/worker"):
        story.start(path, "Draft the notice.")
    story.note("progress", key="review", text="draft 1 of 3")
    story.end("worker", "RateLimitError: try later", "failed")
    story.say("review/worker", "We are **sorry**.")
    story.end("review/worker")
    story.start("review/critic", "Judge the draft.")
    return story


def many(members=16):
    names = [f"voter{n}" for n in range(1, members + 1)]
    story = Story(team("jury", "consensus", *names), limits={"max_cost": 2.5})
    story.note("progress", text="round 1 of 3: 8 for 'yes'")
    for name in names:
        story.start(name, "Is the fix safe?")
    for n, name in enumerate(names):
        if n % 2:
            story.stream(name, f"Looking at case {n}, the ceiling")
        else:
            story.say(name, "yes")
            story.end(name)
    return story


def finished():
    story = few()
    story.decide("coder", "request-1", "approve")
    story.call("coder")
    story.result("coder", "Edited retry.py")
    story.end("coder", "Capped at a minute.")
    story.end("logs", "The loop has no ceiling.")
    story.result("lead", "Both are done.")
    story.end("lead", "Fixed.")
    story.finish("The delay had **no ceiling**. It now stops at 60 s.")
    return story


def planned():
    story = Story(team("shop", "hierarchical", "lead", "coder", "writer", "reviewer"))
    story.start("lead", "Add coupons to the shop.")
    for id, text, fields in [
        ("schema", "Add the coupons table.", {"status": "done", "owner": "coder"}),
        ("api", "Add the endpoint.", {"status": "running", "owner": "coder", "after": ["schema"]}),
        ("docs", "Describe it.", {"status": "waiting", "owner": "writer", "after": ["api"]}),
        ("cache", "The price cache may go stale.", {}),
    ]:
        story.note("register", kind="task", id=id, text=text, **fields)
    story.start("coder", "Add the endpoint.")
    story.say("coder", "", ("shell", {"command": "pytest -q"}))
    story.call("coder")
    story.result("coder", "F.\nFAILED test_api.py::test_total\n1 failed, 1 passed\n[Exit code 1.]")
    return story


class Host(App):
    """The exported widgets in an app of a user's own."""

    def __init__(self, story, theme=themes.DARK):
        super().__init__()
        self.story, self.state = story, RunState(story.actions)
        self.answers, self.grants = [], []
        story.listener = self.state.apply
        self.ansi_theme_dark, self.ansi_theme_light = themes.DARK_TEXT, themes.LIGHT_TEXT
        self.register_theme(theme)
        self.theme = theme.name

    def compose(self):
        yield TeamView(self.state, clock=lambda: self.story.now)

    async def ask(self):
        async def answer(request, decision):
            self.answers.append((request.id, decision))

        async def grant(request):
            self.grants.append((request.member, request.name))

        await self.push_screen(modal := ApprovalModal(self.state, answer, grant))
        return modal
