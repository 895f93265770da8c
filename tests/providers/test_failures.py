"""Failures on the wire: which are tried again, when, and what is stored about them."""

import threading
import time
import traceback

import pytest
from langchain.agents import create_agent

from tests.support.loopback import KEY, BadKey, HttpError, Loopback, Reply, Reset
from tests.support.stored import contents
from victor import Limits, Member, TeamError, UnifiedTeamCoordinator
from victor.testing import call

ADD = call("add", a=1, b=2)
TRANSIENT = [
    *(HttpError(status) for status in (408, 500, 502, 503, 504)),
    Reset(),
    *(Reply("So far", [ADD], end=end) for end in ("early", "dropped")),
]


def test_each_transient_failure_repeats_only_its_model_call(client):
    steps = [step for failure in TRANSIENT for step in (failure, ADD)]
    with Loopback(*steps, "Done") as server:
        done = client.run(client.member(server, max_repeats=20))
    server.assert_done()
    assert len(client.effects) == len(TRANSIENT)
    assert done["team_output"]["usage"]["model_calls"] == len(server.requests) == len(steps) + 1


def test_a_request_that_times_out_is_sent_again(client):
    retried = threading.Event()

    def second(request):
        retried.set()
        return "Done"

    with Loopback(lambda _: str(retried.wait(60)), always=second) as server:
        member = client.member(server, options={"timeout": 0.2})
        assert client.run(member, limits=Limits(model_retries=20))["result"] == "Done"


@pytest.mark.parametrize(
    ("failure", "limits", "sent"),
    [
        (HttpError(503), Limits(), 2),
        (HttpError(503), Limits(model_retries=0), 1),
        (HttpError(503), Limits(model_retries=9, max_model_calls=3), 3),
        (HttpError(400), Limits(), 1),
    ],
    ids=["once", "never", "limit", "lasting"],
)
@pytest.mark.parametrize("streamed", [False])
def test_the_client_adds_no_request_and_the_run_can_be_resumed(client, failure, limits, sent):
    with Loopback(always=failure) as server, pytest.raises(TeamError) as stopped:
        client.run(client.member(server), limits=limits)
    assert len(server.requests) == stopped.value.outcome["usage"]["model_calls"] == sent
    with Loopback("Done") as server:
        assert client.run(client.member(server), None)["result"] == "Done"


@pytest.mark.parametrize("streamed", [True])
def test_a_retry_waits_as_long_as_the_provider_asks(client):
    times = []

    def timed(step):
        return lambda _: times.append(time.monotonic()) or step

    with Loopback(timed(HttpError(429, retry_after=0.3)), timed("Done")) as server:
        client.run(client.member(server))
    assert times[1] - times[0] >= 0.3


async def test_a_retried_stream_is_a_second_attempt_at_one_turn(provider):
    with Loopback(Reply("Stale", end="early"), "Fresh") as server:
        team = UnifiedTeamCoordinator("pipeline", [Member("m", model=server.model(provider))])
        events = [event async for event in team.astream({"task": "Go"}, stream_mode="custom")]
    tokens = [(event.turn, event.attempt, event.text) for event in events if event.kind == "token"]
    assert tokens == [(1, 1, "Stale"), (1, 2, "Fresh")]


@pytest.mark.parametrize("kind", ["string", "object", "fallbacks", "graph", "chain"])
@pytest.mark.parametrize("streamed", [False])
def test_a_key_that_the_provider_quotes_reaches_neither_store_nor_traceback(client, kind):
    with Loopback(BadKey()) as server:
        model = server.model(client.provider)
        member = {
            "string": lambda: client.member(server),
            "object": lambda: Member("m", model=model),
            "fallbacks": lambda: Member("m", model=model.with_fallbacks([])),
            "graph": lambda: Member("m", agent=create_agent(model)),
            "chain": lambda: Member("m", agent=model | (lambda message: message.text)),
        }[kind]()
        with pytest.raises(TeamError, match=r"The key \[redacted\] is wrong") as failed:
            client.run(member)
    assert KEY not in "".join(traceback.format_exception(failed.value))
    stored = contents(client.path)
    assert (b"[redacted]" in stored, KEY.encode() in stored) == (True, False)


def test_an_agent_on_a_real_client_is_retried_and_counted(client):
    with Loopback(HttpError(503), ADD, Reply("So far", end="early"), "3") as server:
        model = server.model(client.provider, streaming=client.streamed, require_finish_signal=True)
        done = client.run(Member("m", agent=create_agent(model, client.member(server).tools)))
    server.assert_done()
    usage = done["team_output"]["usage"]
    assert (done["result"], client.effects) == ("3", [(1, 2)])
    assert (usage["model_calls"], usage["input_tokens"]) == (4, 20)
