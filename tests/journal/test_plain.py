"""Data keeps its types through the store, or is refused. Models are scripted."""

import dataclasses
import enum
import math
from collections import Counter
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage
from pydantic import BaseModel

from victor import (
    DataError,
    Member,
    SqliteCheckpointer,
    TeamError,
    UnifiedTeamCoordinator,
    answer,
    approve,
    requests,
    respond,
)
from victor.journal.codec import _zstd, decode_commit, encode_commit
from victor.journal.plain import as_data, decode, encode, plain
from victor.journal.records import CallEnded, Commit, Decided
from victor.testing import ScriptedModel, call

TASK, CONFIG = {"task": "Go."}, {"configurable": {"thread_id": "t"}}
TYPED = {
    "raw": b"\xff\x00",
    "price": Decimal("0.10"),
    "when": [datetime(2030, 1, 2, 3, 4, tzinfo=UTC), date(2030, 1, 2), time(3, 4), timedelta(1)],
    "id": UUID(int=7),
    "file": Path("a/b.txt"),
    "codes": {404: b"gone", 2: {3: math.inf}},
}


@pytest.fixture
def run(tmp_path):
    """Each call opens the store anew, so whatever it replays has been read from the disk."""

    def run(member, input=TASK):
        with SqliteCheckpointer(tmp_path / "project.db") as saver:
            team = UnifiedTeamCoordinator("pipeline", [member], checkpointer=saver)
            return team.invoke(input, CONFIG)

    return run


KEYS = st.text(st.characters(exclude_categories=()), max_size=3) | st.just("$types")
VALUES = st.recursive(
    st.one_of(
        *(st.none(), st.booleans(), st.integers(), st.floats(), st.binary(max_size=4), KEYS),
        *(st.decimals(), st.dates(), st.times(), st.timedeltas(), st.uuids(), KEYS.map(Path)),
        st.datetimes(timezones=st.none() | st.just(UTC)),
    ),
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.dictionaries(KEYS, inner, max_size=3),
        st.dictionaries(st.integers(-(2**63), 2**64 - 1), inner, max_size=3),
    ),
    max_leaves=8,
)


@seed(1)
@settings(max_examples=150, deadline=None, database=None)
@given(VALUES)
def test_the_live_value_is_the_one_that_is_read_back(value):
    live = plain(value)
    commit = Commit(1, 1, 0, 0.0, 0.0, [CallEnded(result=live)])
    answered = Decided(type="respond", message=live)

    # Unlike equality, the repr tells 1 from True and 1.0, and takes NaN for itself.
    assert repr(decode_commit(encode_commit(commit)).records[0].result) == repr(live)
    assert repr(decode(encode(answered), Decided).message) == repr(live) == repr(plain(live))


def test_format_1_data_that_looks_like_a_list_of_types_stays_data():
    record = b'{"is":"CallEnded","result":{"a":"eA==","$types":[[["a"],"bytes"]]}}'
    [ended] = decode_commit(_zstd.compress(b"[1,[1,1,0,0.0,0.0,[%b]]]" % record)).records

    assert ended.result == {"a": "eA==", "$types": [[["a"], "bytes"]]}


class Level(enum.IntEnum):
    HIGH = 3


@dataclasses.dataclass
class Point:
    x: Any


class Report(BaseModel):
    value: Any = None
    image: bytes | None = None


@pytest.mark.parametrize(
    ("value", "kept"),
    [
        (numpy.False_, False),
        (numpy.int64(3), 3),
        (numpy.float64(0.5), 0.5),
        (numpy.array([[1, 2]]), [[1, 2]]),
        ({numpy.int8(1): numpy.str_("a")}, {1: "a"}),
        (Counter([404, 404]), {404: 2}),
        (Level.HIGH, 3),
        (Point((bytearray(b"a"), {1})), {"x": [b"a", [1]]}),
        (Report(value=numpy.False_), {"value": False, "image": None}),
        (Report(image=b"a"), {"value": None, "image": b"a"}),
        ({"caf\udce9": "caf\udce9.txt"}, {"caf\ufffd": "caf\ufffd.txt"}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_other_kinds_of_number_and_container_become_the_plain_ones(value, kept):
    assert repr(as_data(value)) == repr(kept)


def nested(levels):
    return [nested(levels - 1)] if levels else None


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ([object()], "type object"),
        (1j, "type complex"),
        (Report(value=object()), "type object"),
        ({1: "a", "b": "c"}, "keys must all be text"),
        ({2**64: "a"}, "up to 64 bits"),
        (nested(101), "more than 100 levels"),
    ],
)
def test_what_cannot_be_kept_is_refused(value, reason):
    with pytest.raises(DataError, match=reason):
        as_data(value)


def test_a_step_and_a_result_keep_their_types_live_and_replayed(run):
    seen = []

    def work(task, ctx):
        seen.append(ctx.step("measure", lambda: {**TYPED, "clean": numpy.False_, "wei": 10**20}))
        ctx.step("send", lambda data: seen.append(data), {"data": TYPED}, ask=True)
        return seen[0]

    member = Member("f", agent=work)
    paused = run(member)
    [request] = requests(paused)
    done = run(member, answer(paused, approve(request)))

    expected = {**TYPED, "clean": False, "wei": 10**20}
    assert repr(seen) == repr([expected, expected, TYPED])
    assert request["args"] == {"data": TYPED}
    assert done["team_output"]["value"] == run(member, None)["team_output"]["value"] == expected


def test_a_typed_answer_may_hold_bytes(run):
    member = Member("f", agent=lambda task: Report(image=b"\x89PNG"), output=Report)

    assert run(member)["team_output"]["value"]["image"] == b"\x89PNG"


def test_a_step_whose_result_is_refused_is_done_and_using_the_result_raises(run):
    sent = []

    def work(task, ctx):
        return "sent" if ctx.step("send", lambda: sent.append(1) or object()) else "not sent"

    for input in (TASK, None):
        with pytest.raises(TeamError, match=r"'send' is done.*type object cannot be stored"):
            run(Member("f", agent=work), input)

    assert sent == [1]


def test_a_function_whose_result_is_refused_fails_and_is_not_run_again_unasked(run):
    sent = []
    member = Member("f", agent=lambda task: sent.append(1) or object())
    with pytest.raises(TeamError, match=r"it ran, but.*type object cannot be stored"):
        run(member)

    paused = run(member, None)
    [request] = requests(paused)

    assert request["kind"] == "outcome_unknown"
    assert run(member, answer(paused, respond(request, "sent")))["result"] == "sent"
    assert sent == [1]


def test_a_model_gets_its_bytes_back_and_no_lone_surrogate(run):
    block, read = {"type": "reasoning_content", "redacted": b"\xff\x00"}, []

    def name() -> str:
        """Name a file."""
        return "caf\udce9.txt"

    def send() -> str:
        """Send it."""
        return "sent"

    def reply(messages):
        read.append([message.content for message in messages[1:3]])
        if len(messages) == 1:
            calls = [{"name": "name", "args": {}, "id": "1"}]
            return AIMessage([block, {"type": "text", "text": "\ud800"}], tool_calls=calls)
        return call("send") if len(messages) == 3 else "Sent \udce9."

    tools, policy = [name, send], {"send": "ask"}
    member = Member("m", model=ScriptedModel.always(reply), tools=tools, policy=policy)
    paused = run(member)
    done = run(member, answer(paused, *map(approve, requests(paused))))

    live = replayed = [[block, {"type": "text", "text": "\ufffd"}], "caf\ufffd.txt"]
    assert read[1:] == [live, replayed]
    assert done["result"] == "Sent \ufffd."
