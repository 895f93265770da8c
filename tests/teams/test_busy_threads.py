"""A new input to a thread whose run is live is refused, and leaves that run as it was."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.graph import START, StateGraph

from tests.teams.kit import CONFIG, team_of
from victor import (
    Member,
    PostgresCheckpointer,
    RunBusyError,
    SqliteCheckpointer,
    TeamState,
    answer,
    approve,
    requests,
)
from victor.testing import ScriptedModel, call

FIRST, SECOND = ({"messages": [("user", text)]} for text in ("Mail a.", "Hello?"))


@pytest.fixture(params=["sqlite", "postgres"])
def open_saver(request, tmp_path):
    if request.param == "sqlite":
        return lambda: SqliteCheckpointer(tmp_path / "project.db")
    url = request.getfixturevalue("fresh_postgres_url")
    return lambda: PostgresCheckpointer(url)


class Chat:
    """The first reply waits at a gate, and then asks to send a mail."""

    def __init__(self, mail):
        self.at_work, self.gate = threading.Event(), threading.Event()
        model = ScriptedModel.by_turn(self._first_reply, "Sent.", "Hello.")
        clerk = Member("clerk", model=model, tools=[mail.send_mail], policy={"send_mail": "ask"})
        self.team = team_of(clerk)

    def _first_reply(self, messages):
        self.at_work.set()
        assert self.gate.wait(60)
        return call("send_mail", to="a")

    def graph(self, saver, before=lambda state: {}):
        builder = StateGraph(TeamState).add_sequence([("before", before), ("team", self.team)])
        return builder.add_edge(START, "before").compile(checkpointer=saver)


def texts(output):
    return [message.text for message in output["messages"]]


@pytest.mark.parametrize("durability", ["async", "sync"])
@pytest.mark.parametrize("refused", [FIRST, SECOND], ids=["double click", "next message"])
def test_a_refused_input_does_not_take_the_runs_place(open_saver, mail, refused, durability):
    chat = Chat(mail)
    with open_saver() as saver, open_saver() as elsewhere, ThreadPoolExecutor() as pool:
        app = chat.graph(saver)
        first = pool.submit(app.invoke, FIRST, CONFIG)
        assert chat.at_work.wait(60)
        for graph in (app, chat.graph(elsewhere)):
            with pytest.raises(RunBusyError, match="did not take this input"):
                graph.invoke(refused, CONFIG, durability=durability)
        chat.gate.set()
        paused = first.result()

        done = app.invoke(answer(paused, approve(*requests(paused))), CONFIG)
        assert (texts(done), mail.sent) == (["Mail a.", "Sent."], ["a"])
        assert texts(app.invoke(SECOND, CONFIG))[2:] == ["Hello?", "Hello."]


async def test_it_stays_refused_if_the_run_pauses_before_it_reaches_the_team(open_saver, mail):
    chat = Chat(mail)
    with open_saver() as saver, ThreadPoolExecutor() as pool:
        app = chat.graph(saver)
        first = pool.submit(app.invoke, FIRST, CONFIG)
        assert chat.at_work.wait(60)
        put, was_refused = saver.aput, threading.Event()

        async def watched_put(*arguments):
            try:
                return await put(*arguments)
            except RunBusyError:
                was_refused.set()
                raise

        def outlast_the_run(state):
            assert was_refused.wait(60)
            chat.gate.set()
            first.result()

        saver.aput = watched_put
        with pytest.raises(RunBusyError, match="did not take this input"):
            await chat.graph(saver, outlast_the_run).ainvoke(SECOND, CONFIG)

        paused = first.result()
        done = await app.ainvoke(answer(paused, approve(*requests(paused))), CONFIG)
        assert (texts(done), mail.sent) == (["Mail a.", "Sent."], ["a"])
