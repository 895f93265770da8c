"""How well the throttle keeps to limits that it is not told of. Time is simulated and seeded."""

import pytest

from tests.calls.simulation import Simulation
from tests.support.rate_limits import Bucket
from victor.calls.throttle import FIRST_WINDOW, Throttle
from victor.providers.allowances import Allowance, allowances_in

LIMITS = {
    "5 requests a second": ("requests", 5, 5, 0.1),
    "50 requests a minute": ("requests", 50, 50 / 60, 4),
    "5 requests a minute": ("requests", 5, 5 / 60, 5),
    "20,000 tokens a minute": ("tokens", 20_000, 20_000 / 60, 2),
}


@pytest.mark.parametrize(("members", "turns"), [(8, 16), (64, 2)])
@pytest.mark.parametrize("style", ["openai", "anthropic", "retry-after", "none"])
@pytest.mark.parametrize("limit", LIMITS)
def test_members_finish_near_the_least_time_with_few_refusals(limit, style, members, turns):
    name, size, rate, latency = LIMITS[limit]
    simulation = Simulation(style, {name: Bucket(size, rate)}, latency=latency)
    seconds = simulation.run(members, turns)
    assert seconds <= 1.25 * (simulation.limiter.least_seconds() + latency)
    assert simulation.refusals < 0.3 * members * turns


def test_the_calls_in_flight_adapt_to_a_limit_on_them():
    simulation = Simulation("none", {}, latency=5, most_at_once=20)
    assert simulation.run(64, 10) <= 1.3 * 640 * 5 / 20
    assert simulation.refusals < 0.15 * 640


def test_without_a_limit_only_the_first_crowd_is_held_back():
    throttle, now, attempts = Throttle(), 0.0, []
    for _ in range(64):
        while delay := throttle.delay(now):
            now += delay
        attempts.append(throttle.send(now))
    assert (attempts[FIRST_WINDOW - 1].sent, now) == (0, 1.5)
    for attempt in attempts:
        throttle.succeed(attempt, 10)
        throttle.end(attempt)
    for _ in range(64):
        assert throttle.delay(10) == 0
        throttle.send(10)


def test_an_outage_is_probed_ever_more_rarely_and_leaves_no_slow_pace_behind():
    throttle, now, probes = Throttle(), 0.0, 0
    while now < 600:
        now += throttle.delay(now)
        throttle.refuse(attempt := throttle.send(now), now)
        throttle.end(attempt)
        probes += 1
    assert 20 < probes < 45
    now += throttle.delay(now)
    for _ in range(10):
        assert throttle.delay(now) == 0
        throttle.succeed(attempt := throttle.send(now), now := now + 1)
        throttle.end(attempt)


def test_what_others_spend_of_a_key_holds_nobody_back_while_plenty_is_left():
    throttle, now = Throttle(), 0.0
    told = {"requests": Allowance(1000, 400, 36), "tokens": Allowance(10**6, 400_000, 36)}
    for _ in range(50):
        assert throttle.delay(now) == 0
        attempt = throttle.send(now)
        throttle.observe(attempt, told, now := now + 20, size=8000)
        throttle.succeed(attempt, now)
        throttle.end(attempt)


def test_refusals_that_are_far_apart_set_no_pace():
    throttle, now = Throttle(), 0.0
    for _ in range(3):
        throttle.refuse(attempt := throttle.send(now), now)
        throttle.end(attempt)
        now += throttle.delay(now)
        for _ in range(20):
            assert throttle.delay(now) == 0
            throttle.succeed(attempt := throttle.send(now), now := now + 1)
            throttle.end(attempt)
        now += 3600


@pytest.mark.parametrize(
    ("reset", "seconds"),
    [("6m0s", 360), ("1h2m3.5s", 3723.5), ("20ms", 0.02), ("7", 7), ("2033-05-18T03:33:50Z", 31)],
)
def test_a_reset_is_read_by_the_providers_clock(reset, seconds):
    told = {"limit": "100", "remaining": "40", "reset": reset}
    headers = {f"x-ratelimit-{part}-tokens": value for part, value in told.items()}
    headers["date"] = "Wed, 18 May 2033 03:33:20 GMT"
    assert allowances_in(headers, now=0, age=1) == {"tokens": Allowance(100, 40, seconds)}


@pytest.mark.parametrize(
    "wrong",
    [{"limit": "-1"}, {"limit": "inf"}, {"remaining": "nan"}, {"reset": "soon"}, {"reset": "T"}],
)
def test_headers_that_make_no_sense_are_ignored(wrong):
    told = {"limit": "100", "remaining": "40", "reset": "1s"} | wrong
    headers = {f"anthropic-ratelimit-tokens-{part}": value for part, value in told.items()}
    assert allowances_in(headers, now=0, age=0) == {}
