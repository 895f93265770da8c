"""`on_request`, and a team file's `notify` against a loopback server."""

import asyncio
import json
import logging
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.approvals.kit import Ticket, yes
from tests.contract.harness import failing
from tests.support.stored import contents
from tests.teams.kit import CONFIG, TASK, Mail, graph_of, team_of
from victor import Ask, SqliteCheckpointer, StoreError, requests
from victor.teamfiles import TeamFileError, load_team
from victor.teams import notices

SECRET = "hook-5ecr3t-t0ken"
TEAM = """
formation: pipeline
notify: %s
members:
  - {id: deploy, command: echo confidential, ask: {by: [lead], expires: 600}}
"""


async def test_each_team_around_a_request_hears_of_it_once_it_is_stored(saver, runs, mail):
    inner, outer = [], []

    async def on_request(notice):
        outer.append((notice["thread"], [w.request.id for w in await runs.requests()]))

    nested = team_of(mail.sender(), name="inner", on_request=inner.append)
    ticket = await Ticket(team_of(nested, on_request=on_request), saver).start()
    await ticket.resume()
    assert outer == [("t", [ticket.request["id"]])]
    more = {"run": ticket.run.id, "is_open": True}
    assert [notice.items() >= (ticket.request | more).items() for notice in inner] == [True]


async def test_an_answer_given_inside_the_hook_is_taken_up_without_a_pause(saver, runs, mail):
    async def on_request(notice):
        await runs.answer(await runs.find(), notice["id"], yes("ops-1"))

    ticket = await Ticket(team_of(mail.sender(), on_request=on_request), saver).start()
    assert ticket.output["result"] == "sent to a"


async def test_a_hook_that_fails_or_hangs_is_called_again_and_fails_nothing(
    saver, mail, monkeypatch, caplog
):
    monkeypatch.setattr(notices, "PATIENCE", 0.05)
    heard = []

    async def on_request(notice):
        heard.append(notice["id"])
        if len(heard) == 1:
            await asyncio.Event().wait()
        raise ConnectionError("The pager is down.")

    ticket = await Ticket(team_of(mail.sender(), on_request=on_request), saver).start()
    id = ticket.request["id"]
    await ticket.resume()
    assert (await ticket.resume(yes("ops-1")))["result"] == "sent to a"
    assert (heard, "The pager is down" in caplog.text) == ([id, id], True)


@pytest.mark.parametrize("after", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
async def test_a_stop_at_any_write_loses_no_notice_and_no_signature(after, tmp_path):
    async def work(ticket):
        ticket.output = await ticket.app.ainvoke(TASK, CONFIG)
        while requests(ticket.output):
            request = ticket.request
            if request["kind"] == "outcome_unknown" and mail.sent:
                await ticket.resume({"type": "respond", "message": "sent to a", "by": "ops-1"})
            else:
                assert not mail.sent
                await ticket.resume(yes("ops-2" if "approved_by" in request else "ops-1"))

    for number in range(1, 100):
        mail, heard = Mail(), []
        team = team_of(mail.sender(policy=Ask(approvals=2)), on_request=heard.append)
        with SqliteCheckpointer(tmp_path / f"{number}.db") as saver:
            ticket = Ticket(team, saver)
            try:
                with failing(number, after=after):
                    await work(ticket)
                break
            except StoreError:
                await work(ticket)
            entries = await ticket.audit()
        assert (mail.sent, ticket.output["result"]) == (["a"], "sent to a")
        assert {notice["id"] for notice in heard} == {entry["request"]["id"] for entry in entries}
        assert [each["by"] for each in entries[0]["decision"]["signatures"]] == ["ops-1", "ops-2"]
    assert 10 < number < 99


async def test_a_request_that_was_answered_after_a_crash_is_still_told(saver, runs, mail):
    is_called, heard = asyncio.Event(), []

    async def cut_short(notice):
        is_called.set()
        await asyncio.Event().wait()

    app = graph_of(team_of(mail.sender(), on_request=cut_short), saver)
    work = asyncio.Task(app.ainvoke(TASK, CONFIG))
    await is_called.wait()
    work.cancel()
    await asyncio.wait([work])
    [waiting] = await runs.requests()
    await runs.answer(waiting.run, waiting.request.id, yes("ops-1"))

    await graph_of(team_of(mail.sender(), on_request=heard.append), saver).ainvoke(None, CONFIG)
    assert [(each["id"], each["is_open"]) for each in heard] == [(waiting.request.id, False)]


@pytest.fixture
def server(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.got.append((self.path, f"{body['title']}\n{body['message']}"))
            self.send_response(server.status)
            self.end_headers()

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.got, server.status = [], 200
        monkeypatch.setenv("APPRISE_URLS", f"json://127.0.0.1:{server.server_port}/{SECRET}")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("notify", "status"),
    [("true", 500), pytest.param("{arguments: true}", 200, marks=pytest.mark.exhaustive)],
)
async def test_a_team_file_notifies_and_keeps_its_secret(
    notify, status, server, saver, tmp_path, caplog, capfd
):
    caplog.set_level(logging.DEBUG)
    server.status = status
    (file := tmp_path / "team.yaml").write_text(TEAM % notify)
    ticket = await Ticket(load_team(str(file)), saver).start()

    [(path, text)] = server.got
    assert (path, ticket.request["id"] in text, "For lead." in text) == (f"/{SECRET}", True, True)
    assert ("confidential" in text) == (notify != "true")
    assert ("could not send to a URL in APPRISE_URLS" in caplog.text) == (status == 500)
    assert SECRET not in "".join([caplog.text, *capfd.readouterr()])
    assert SECRET.encode() not in contents(tmp_path / "project.db")


@pytest.mark.parametrize(
    ("notify", "advice"),
    [
        (f"json://host/{SECRET}", "Put the URL in APPRISE_URLS"),
        (f"{{url_env: 'json://host/{SECRET}'}}", "url_env must name"),
        ("{url_env: UNSET_WEBHOOK}", "UNSET_WEBHOOK, which is not set"),
    ],
)
def test_a_mistake_in_notify_is_reported_without_the_url(notify, advice, tmp_path):
    (file := tmp_path / "team.yaml").write_text(TEAM % notify)
    with pytest.raises(TeamFileError, match=advice) as raised:
        load_team(str(file))
    assert SECRET not in str(raised.value)
