from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage

from tests.teams.kit import CONFIG, TASK, graph_of, says, team_of
from victor import RenderAction, answer, approve, requests
from victor.journal.journal import Journal
from victor.streaming.projector import EventProjector


async def test_live_events_across_a_pause_are_those_of_the_journal(saver, mail, snapshot):
    thinking = {"type": "thinking", "thinking": "Be brief.", "signature": "s"}
    draft = AIMessage([thinking, {"type": "text", "text": "A short draft."}])
    app = graph_of(team_of(says("writer", draft), mail.sender()), saver)
    events = list(app.stream(TASK, CONFIG, stream_mode="custom"))
    paused = app.get_state(CONFIG)
    command = answer(paused, approve(*requests(paused)))
    events += [event async for event in app.astream(command, CONFIG, stream_mode="custom")]

    assert all(isinstance(event, RenderAction) for event in events)
    assert [f"{e.kind} {e.member} {e.turn} {e.text!r}" for e in events] == snapshot
    projector = EventProjector(events[0].run)
    commits = await Journal(saver.pages("t"), events[0].run).refresh()
    assert [e for c in commits for e in projector.project(c)] == [e for e in events if e.seq]


def test_the_messages_stream_names_each_member():
    inner = team_of(says("b", "two words"), name="inner")
    parts = graph_of(team_of(says("a", "one"), inner)).stream(TASK, stream_mode="messages")
    tokens = [(metadata["victor_member"], chunk.text) for chunk, metadata in parts if chunk.text]
    assert tokens == [("a", "one"), ("inner/b", "two "), ("inner/b", "words")]


def test_callbacks_see_model_and_tool_calls_tagged_by_member(mail):
    seen = []

    class Tracer(BaseCallbackHandler):
        def on_chat_model_start(self, *args, tags, **kwargs):
            seen.append(("model", "member:sender" in tags))

        def on_tool_start(self, *args, tags, **kwargs):
            seen.append(("tool", "member:sender" in tags))

    graph_of(mail.team(policy="allow")).invoke(TASK, {"callbacks": [Tracer()]})
    assert seen == [("model", True), ("tool", True), ("model", True)]


async def test_astream_events_reaches_the_members():
    events = graph_of(team_of(says("a", "one"))).astream_events(TASK, version="v2")
    assert "on_chat_model_stream" in [event["event"] async for event in events]


def test_a_team_in_a_subgraph_streams_to_the_outer_graph():
    app = graph_of(graph_of(team_of(says("a", "one"))))
    events = [event for _, event in app.stream(TASK, stream_mode="custom", subgraphs=True)]
    assert [event.text for event in events if event.kind == "token"] == ["one"]
