"""A member that makes the same call and gets the same result. Every model here is scripted."""

import itertools

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph_swarm import create_handoff_tool, create_swarm

from tests.teams.kit import CONFIG, TASK, says, team_of
from victor import Member, TeamError, answer, approve, requests
from victor.testing import ScriptedModel, call


def status(job: int = 1) -> str:
    """A job's status."""
    return "running"


def warnings(model):
    return ["you will be stopped" in request.messages[-1].text for request in model.calls]


def test_it_is_told_and_then_stopped():
    model = ScriptedModel.always(call("status"))
    with pytest.raises(TeamError, match=r"called status\(\{\}\) 5 times with the same result"):
        team_of(Member("m", model=model, tools=[status])).invoke(TASK)
    assert warnings(model) == [False, False, False, True, True]


def test_a_cycle_of_calls_is_stopped_too():
    jobs = itertools.cycle([1, 2, 3])
    model = ScriptedModel.always(lambda _: call("status", job=next(jobs)))
    with pytest.raises(TeamError, match="same result"):
        team_of(Member("m", model=model, tools=[status])).invoke(TASK)
    assert len(model.calls) == 15


def test_the_same_check_after_each_new_step_is_no_repeat():
    steps = [step for n in range(2, 12) for step in (call("status", job=n), call("status"))]
    member = says("m", *steps, "Done.", tools=[status])
    assert team_of(member).invoke(TASK)["result"] == "Done."
    assert not any(warnings(member.model))


@pytest.mark.parametrize("way", ["news", "waiting", "option"])
def test_polling_goes_on(way, monkeypatch):
    ticks = itertools.count()

    def poll() -> str:
        return f"{next(ticks)}% done" if way == "news" else "running"

    if way == "waiting":
        monkeypatch.setattr("victor.members.loop.POLLING_SECONDS", 0)
    options = {"max_repeats": 20} if way == "option" else {}
    member = says("m", *[call("poll")] * 12, "Done.", tools=[poll], **options)
    assert team_of(member).invoke(TASK)["result"] == "Done."
    assert not any(warnings(member.model))


def test_a_resume_neither_stops_at_old_repeats_nor_adds_warnings_to_them():
    model = ScriptedModel(*[call("status")] * 8, call("status", job=2), "Done.")
    policy, saver = (
        {"status": lambda args: "ask" if args.get("job") == 2 else "allow"},
        InMemorySaver(),
    )

    def team(**options):
        member = Member("m", model=model, tools=[status], policy=policy, **options)
        return team_of(member, checkpointer=saver)

    paused = team(max_repeats=20).invoke(TASK, CONFIG)
    assert team().invoke(answer(paused, approve(*requests(paused))), CONFIG)["result"] == "Done."
    before, after = (request.messages for request in model.calls[-2:])
    assert after[: len(before)] == before


def test_a_graph_is_told_and_stopped_across_pauses_and_a_resume_counts_afresh():
    def send() -> str:
        """Send."""
        return "sent"

    model = ScriptedModel.always([call("status"), call("send")])
    member = Member("m", agent=create_agent(model, [status, send]), policy={"send": "ask"})
    team = team_of(member, checkpointer=InMemorySaver())

    def approve_all(input):
        while True:
            paused = team.invoke(input, CONFIG)
            input = answer(paused, approve(*requests(paused)))

    for input in (TASK, None):
        with pytest.raises(TeamError, match="5 times with the same result"):
            approve_all(input)
    assert warnings(model) == [False, False, False, True, True] * 2
    for before, after in itertools.pairwise(request.messages for request in model.calls):
        assert [m.content for m in after[: len(before)]] == [m.content for m in before]


def test_a_swarm_that_hands_off_in_a_circle_is_stopped_at_its_max_repeats():
    models = {to: ScriptedModel.always(call(f"transfer_to_{to}")) for to in "ba"}
    agents = [
        create_agent(models[to], [create_handoff_tool(agent_name=to)], name=name)
        for name, to in ("ab", "ba")
    ]
    swarm = create_swarm(agents, default_active_agent="a").compile()
    with pytest.raises(TeamError, match=r"transfer_to_a\(\{\}\) 3 times"):
        team_of(Member("m", agent=swarm, max_repeats=3)).invoke(TASK)
    assert warnings(models["a"]) == warnings(models["b"]) == [False, False, True]


def test_agents_side_by_side_in_a_graph_count_apart():
    model, graph = ScriptedModel.by_turn(call("status"), "Done."), StateGraph(MessagesState)
    for name in "abc":
        graph.add_node(name, create_agent(model, [status])).add_edge(START, name)
    member = Member("m", agent=graph.compile(), max_repeats=2)
    assert team_of(member).invoke(TASK)["result"] == "Done."
