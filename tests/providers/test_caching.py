"""Prompt caching through real clients. The replies are scripted, and the cache is simulated."""

import json
import threading

import pytest
from langchain.agents import create_agent
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_openai import ChatOpenAI

from tests.support.loopback import HttpError, Loopback, Reply
from tests.support.meter import Meter
from tests.teams.kit import team_of
from victor import ConfigurationError, Member
from victor.providers.base import Prompt
from victor.providers.openai import OpenAI
from victor.testing import call

LONG = "Be thorough. " * 500
TASK = {"task": "Read it all."}


def read(page: int) -> str:
    """Read a page."""
    return f"Page {page}. " * 200


def reading(request, calls=1):
    pages = [call("read", page=100 * request.turn + n) for n in range(calls)]
    return Reply(calls=pages) if request.turn < 3 else Reply("Done")


def run(build, script=reading, task=TASK):
    """Gives the bills and the requests of the member that `build` makes from the server."""
    meter = Meter(script, strict=True)
    with Loopback(always=meter) as server:
        assert team_of(build(server)).invoke(task)["result"] == "Done"
    server.assert_done()
    return meter.bills, server.requests


def reader(model, **options):
    return Member("m", model=model, **{"tools": [read], "instructions": LONG, **options})


def each_reads_the_last(bills):
    return len(bills) > 1 and [b.read for b in bills[1:]] == [b.input for b in bills[:-1]]


def marks_in(request):
    return json.dumps(request.body).count("cache_control")


def graph(server, **options):
    agent = create_agent(server.model("anthropic"), [read], **{"system_prompt": LONG, **options})
    return Member("m", agent=agent)


HOURLY = [AnthropicPromptCachingMiddleware(ttl="1h")]
BUILDERS = {
    "object": lambda s: reader(s.model("anthropic")),
    "string": lambda s: reader(s.name("anthropic"), model_options=s.options("anthropic")),
    "streamed": lambda s: reader(s.model("anthropic", streaming=True)),
    "wrapped": lambda s: reader(s.model("anthropic").bind(temperature=0).with_retry()),
    "graph": graph,
}
HOURLY_BUILDERS = {
    "option": lambda s: reader(s.model("anthropic"), cache="1h"),
    "middleware": lambda s: reader(s.model("anthropic"), middleware=HOURLY),
    "graph's middleware": lambda s: graph(s, middleware=HOURLY),
    "model's": lambda s: reader(
        s.model("anthropic", model_kwargs={"cache_control": {"type": "ephemeral", "ttl": "1h"}})
    ),
}


@pytest.mark.parametrize("kind", BUILDERS)
def test_each_request_reads_the_whole_of_the_last_from_the_cache(kind):
    assert each_reads_the_last(run(BUILDERS[kind])[0])


@pytest.mark.parametrize("kind", HOURLY_BUILDERS)
def test_a_lifetime_that_the_user_chose_holds_for_all_that_is_written(kind):
    bills, _ = run(HOURLY_BUILDERS[kind])
    assert each_reads_the_last(bills)
    assert all(bill.written_for_an_hour and not bill.written for bill in bills)


def test_a_turn_of_more_blocks_than_the_provider_looks_back_is_still_read():
    bills, _ = run(BUILDERS["object"], lambda request: reading(request, calls=12))
    assert each_reads_the_last(bills)


@pytest.mark.parametrize("count", [1, 3, 4])
def test_breakpoints_are_added_only_where_the_users_own_leave_room(count):
    block = {"type": "text", "text": LONG, "cache_control": {"type": "ephemeral", "ttl": "1h"}}
    bills, sent = run(lambda s: graph(s, system_prompt=SystemMessage([block] * count)))
    assert marks_in(sent[-1]) == 4
    assert each_reads_the_last(bills) is (count < 4)


def test_caching_can_be_turned_off():
    _, sent = run(lambda server: reader(server.model("anthropic"), cache=False))
    assert not any(map(marks_in, sent))
    with pytest.raises(ConfigurationError, match="'5m', '1h' or False"):
        reader("anthropic:any", cache="2h")


def test_a_prompt_that_nothing_will_extend_is_not_written():
    (bill,), _ = run(
        lambda server: reader(server.model("anthropic"), tools=[]),
        lambda _: Reply("Done"),
        {"task": LONG * 3},
    )
    assert 0 < bill.written < bill.uncached


def test_a_fallback_of_another_provider_gets_no_breakpoints():
    with Loopback(HttpError(400), "Done") as server:
        model = server.model("anthropic").with_fallbacks([server.model("openai")])
        team_of(reader(model)).invoke(TASK)
    assert [bool(marks_in(request)) for request in server.requests] == [True, False]


@pytest.mark.parametrize("kind", ["object", "graph"])
def test_one_of_the_members_that_begin_alike_writes_and_the_rest_read_together(kind):
    rest = threading.Barrier(3, timeout=5)

    def script(_):
        if meter.bills:
            rest.wait()
        return Reply("Done")

    meter = Meter(script)
    with Loopback(always=meter) as server:
        model = server.model("anthropic")
        work = {"model": model} if kind == "object" else {"agent": create_agent(model)}
        members = [Member(f"m{n}", **work) for n in range(4)]
        team_of(*members, formation="parallel").invoke({"task": LONG})
    server.assert_done()
    first, *others = meter.bills
    assert [bill.read for bill in others] == [first.written] * 3 == [first.input] * 3


def test_members_that_begin_differently_do_not_wait_for_each_other():
    together = threading.Barrier(2, timeout=5)
    with Loopback(always=lambda _: str(together.wait())) as server:
        model = server.model("anthropic")
        members = [Member(id, model=model, instructions=id + LONG) for id in "ab"]
        team_of(*members, formation="parallel").invoke(TASK)
    server.assert_done()


@pytest.mark.parametrize(
    ("api", "name", "sign", "is_asked"),
    [
        ("bedrock", "us.anthropic.claude-sonnet-4-5-20250929-v1:0", "cachePoint", True),
        ("bedrock", "anthropic.claude-3-haiku-20240307-v1:0", "cachePoint", False),
        ("openrouter", "anthropic/claude-sonnet-4.5", "cache_control", True),
        ("openrouter", "qwen/qwen3-32b", "cache_control", False),
        ("openai", "local", "prompt_cache_key", False),
    ],
)
def test_other_providers_are_asked_only_for_models_that_take_it(api, name, sign, is_asked):
    with Loopback(call("read", page=1), "Done") as server:
        team_of(reader(server.model(api, name))).invoke(TASK)
    server.assert_done()
    assert [sign in json.dumps(request.body) for request in server.requests] == [is_asked] * 2


@pytest.mark.parametrize("api", ["openai", "responses"])
def test_openai_itself_gets_one_cache_key_for_all_of_an_assignment(api, monkeypatch):
    monkeypatch.setattr(OpenAI, "owns", lambda *_: True)
    with Loopback(*[call("read", page=1), "Done"] * 2) as server:
        for task in ("One", "Another"):
            team_of(reader(server.model(api))).invoke({"task": task})
    server.assert_done()
    first, second, third, fourth = [r.body["prompt_cache_key"] for r in server.requests]
    assert first == second != third == fourth


def test_openais_client_at_openrouter_asks_for_anthropics_models():
    def model(name):
        address, more = "https://openrouter.ai/api/v1", {"transforms": []}
        return ChatOpenAI(model=name, base_url=address, api_key="unused", extra_body=more)

    claude = model("anthropic/claude-sonnet-4.5")
    assert (OpenAI().caches(claude), OpenAI().caches(model("qwen/qwen3-32b"))) == (True, False)
    prompt = OpenAI().with_caching(claude, Prompt([HumanMessage(LONG)], {}, "5m", True))
    assert prompt.options["extra_body"] == {
        "transforms": [],
        "cache_control": {"type": "ephemeral"},
    }
