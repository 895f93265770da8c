"""Whatever is answered, in any order, a call runs only as its first valid decision says."""

from hypothesis import given, settings
from hypothesis import strategies as st
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from tests.teams.kit import CONFIG, TASK, Mail, team_of
from victor import requests

junk = st.recursive(
    st.booleans() | st.integers(-9, 9) | st.sampled_from(["", "approve", "yes"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["decisions", "type", "id", "args"]), inner, max_size=2)
    ),
    max_leaves=4,
)


def edit(name="send_mail", **args):
    return {"type": "edit", "edited_action": {"name": name, "args": args}}


APPROVE, EDIT = {"type": "approve"}, edit(to="edited")
VALID = [APPROVE, EDIT, {"type": "reject"}, {"type": "respond", "message": "Sent."}]
INVALID = [
    {},
    {"type": "APPROVE"},
    {"type": "respond"},
    {"type": "approve", "args": {"to": "smuggled"}},
    edit("other_tool", to="smuggled"),
    edit(to="smuggled", hidden=1),
    edit(to=5),
    edit(),
]
bodies = (
    st.sampled_from(VALID)
    | st.sampled_from(INVALID)
    | st.fixed_dictionaries({"type": junk.filter(lambda kind: kind != "approve")})
    | st.fixed_dictionaries({"type": st.just("edit"), "edited_action": junk})
)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_only_the_first_valid_decision_on_a_request_counts(data):
    mail, expected, seen, decided = Mail(), [], {}, set()
    senders = [mail.sender(id, to=(f"{id}1", f"{id}2")) for id in "ab"]
    app = team_of(*senders, formation="parallel").graph(InMemorySaver())
    output = app.invoke(TASK, CONFIG)
    for _ in range(8):
        waiting = {request["id"]: request["args"]["to"] for request in requests(output)}
        assert seen.keys() - decided == waiting.keys() & seen.keys()
        assert decided.isdisjoint(waiting)
        if not waiting:
            assert (len(decided), output["team_output"]["status"]) == (4, "completed")
            break
        seen |= waiting
        # Ids differ from run to run, so they are drawn by position.
        ids = [*sorted(seen, key=seen.get), "unknown"]
        picks = st.lists(st.tuples(st.integers(0, len(ids) - 1), bodies), min_size=1, max_size=4)
        match data.draw(
            st.sampled_from(["bare", "by id", "bare", "by id", "junk", "none", "task"])
        ):
            case "junk":
                input = Command(resume=data.draw(junk | st.just({"decisions": [APPROVE]})))
            case "none":
                input = None
            case "task":
                input = TASK
            case form:
                decisions = [(ids[place], body) for place, body in data.draw(picks)]
                for id, body in decisions:
                    if id in waiting and id not in decided and body in VALID:
                        decided.add(id)
                        expected += [waiting[id]] * (body == APPROVE) + ["edited"] * (body == EDIT)
                value = {"decisions": [{"id": id, **body} for id, body in decisions]}
                pause = output["__interrupt__"][0]
                input = Command(resume=value if form == "bare" else {pause.id: value})
        output = app.invoke(input, CONFIG)
        assert sorted(mail.sent) == sorted(expected)
