from html.parser import HTMLParser
from pathlib import Path

from markdown_it import MarkdownIt

from tests.tui.story import Story, team
from victor.runs.export import render
from victor.streaming.lanes import RunState

MARKUP = '</pre><script>alert(1)</script> ![x](http://a/b) [y](javascript:z) " onload="q {{ 7*7 }}'
HOSTILE = f"{MARKUP}\n```\n# Heading\n`````\n<img src=x> | \x1b[2J"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.text += data


def story_of(text):
    story = Story(team(text, "parallel", "a"), task=text)
    story.note("register", kind="task", id=text, text=text, owner=text)
    story.start("a", text)
    story.say("a", text, (text, {"path": text, "old": "x", "new": text}))
    story.decide("a", story.ask("a", text, {text: text}, text), "approve")
    story.call("a")
    story.result("a", text)
    story.end("a", text, "failed")
    story.finish(text)
    return RunState(story.actions, whole=True)


def test_text_stays_text_in_html():
    html = render(story_of(HOSTILE), "html", HOSTILE)
    page = Page(html)
    assert not {"script", "img", "a", "link"} & set(page.tags)
    assert page.attributes <= {"lang", "charset", "name", "content", "http-equiv", "class"}
    assert page.text.count(MARKUP) >= 12
    assert "\x1b" not in html


def test_text_stays_text_in_markdown():
    reader = MarkdownIt("commonmark").enable("table")
    hostile, plain = (Page(reader.render(render(story_of(t), "md", t))) for t in (HOSTILE, "hi"))
    assert hostile.tags == plain.tags
    assert hostile.text.count(MARKUP) >= 12


def test_nothing_is_left_out_of_a_long_run():
    story = Story(team("t", "parallel", "a"))
    story.start("a")
    for n in range(150):
        story.say("a", f"Step {n}.", ("read", {}))
        story.call("a")
        story.result("a", "x" * 30_000 if n == 0 else "")
    text = render(RunState(story.actions, whole=True), "md")
    assert "x" * 30_000 in text
    assert text.index("Step 0.") < text.index("Step 149.")


def test_the_command_prints_or_writes_and_never_overwrites(victor):
    victor("run", "teams.py:notice", "Announce pkg/__init__.py.", code=3)
    victor("approve", victor.request, "--resume")
    assert "```text\nAnnounce pkg/__init__.py.\n```" in victor("export").stdout
    victor("export", "-o", "run.html")
    page = Path("run.html").read_text()
    assert page.startswith("<!doctype html>")
    assert 'send_mail to="all"' in Page(page).text
    assert "--force" in victor("export", "-o", "run.html", "--format", "md", code=2).stderr
    assert Path("run.html").read_text() == page
    victor("export", "-o", "run.html", "--format", "md", "--force")
    assert Path("run.html").read_text() == victor.json("export")["text"]
