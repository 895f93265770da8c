"""A resume in the process where the run came to wait does what one in a new process would."""

import asyncio
import shutil

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from tests.teams.kit import CONFIG, TASK, Mail, graph_of, team_of
from victor import Member, SqliteCheckpointer, TeamChangedError, approve, reject, requests
from victor.journal import contents, journal
from victor.streaming.projector import EventProjector
from victor.testing import ScriptedModel, call


@pytest.fixture(autouse=True)
def nothing_kept():
    contents._kept.clear()


def answered(app, paused, decide=approve):
    return app.invoke(Command(resume={"decisions": [*map(decide, requests(paused))]}), CONFIG)


def after(app, approvals):
    paused = app.invoke(TASK, CONFIG)
    for _ in range(approvals):
        paused = answered(app, paused)
    return paused


def test_a_late_resume_decodes_no_more_than_an_early_one(saver, mail, monkeypatch):
    decoded, decode = [], journal.decode_commit
    monkeypatch.setattr(journal, "decode_commit", lambda d: decoded.append(d) or decode(d))
    app = graph_of(mail.team(to="abcdefghijkl"), saver)
    paused = after(app, 10)
    decoded.clear()
    answered(app, paused)
    warm = len(decoded)
    contents._kept.clear()
    app.invoke(None, CONFIG)
    assert 0 < warm < (len(decoded) - warm) / 5


def test_what_another_caller_did_meanwhile_is_not_done_again(saver, mail):
    app = graph_of(mail.team(to="abcde"), saver)
    paused = after(app, 2)
    [(place, own)] = contents._kept.items()
    contents._kept.clear()
    paused = answered(app, answered(app, paused, reject))
    contents._kept[place] = own
    assert answered(app, paused)["result"] == "sent to e"
    assert mail.sent == ["a", "b", "d", "e"]


def test_another_store_with_the_same_thread_has_its_own_run():
    mails = Mail(), Mail()
    apps = [
        graph_of(m.team(to=to), InMemorySaver())
        for m, to in zip(mails, ("abc", "xyz"), strict=True)
    ]
    paused = [after(app, 1) for app in apps]
    for _ in range(2):
        paused = [*map(answered, apps, paused)]
    assert [mail.sent for mail in mails] == [["a", "b", "c"], ["x", "y", "z"]]


def test_a_restored_backup_goes_on_from_where_it_was(tmp_path, mail):
    def opened(name):
        return SqliteCheckpointer(tmp_path / name / "store.db")

    (tmp_path / "live").mkdir()
    with opened("live") as saver:
        early = after(graph_of(mail.team(to="abcde"), saver), 1)
    shutil.copytree(tmp_path / "live", tmp_path / "backup")
    with opened("live") as saver:
        app = graph_of(mail.team(to="abcde"), saver)
        answered(app, answered(app, early))
    with opened("backup") as saver:
        [request] = requests(answered(graph_of(mail.team(to="abcde"), saver), early, reject))
    assert request["args"] == {"to": "c"}


@pytest.mark.parametrize("changes_at", [0, 2])
def test_a_noted_value_that_the_formation_has_changed_is_read_afresh(saver, mail, changes_at):
    seen = []

    async def formation(team):
        value = team.note("plan", {"steps": ["first"]})
        seen.append([*value["steps"]])
        if len(mail.sent) >= changes_at:
            value["steps"].append("scribble")
        return await team.ask(team.members[0], team.task)

    after(graph_of(team_of(mail.sender(to="abcde"), formation=formation), saver), 5)
    assert seen == [["first"]] * 6


@pytest.mark.parametrize("is_kept", [True, False])
def test_a_changed_member_reads_its_earlier_results_in_its_own_way(saver, is_kept):
    def fetch(page: int) -> str:
        return str(page) * 3000

    def app(context_tokens):
        options = {"context_tokens": context_tokens, "policy": {"fetch": "ask"}}
        return graph_of(team_of(Member("m", model=model, tools=[fetch], **options)), saver)

    model = ScriptedModel.by_turn(*(call("fetch", page=page) for page in range(3)), "done")
    paused = after(app(100_000), 2)
    assert model.calls[-1].messages[2].text == "0" * 3000
    if not is_kept:
        contents._kept.clear()
    answered(app(2900), paused)
    assert "read_more(ref=" in model.calls[-1].messages[2].text


def test_a_team_that_no_longer_fits_is_still_refused(saver, mail):
    paused = after(graph_of(mail.team(to="abc"), saver), 2)
    with pytest.raises(TeamChangedError):
        answered(graph_of(mail.team("other", to="abc"), saver), paused)


def test_a_run_that_has_ended_or_is_too_large_is_not_kept(saver, mail, monkeypatch):
    after(graph_of(mail.team(), saver), 1)
    monkeypatch.setattr(contents, "_RECORD_BYTES", contents.KEPT_BYTES)
    assert requests(after(graph_of(mail.team(to="ab"), InMemorySaver()), 1))
    assert not contents._kept


@pytest.mark.parametrize("is_kept", [True, False])
def test_events_are_numbered_on_through_resumes_that_nobody_watched(saver, mail, is_kept):
    app = graph_of(mail.team(to="abcde"), saver)
    input, events = TASK, []
    for is_watched in (True, True, False, False, True, True):
        if not is_kept:
            contents._kept.clear()
        modes = ["values", "custom"] if is_watched else ["values"]
        parts = [*app.stream(input, CONFIG, stream_mode=modes)]
        events += [part for mode, part in parts if mode == "custom" and part.seq]
        input = Command(resume={"decisions": [*map(approve, requests(parts[-1][1]))]})
    commits = asyncio.run(journal.Journal(saver.pages("t"), run := events[0].run).refresh())
    projector = EventProjector(run)
    stored = [event for commit in commits for event in projector.project(commit)]
    assert events[-1].data["final"]
    assert events == [stored[event.seq - 1] for event in events]
