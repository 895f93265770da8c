"""A member calls its model as any LangChain program would. Every model here is scripted."""

from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler, get_usage_metadata_callback
from langchain_core.messages import AIMessage

from tests.teams.kit import TASK, team_of
from victor import Member
from victor.testing import ScriptedModel


def result_of(model):
    return team_of(Member("m", model=model)).invoke(TASK)["result"]


def test_a_model_keeps_its_cache():
    model = ScriptedModel("once", cache=InMemoryCache())
    assert [result_of(model), result_of(model)] == ["once", "once"]


def test_an_overridden_call_is_made():
    class Shouting(ScriptedModel):
        async def ainvoke(self, *args, **kwargs):
            return AIMessage((await super().ainvoke(*args, **kwargs)).text.upper())

    assert result_of(Shouting("hi")) == "HI"


def test_every_kind_of_listener_hears_the_call():
    heard = []

    class Listener(BaseCallbackHandler):
        def on_llm_end(self, *args, **kwargs):
            heard.append(1)

    result_of(ScriptedModel("a", callbacks=[Listener()]))
    result_of(ScriptedModel("b").with_config(callbacks=[Listener()]))
    with get_usage_metadata_callback() as counted:
        result_of(ScriptedModel(AIMessage("c", response_metadata={"model_name": "scripted"})))
    assert (heard, list(counted.usage_metadata)) == ([1, 1], ["scripted"])
