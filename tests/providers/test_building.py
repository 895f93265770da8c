"""The clients that Victor builds from a string. Those at a provider's address are never called."""

import json
from types import SimpleNamespace

import pytest
from pydantic import SecretStr

from tests.support.loopback import APIS, KEY, Loopback
from victor import ConfigurationError, Member, UnifiedTeamCoordinator
from victor.providers.building import build

AMBIENT = "ambient-0123456789"
VARIABLES = (
    *("OPENAI_API_KEY", "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN", "ANTHROPIC_API_KEY"),
    *("ANTHROPIC_AUTH_TOKEN", "GOOGLE_API_KEY", "OLLAMA_API_KEY", "OPENROUTER_API_KEY"),
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    "AWS_BEARER_TOKEN_BEDROCK",
)
BEDROCK = {"region_name": "us-east-1"}
AZURE = {"api_version": "2024-10-21"}


@pytest.fixture(autouse=True)
def ambient_keys(monkeypatch):
    for variable in VARIABLES:
        monkeypatch.setenv(variable, AMBIENT)


def ask(model, options, task="Go", **settings):
    member = Member("m", model=model, model_options=options, **settings)
    return UnifiedTeamCoordinator("pipeline", [member]).invoke({"task": task})["result"]


@pytest.mark.parametrize(
    ("model", "option", "path", "more"),
    [
        ("gpt-oss-20b", "base_url", "/v1", {}),
        ("local", "base_url", "/v1", {"model_provider": "openai", "api_key": None}),
        ("openai:local", "openai_api_base", "/v1", {}),
        ("azure_openai:local", "azure_endpoint", "", AZURE),
        ("claude-local", "anthropic_api_url", "", {}),
        ("anthropic:local", "base_url", "", {"auth_token": KEY}),
        ("google_genai:local", "client_options", "", {}),
        ("bedrock_converse:amazon.local", "endpoint_url", "", BEDROCK),
        ("ollama:local", "base_url", "", {}),
        ("openrouter:local", "openrouter_api_base", "/api/v1", {}),
    ],
)
def test_no_key_from_the_environment_goes_to_a_custom_address(model, option, path, more):
    with Loopback("Fine") as server:
        assert ask(model, {option: server.url + path, **more}) == "Fine"
    assert AMBIENT not in json.dumps(server.requests[0].headers)


@pytest.mark.parametrize("api", [api for api in APIS if api != "bedrock"])
def test_a_key_that_is_named_goes_there(api, monkeypatch):
    """Bedrock's SDK sends a key only over HTTPS, which the loopback server does not speak."""
    monkeypatch.setenv("GATEWAY", KEY)
    with Loopback("Fine") as server:
        options = {"base_url": server.options(api)["base_url"], "api_key_env": "GATEWAY"}
        assert ask(server.name(api), options) == "Fine"
    assert server.requests[0].key == KEY
    assert AMBIENT not in json.dumps(server.requests[0].headers)


def test_an_unknown_client_that_takes_a_key_all_the_same_is_refused(monkeypatch):
    client = SimpleNamespace(token=SecretStr(AMBIENT))
    monkeypatch.setattr("langchain.chat_models.init_chat_model", lambda *_, **__: client)
    with pytest.raises(ConfigurationError, match=r"would send .* to a custom address"):
        build("cohere:local", {"base_url": "http://127.0.0.1"})


@pytest.mark.parametrize(
    ("options", "is_own", "uses_responses"),
    [
        ({}, True, True),
        ({"base_url": "https://api.openai.com/v1"}, True, True),
        ({"seed": 1}, True, False),
        ({"base_url": "https://api.openai.com.example/v1"}, False, False),
        ({"base_url": "https://api.openai.com@example/v1"}, False, False),
    ],
)
def test_responses_and_the_key_are_for_openais_own_address(options, is_own, uses_responses):
    model = build("openai:gpt-5.5", options)
    payload = model._get_request_payload("Go")
    assert (model.openai_api_key.get_secret_value() == AMBIENT) is is_own
    assert ("input" in payload, payload.get("store") is False) == (uses_responses,) * 2


def test_the_older_bedrock_client_takes_a_custom_address_too():
    with Loopback() as server:
        model = build("bedrock:amazon.local", {"base_url": server.url, **BEDROCK})
    assert model.client.meta.endpoint_url == server.url


def test_vertex_at_a_custom_address_is_not_given_the_machines_credentials():
    with pytest.raises(ConfigurationError, match="needs `credentials`"):
        build("google_genai:m", {"base_url": "http://127.0.0.1", "vertexai": True})


def test_azure_is_never_sent_openais_key(monkeypatch):
    options = {"azure_endpoint": "https://example.openai.azure.com", **AZURE}
    monkeypatch.delenv("AZURE_OPENAI_API_KEY")
    assert build("azure_openai:m", options).openai_api_key is None
    monkeypatch.delenv("AZURE_OPENAI_AD_TOKEN")
    with pytest.raises(ConfigurationError, match="Set AZURE_OPENAI_API_KEY"):
        build("azure_openai:m", options)


@pytest.mark.parametrize(
    ("model", "options", "seconds"),
    [
        ("openai:m", {}, lambda m: m.root_async_client.timeout),
        ("openai:m", {"request_timeout": 300}, lambda m: m.root_async_client.timeout * 2),
        ("anthropic:m", {}, lambda m: m._async_client.timeout),
        ("google_genai:m", {}, lambda m: m.timeout),
        ("bedrock_converse:amazon.m", BEDROCK, lambda m: m.client.meta.config.read_timeout),
        ("ollama:m", {}, lambda m: m._async_client._client.timeout.read),
        ("openrouter:m", {}, lambda m: m.client.sdk_configuration.timeout_ms / 1000),
    ],
)
def test_every_client_has_a_time_out(model, options, seconds):
    assert seconds(build(model, options)) == 600


def test_ollama_is_asked_for_the_context_that_victor_fills():
    with Loopback(always="Fine") as server:
        ask("ollama:m", server.options("ollama"), "word " * 4000)
        ask("ollama:m", server.options("ollama"), context_tokens=9000)
        ask(server.model("ollama"), {})
    server.assert_done()
    assert [r.body["options"]["num_ctx"] for r in server.requests] == [32768, 9000, 32768]


def test_a_key_among_anthropics_headers_in_the_environment_is_refused(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", f"x-team: blue\nX-Gateway-Key: {AMBIENT}")
    with Loopback("Fine") as server:
        with pytest.raises(ConfigurationError, match="would send X-Gateway-Key"):
            ask("anthropic:local", {"base_url": server.url})
        ask("anthropic:local", {"base_url": server.url, "default_headers": {"X-Gateway-Key": KEY}})
    assert AMBIENT not in json.dumps([request.headers for request in server.requests])
