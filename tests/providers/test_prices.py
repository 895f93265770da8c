"""Usage and cost through the real clients. The server's replies and their counts are scripted."""

import pytest
from genai_prices import Usage, calc_price
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware, ToolRetryMiddleware, before_model

from tests.support.loopback import HttpError, Loopback, Reply
from victor import ConfigurationError, Limits, Member, Price, TeamError, UnifiedTeamCoordinator
from victor.streaming.lanes import RunState
from victor.streaming.wording import spent
from victor.testing import ScriptedModel, call
from victor.tui import look

ADD = call("add", a=1, b=2)
CLAUDE = "claude-sonnet-4-5"


def member_on(client, server, kind, name, **settings):
    member = client.member(server, f"{client.provider}:{name}", **settings)
    if kind == "model":
        return member
    model = server.model(client.provider, name, streaming=client.streamed)
    return Member("m", agent=create_agent(model, member.tools), **settings)


@pytest.mark.parametrize(("kind", "streamed"), [("model", False), ("graph", True)])
@pytest.mark.parametrize(
    ("provider", "name", "price_list", "written", "tier"),
    [
        ("openai", "gpt-5.5", "openai", 0, "flex"),
        ("responses", "gpt-5.5", "openai", 0, "priority"),
        ("anthropic", CLAUDE, "anthropic", 1000, None),
        ("gemini", "gemini-2.5-flash", "google", 0, None),
        ("bedrock", f"us.anthropic.{CLAUDE}-20250929-v1:0", "aws", 1000, None),
        ("openrouter", "anthropic/claude-sonnet-4.5", "openrouter", 0, None),
    ],
)
def test_a_listed_price_needs_no_set_up(client, kind, name, price_list, written, tier):
    counts = {"input_tokens": 10_000, "output_tokens": 100}
    with Loopback(
        Reply("Fine", **counts, cache_read=8000, cache_write=written, tier=tier)
    ) as server:
        done = client.run(member_on(client, server, kind, name), limits=Limits(max_cost=1))
    used = Usage(**counts, cache_read_tokens=8000, cache_write_tokens=written)
    context = {"service_tier": tier} if tier else None
    listed = calc_price(used, name, provider_id=price_list, price_context=context).total_price
    usage = done["team_output"]["usage"]
    assert usage["cost"] == pytest.approx(float(listed))
    assert (usage["cached_share"], usage["cache_write_tokens"]) == (0.8, written)


@pytest.mark.parametrize("streamed", [True])
@pytest.mark.parametrize(
    ("provider", "price", "cost"),
    [
        ("anthropic", Price(10, 20, cache_read=1, cache_write=30), (200 + 100 + 50 + 900) / 1e6),
        ("openrouter", None, 0.25),
        ("ollama", Price(0, 0), 0),
        ("ollama", None, None),
        ("openai", None, None),
    ],
    ids=["given", "reported", "free", "local", "unlisted"],
)
def test_a_cost_is_given_reported_or_unknown(client, price, cost):
    reply = Reply("Fine", input_tokens=100, cache_read=50, cache_write=30, cost=0.25)
    with Loopback(reply) as server:
        output = client.run(client.member(server, price=price))["team_output"]
    assert output["usage"]["cost"] == output["members"]["m"]["usage"]["cost"] == cost


@pytest.mark.parametrize("kind", ["plain", "wrapped", "graph"])
async def test_a_streamed_model_object_is_asked_for_its_usage(kind):
    def add(a: int, b: int):
        """Add."""

    with Loopback(always=Reply(calls=[ADD], input_tokens=100_000)) as server:
        model = server.model("openai", "gpt-4.1", stream_usage=None)
        member = {
            "plain": Member("m", model=model, tools=[add]),
            "wrapped": Member("m", model=model.bind(seed=1).with_fallbacks([]), tools=[add]),
            "graph": Member("m", agent=create_agent(model, [add])),
        }[kind]
        team = UnifiedTeamCoordinator("pipeline", [member], limits=Limits(max_cost=0.3))
        with pytest.raises(TeamError, match=r"max_cost=0\.3 is used up"):
            async for _ in team.astream({"task": "Go"}, stream_mode="custom"):
                pass
    assert (len(server.requests), model.stream_usage) == (2, None)


@pytest.mark.parametrize(("provider", "streamed"), [("openai", True)])
@pytest.mark.parametrize("kind", ["model", "graph"])
@pytest.mark.parametrize("limits", [Limits(max_tokens=999), Limits(max_cost=9)])
def test_a_limit_that_goes_blind_stops_the_run_until_that_is_mended(client, kind, limits):
    with Loopback(Reply(calls=[ADD], has_usage=False), ADD, "Done") as server:
        member = member_on(client, server, kind, "gpt-4.1")
        with pytest.raises(TeamError, match="model of 'm' reported no usage"):
            client.run(member, limits=limits)
        assert len(server.requests) == 1
        done = client.run(member, None, limits=limits)
    assert (done["result"], done["team_output"]["usage"]["cost"]) == ("Done", None)


@pytest.mark.parametrize(("provider", "streamed"), [("openai", False)])
@pytest.mark.parametrize(("kind", "error"), [("model", ConfigurationError), ("graph", TeamError)])
def test_max_cost_needs_a_price(client, kind, error):
    with Loopback(always=ADD) as server, pytest.raises(error, match=r"'m' has no (known )?price"):
        client.run(member_on(client, server, kind, "unlisted"), limits=Limits(max_cost=1))
    assert not server.requests


@pytest.mark.parametrize(("name", "cost"), [("gpt-4.1", 0.002), ("gpt-4o", 1), ("unlisted", 1)])
@pytest.mark.parametrize("use", ["fallback", "helper"])
def test_a_members_price_is_not_that_of_another_listed_model(use, name, cost):
    @before_model(can_jump_to=["end"])
    async def consult(state, runtime):
        return {"messages": [await other.ainvoke("Any advice?")], "jump_to": "end"}

    refusal = [HttpError(404)] if use == "fallback" else []
    with Loopback(*refusal, Reply("Fine", input_tokens=1000, output_tokens=0)) as server:
        own, other = server.model("openai", "gpt-4o"), server.model("openai", name)
        middleware = ModelFallbackMiddleware(other) if refusal else consult
        member = Member("m", model=own, middleware=[middleware], price=Price(1000, 0))
        done = UnifiedTeamCoordinator("pipeline", [member]).invoke({"task": "Go"})
    assert done["team_output"]["usage"]["cost"] == pytest.approx(cost)


async def test_watchers_are_shown_the_cached_share_and_what_is_unknown():
    with Loopback(always=Reply("Fine", input_tokens=10_000, cache_read=9000)) as server:
        members = [
            Member("hosted", model=server.model("anthropic", CLAUDE)),
            Member("local", model=server.model("ollama")),
        ]
        team, state = UnifiedTeamCoordinator("pipeline", members), RunState()
        async for event in team.astream({"task": "Go"}, stream_mode="custom"):
            state.apply(event)
    whole, local = state.root.usage, state.lanes["local"].usage
    assert spent(whole) == f"20,010 tokens (45% of input cached), at least ${whole.cost:.4f}"
    assert spent(local) == "10,005 tokens, cost unknown"
    assert look.spent(whole).plain == f"20.0k tok · 45% cached · ${whole.cost:.3f}+?"
    assert look.spent(local).plain == "10.0k tok · $?"


@pytest.mark.parametrize("hooks", [[], [ToolRetryMiddleware()]], ids=["plain", "middleware"])
@pytest.mark.parametrize("way", ["invoke", "stream"])
def test_a_model_inside_a_tool_counts_towards_max_cost(way, hooks):
    def consult(number: int):
        """Ask an expert."""
        return str([*expert.stream("Well?")] if way == "stream" else expert.invoke("Well?"))

    with Loopback(always=Reply("Fine", input_tokens=100_000, output_tokens=0)) as server:
        expert = server.model("openai", "gpt-4.1")
        model = ScriptedModel(*(call("consult", number=n) for n in range(5)), "Done")
        member = Member("m", model=model, tools=[consult], price=Price(0, 0), middleware=hooks)
        team = UnifiedTeamCoordinator("pipeline", [member], limits=Limits(max_cost=0.3))
        with pytest.raises(TeamError, match=r"max_cost=0\.3 is used up") as stopped:
            team.invoke({"task": "Go"})
    assert (len(server.requests), stopped.value.outcome["usage"]["cost"]) == (2, 0.4)


@pytest.mark.parametrize(
    ("api", "name", "price", "cost"),
    [
        ("anthropic", CLAUDE, Price(0, 0), 0.003),
        ("openai", "gpt-4o-mini", Price(0, 0), 0.00015),
        ("openai", "unlisted", None, None),
    ],
)
def test_a_fallback_is_charged_at_its_own_price(api, name, price, cost):
    with Loopback(HttpError(404), Reply("Fine", input_tokens=1000, output_tokens=0)) as server:
        model = server.model("openai", "gpt-4o").with_fallbacks([server.model(api, name)])
        team = UnifiedTeamCoordinator("pipeline", [Member("m", model=model, price=price)])
        assert team.invoke({"task": "Go"})["team_output"]["usage"]["cost"] == cost
