"""The meter against the rules and examples of Anthropic's guide, through Anthropic's own SDK."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import anthropic
import pytest

from tests.support.loopback import KEY, Loopback, Reply
from tests.support.meter import Bill, Meter

BLOCK = 100
"""The tokens in each block that `text` makes."""
MARK = {"type": "ephemeral"}
HOUR = {"type": "ephemeral", "ttl": "1h"}


def text(number, mark=None):
    block = {"type": "text", "text": f"{number:372}"}
    return {**block, "cache_control": mark} if mark else block


def blocks(count, *marked):
    return [text(n, MARK if n in marked else None) for n in range(1, count + 1)]


class Api:
    def __init__(self):
        self.now = 0
        self.script = lambda _: Reply("Done")
        self.meter = Meter(lambda r: self.script(r), minimum=2 * BLOCK, clock=lambda: self.now)

    def usage(self, content, model="one", **options):
        messages = [{"role": "user", "content": content}]
        return self.client.messages.create(
            model=model, max_tokens=9, messages=messages, **options
        ).usage

    def send(self, content, **options):
        """The blocks that were read, written and neither."""
        usage = self.usage(content, **options)
        counts = usage.cache_read_input_tokens, usage.cache_creation_input_tokens
        return tuple(count // BLOCK for count in (*counts, usage.input_tokens))


@pytest.fixture
def api():
    api = Api()
    with (
        Loopback(always=api.meter) as server,
        anthropic.Anthropic(base_url=server.url, api_key=KEY, max_retries=0) as api.client,
    ):
        yield api


def test_only_a_marked_prefix_of_the_least_length_is_cached(api):
    assert [api.send(blocks(5)) for _ in range(2)] == [(0, 0, 5)] * 2
    assert [api.send(blocks(5, 1)) for _ in range(2)] == [(0, 0, 5)] * 2
    assert [api.send(blocks(5, 3)) for _ in range(2)] == [(0, 3, 2), (3, 0, 2)]
    assert api.send(blocks(5)) == (0, 0, 5)


def test_an_entry_is_found_within_twenty_blocks_of_a_breakpoint(api):
    assert api.send(blocks(10, 10)) == (0, 10, 0)
    assert api.send(blocks(15, 15)) == (10, 5, 0)
    assert api.send(blocks(35, 35)) == (0, 35, 0)
    assert api.send(blocks(54, 54)) == (35, 19, 0)
    assert api.send(blocks(80, 54, 80)) == (54, 26, 0)


@pytest.mark.parametrize(("strict", "read"), [(False, 300), (True, 0)])
def test_a_run_of_calls_or_of_results_is_one_block_of_the_look_back(strict, read):
    ids = [f"call{n}" for n in range(12)]
    calls = [{"type": "tool_use", "id": id, "name": "look", "input": {}} for id in ids]
    results = [{"type": "tool_result", "tool_use_id": id, "content": "Seen."} for id in ids]
    turns = zip(("user", "assistant", "user"), (blocks(3), calls, results), strict=True)
    messages = [{"role": role, "content": content} for role, content in turns]
    meter = Meter(lambda _: Reply("Done"), minimum=BLOCK, strict=strict)
    for sent in (messages[:1], messages):
        meter(SimpleNamespace(body={"model": "one", "messages": sent, "cache_control": MARK}))
    assert meter.bills[1].read == read


def test_what_stands_before_a_changing_breakpoint_is_never_read(api):
    sent = [api.send([*blocks(5), text(time, MARK)]) for time in (900, 901)]
    assert sent == [(0, 6, 0)] * 2


def test_the_automatic_breakpoint_follows_the_last_block(api):
    sent = [api.send(blocks(count), cache_control=MARK) for count in (3, 5)]
    assert sent == [(0, 3, 0), (3, 2, 0)]


@pytest.mark.parametrize(
    ("change", "read"),
    [
        ({}, 5),
        ({"tool_choice": {"type": "none"}}, 2),
        ({"system": [text(7), text(0, MARK)]}, 0),
        ({"tools": [{"name": "other", "input_schema": {"type": "object"}}]}, 0),
        ({"model": "another"}, 0),
    ],
)
def test_a_change_voids_all_that_follows_it(api, change, read):
    tools = [{"name": "tool", "input_schema": {"type": "object"}}]
    options = {"tools": tools, "system": blocks(2, 2)}
    api.send(blocks(3, 3), **options)
    assert api.send(blocks(3, 3), **options | change)[0] == read


@pytest.mark.parametrize(("mark", "lifetime"), [(MARK, 300), (HOUR, 3600)])
def test_an_entry_lasts_its_lifetime_from_its_last_use(api, mark, lifetime):
    read = []
    for pause in (0, lifetime - 1, lifetime - 1, lifetime):
        api.now += pause
        read.append(api.send([text(1), text(2, mark)])[0])
    assert read == [0, 2, 2, 0]


def test_an_entry_exists_only_once_its_reply_has_begun(api):
    together = threading.Barrier(2, timeout=10)
    api.script = lambda _: Reply(str(together.wait()))
    with ThreadPoolExecutor() as pool:
        sent = [[*pool.map(api.send, [blocks(3, 3)] * 2)] for _ in range(2)]
    assert sent == [[(0, 3, 0)] * 2, [(3, 0, 0)] * 2]


def test_each_kind_of_token_has_its_rate(api):
    api.send(blocks(2, 2))
    content = [*blocks(2), text(3, HOUR), text(4), text(5, MARK), text(6)]
    written = api.usage(content).cache_creation
    assert (written.ephemeral_1h_input_tokens, written.ephemeral_5m_input_tokens) == (100, 200)
    assert api.meter.bills[1] == Bill(100, 200, 200, 100, 1)
    assert api.meter.bills[1].cost == 100 + 20 + 250 + 200 + 5


@pytest.mark.parametrize(
    ("content", "automatic", "problem"),
    [
        (blocks(5, 1, 2, 3, 4, 5), None, "at most 4"),
        (blocks(5, 1, 2, 3, 4), MARK, "at most 4"),
        ([text(1, MARK), text(2, HOUR)], None, "longer ttl"),
        ([text(1, HOUR)], MARK, "another ttl"),
    ],
)
def test_breakpoints_that_the_api_refuses_are_refused(api, content, automatic, problem):
    with pytest.raises(anthropic.BadRequestError, match=problem):
        api.send(content, cache_control=automatic)
