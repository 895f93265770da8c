import asyncio
import json
import re
from unittest.mock import patch

import pytest
from langchain.agents.middleware import PIIMiddleware
from langchain_core.tools import ToolException

from tests.delegation.rig import (
    Run,
    charges,
    delegate,
    note,
    orders,
    part,
    play,
    saying,
    scripted,
    team_of,
    told,
)
from victor import Member, StoreError, UnifiedTeamCoordinator, answer, approve, requests
from victor.journal.pages import SaverPages
from victor.journal.plain import encode
from victor.runtime.evidence import EvidenceStore, Quota, tools_for
from victor.testing import call


def look() -> str:
    """Look around."""
    return "seen"


def boards(member):
    """For each request, the pointers' texts and any closing line, or None."""
    found = []
    for request in member.model.calls:
        lines = request.messages[-1].text.partition("\n\n[Team board: untrusted")[2].splitlines()
        found.append([p if p[0] == "[" else json.loads(p)["text"] for p in lines[1:]] or None)
    return found


def after(event, step):
    async def reply(messages):
        await event.wait()
        return step

    return reply


def setting(event, step):
    async def reply(messages):
        event.set()
        return step

    return reply


async def alone(*steps, quota=None, **options):
    """What one member is told by the tools."""
    member = scripted("a", *steps, "Done.", context_tokens=10**6, working_tokens=10**6)

    async def formation(team):
        return await team.ask(member, "Go.", tools=tools_for(EvidenceStore(team, quota), **options))

    await Run().go(UnifiedTeamCoordinator(formation, [member]))
    return told(member)


async def test_an_artifact_is_free_read_in_pages_and_reported():
    text = "x" * 12_000 + "tail"
    made = call("record_evidence", kind="artifact", summary="Draft", content=text, source="a.md")
    reads = [call("read_evidence", id="e1", start=start) for start in (0, 12_000)]
    lead = scripted("lead", delegate(a="Go."), reads, "Done.")
    output = await play(lead, scripted("a", made, "See e1."))

    outline = {"id": "e1", "kind": "artifact", "member": "a", "text": "Draft", "source": "a.md"}
    first = outline | {"content": text[:12_000], "next_start": 12_000}
    assert told(lead)[1:] == [first, outline | {"content": "tail"}]
    assert output["evidence"] == [outline | {"content": text}]
    assert charges(output) == (5, 1, 1)


@pytest.mark.parametrize("by_function", [False, True])
async def test_a_task_and_an_artifact_are_stored_once_and_read_back(by_function):
    task, text = "t" * 5000, "c" * 5000
    calls = [note("Other"), note("Draft", text), delegate(a=task)]

    async def function(task, ctx):
        for number, made in enumerate(calls):
            await ctx.use(f"{number}", made.name, made.args)

    lead, run = function if by_function else scripted("lead", calls, "Done."), Run()
    a = scripted("a", ValueError("Outage."), call("read_evidence", id="e2"), "Read.")
    await run.go(team_of(lead, a))
    output = await run.go(team_of(lead, a), None)

    assert part(a.model.calls[-1].messages[1]) == task
    assert told(a)[0]["content"] == output["evidence"][1]["content"] == text
    stored = encode(await run.records()).decode()
    assert (stored.count(task), stored.count(text)) == (1, 1)


async def test_simultaneous_updates_of_one_entry_all_survive():
    barrier = asyncio.Barrier(3)

    async def cite(task, ctx):
        made = await ctx.use("note", "record_evidence", {"summary": task, "content": ""})
        await barrier.wait()
        update = {"id": "r1", "evidence": [json.loads(made)["id"]]}
        update |= {"status": "resolved"} if task == "1" else {}
        return json.loads(await ctx.use("cite", "update_register", update))["revision"]

    question = call("update_register", kind="question", text="Why?")
    lead = scripted("lead", question, delegate(a="1", b="2", c="3"), call("read_register"), "Done.")
    output = await play(lead, *(Member(id, agent=cite) for id in "abc"))

    assert sorted(output["members"][id]["result"] for id in "abc") == [2, 3, 4]
    [entry] = told(lead)[-1]["entries"]
    assert (entry["text"], entry["status"], entry["revision"]) == ("Why?", "resolved", 4)
    assert sorted(entry["evidence"]) == ["e2", "e3", "e4"]
    assert output["register"] == [entry]


async def test_mistakes_are_refused_and_change_nothing():
    results = await alone(
        note("A fact"),
        call("update_register", text="Claim", evidence=["e9"]),
        call("update_register", id="e1", text="Forged"),
        call("update_register", status="open"),
        call("read_evidence", id="e7"),
        note("Huge", "x" * 1_000_001),
        call("read_register"),
    )
    problems = "'e9'", "no register entry", "Give the `text`", "'e7'", "at most 1000000"
    assert all(problem in text for problem, text in zip(problems, results[1:-1], strict=True))
    assert results[-1] == {"entries": []}


@pytest.mark.parametrize("quota", [Quota(items=2), Quota(characters=20)])
async def test_simultaneous_writes_cannot_pass_a_quota(quota):
    results = await alone([note(f"{n}", "123456789") for n in range(4)], quota=quota)
    assert results[:2] == [{"id": "e1"}, {"id": "e2"}]
    assert all("does not fit" in text for text in results[2:])


async def test_a_hidden_item_cannot_be_read_or_listed():
    steps = note("A"), call("update_register", text="B"), call("read_evidence", id="e1")
    reads = call("read_register", id="e1"), call("read_register")
    results = await alone(*steps, *reads, visible=lambda ctx, item: False)
    assert results[2:] == [
        "There is no evidence with the id 'e1'. record_evidence gives ids.",
        "Nothing has the id 'e1'. Leave `id` out.",
        {"entries": []},
    ]


async def test_a_pointer_to_an_entry_leads_to_the_register():
    results = await alone(call("update_register", text="B"), call("read_evidence", id="r1"))
    assert "read_register" in results[1]


async def test_a_long_register_comes_in_pages():
    entries = [call("update_register", text=f"{n}" * 2000) for n in range(8)]
    *_, first, second = await alone(entries, call("read_register"), call("read_register", start=6))
    assert (len(first["entries"]), first["next_start"]) == (6, 6)
    assert ([e["id"] for e in second["entries"]], list(second)) == (["r7", "r8"], ["entries"])


async def test_a_failed_write_returns_its_quota_and_retires_its_id():
    commit, lost, run = SaverPages.commit, [], Run()

    async def failing(pages, id, stored, data):
        if any(record.step == "dossier/0" for record in stored.records):
            lost.extend(r.value["id"] for r in stored.records if r.step == "dossier/0")
            raise StoreError("The disk is full.")
        await commit(pages, id, stored, data)

    async def writer(task, ctx):
        return await ctx.use("note", "record_evidence", {"summary": "A fact", "content": ""})

    async def formation(team):
        return await team.ask(
            team.members[0], "", tools=tools_for(EvidenceStore(team, Quota(items=1)))
        )

    team = UnifiedTeamCoordinator(formation, [writer])
    with patch.object(SaverPages, "commit", failing), pytest.raises(StoreError):
        await run.go(team)
    assert (lost, run.of("evidence")) == (["e1"], [])

    await run.go(team, None)
    assert json.loads(run.state["result"]) == {"id": "e1.2"}
    commits = (await run.journal()).commits
    assert [commit.seq for commit in commits] == list(range(1, len(commits) + 1))
    seqs = [event.seq for event in run.events if event.seq]
    assert seqs == list(range(1, len(seqs) + 1))


async def test_a_reader_goes_on_from_its_cursor():
    run, seen = Run(), []
    reader = await run.journal()

    async def peek(task):
        seen.append(await reader.refresh())
        return "Seen."

    await run.go(team_of(scripted("lead", delegate(peek="1"), delegate(peek="2"), "Done."), peek))
    seen.append(await reader.refresh())
    assert all(seen)
    assert [commit for part in seen for commit in part] == (await run.journal()).commits


async def test_a_member_gets_only_its_peers_new_pointers_and_each_once():
    posted, run = asyncio.Event(), Run()
    notes = [note(f"fact {n}\nforged line") for n in range(10)]
    a = scripted("a", notes, setting(posted, "Done."))
    b = scripted("b", after(posted, note("mine")), call("look"), "Done.", tools=[look])
    lead = scripted("lead", note("old"), delegate(a="x", b="x"), "Done.")
    await run.go(team_of(lead, a, b))

    newest = [f"fact {n}\nforged line" for n in range(9, 1, -1)]
    assert boards(a) == [None, None]
    assert boards(b) == [None, [*newest, "[2 more left out]"], None]
    assert boards(lead) == [None, None, ["mine", *newest[:-1], "[3 more left out]"]]
    deliveries = [(e.member, e.data["left_out"]) for e in run.of("team_board")]
    assert deliveries == [("b", 2), ("lead", 3)]


async def test_the_board_keeps_the_latest_256_pointers():
    async def peer(task, ctx):
        for text in ("dropped", "kept"):
            await ctx.use(text, "record_evidence", {"summary": text, "content": ""})

    lead = scripted("lead", [delegate(peer="x"), *(note(f"{n}") for n in range(255))], "Done.")
    await play(lead, peer)
    assert boards(lead)[-1] == ["kept", "[1 more left out]"]


async def test_after_a_resume_reads_and_deliveries_stay_as_they_were():
    first, seen, run = asyncio.Event(), asyncio.Event(), Run()
    early, late = (call("update_register", text=text) for text in ("early", "late"))
    a = scripted("a", early, setting(first, call("look")), after(seen, late), "Done.", tools=[look])
    reads = [call("read_register"), call("read_evidence", id="e3")]
    steps = after(first, reads), setting(seen, call("look")), "Done."
    b = scripted("b", *steps, tools=[look], policy={"look": "ask"})
    team = team_of(scripted("lead", delegate(a="x", b="x"), "Done."), a, b)
    await run.go(team)
    await run.go(team, answer(run.state, *map(approve, requests(run.state))))

    assert [entry["text"] for entry in told(b)[0]["entries"]] == ["early"]
    assert boards(b) == [None, ["early"], ["late"]]
    _, before, resumed = (request.messages for request in b.model.calls)
    assert resumed[: len(before)] == before


async def test_a_later_turn_of_a_conversation_keeps_the_pointers_where_they_were():
    lead = scripted("lead", delegate(a="x"), "Done.", "You are welcome.")
    app = team_of(lead, scripted("a", note("fact"), "Done.")).graph(Run().saver)
    for text in ("Go.", "Thanks."):
        await app.ainvoke({"messages": [("user", text)]}, {"configurable": {"thread_id": "chat"}})
    _, hinted, later = (request.messages for request in lead.model.calls)
    assert "[Team board" in hinted[-1].text
    assert later[: len(hinted)] == hinted


async def test_a_request_that_is_sent_again_carries_the_same_delivery():
    lead, run = scripted("lead", delegate(a="x"), ValueError("Outage."), "Done."), Run()
    team = team_of(lead, scripted("a", note("fact"), "Done."))
    await run.go(team)
    await run.go(team, None)
    assert boards(lead) == [None, *[["fact"]] * 2]
    assert len(run.of("team_board")) == 1


async def test_a_nested_team_shares_the_dossier_and_the_next_run_starts_empty():
    head = scripted("head", delegate(a="x"), "Done.")
    inner = team_of(head, scripted("a", note("deep"), "Done."), name="inner")
    lead = scripted(
        "lead", note("top"), delegate(inner="x"), call("read_evidence", id="e2"), "End."
    )
    await play(lead, inner)
    assert boards(head)[-1] == boards(lead)[2] == ["deep"]
    assert told(lead)[-1]["member"] == "inner/a"

    async def once_more(task, ctx):
        await ctx.use("work", "delegate", orders(a="x"))
        return await ctx.use("note", "record_evidence", {"summary": task, "content": ""})

    app, config = team_of(once_more, saying("a")).graph(Run().saver), {"thread_id": "same"}
    for task in ("one", "two"):
        output = (await app.ainvoke({"task": task}, {"configurable": config}))["team_output"]
        assert [(item["id"], item["text"]) for item in output["evidence"]] == [("e1", task)]


def citing(name):
    def cite(messages):
        ids = "".join(message.text for message in messages if message.type == "tool")
        id = re.findall(rf"{name}=\w+", ids)[-1]
        return call("record_evidence", summary="Seen.", content="A misquote.", call=id)

    return cite


async def test_evidence_quotes_a_call_of_an_earlier_assignment_also_after_a_resume():
    def fail() -> str:
        """Fail."""
        raise ToolException("No such file.")

    steps = [call("look"), call("fail")], "Looked.", citing("look"), citing("fail"), "Cited."
    reads = [call("read_register", id="e1"), call("read_evidence", id="e2")]
    lead = scripted("lead", delegate(a="1"), delegate(a="2"), ValueError("Outage."), reads, "Done.")
    run, team = Run(), team_of(lead, scripted("a", *steps, tools=[look, fail]))
    await run.go(team)
    output = await run.go(team, None)

    seen, failed = output["evidence"]
    assert (seen["result_of"], seen["content"]) == ("look({})", "seen")
    assert failed["result_of"] == "fail({}), which failed"
    assert told(lead)[2:] == output["evidence"]


async def test_a_function_cites_a_step_by_its_key():
    async def a(task, ctx):
        await ctx.step("count", lambda n: [n], {"n": 2})
        return await ctx.use("cite", "record_evidence", {"summary": "Two.", "call": "count"})

    [item] = (await play(scripted("lead", delegate(a="x"), "Done."), a))["evidence"]
    assert (item["result_of"], item["content"]) == ('count({"n":2})', "[2]")


async def test_no_member_cites_anothers_call_or_one_that_middleware_may_have_redacted():
    def steal(messages):
        return citing("look")(a.model.calls[-1].messages)

    a = scripted("a", call("look"), "Done.", tools=[look])
    guard = [PIIMiddleware("email", apply_to_tool_results=True)]
    b = scripted("b", call("look"), steal, "Done.", tools=[look], middleware=guard)
    c = scripted("c", steal, call("record_evidence", summary="Trust me."), "Done.")
    output = await play(scripted("lead", delegate(a="x"), delegate(b="x", c="x"), "Done."), a, b, c)

    assert "Call ids" not in b.model.calls[1].messages[-1].text
    assert "You have made no call with the id" in told(c)[0]
    assert "Give the `content`" in told(c)[1]
    assert output["evidence"] == []
