"""Random lives of a thread. To run many: `LIVES=500 SEED=7 scripts/test THIS_FILE --timeout=0`."""

import os

import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis.stateful import run_state_machine_as_test
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver

from tests.conversations.life import Life
from tests.conversations.shops import SHOPS, Shop, TwoTeams
from victor import SqliteCheckpointer

SETTINGS = settings(
    max_examples=int(os.environ.get("LIVES", 4)),
    stateful_step_count=14,
    deadline=None,
    database=None,
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
)


@pytest.fixture
def stores(tmp_path, fresh_postgres_url):
    with (
        SqliteCheckpointer(tmp_path / "lives.db") as own,
        PostgresSaver.from_conn_string(fresh_postgres_url) as postgres,
    ):
        postgres.setup()
        yield {
            "sqlite": (own, False),
            "sqlite, blocking": (own, True),
            "memory": (InMemorySaver(), False),
            "postgres": (postgres, True),
        }


@pytest.mark.parametrize("shop", SHOPS)
def test_each_effect_and_result_belongs_to_its_input(shop, stores):
    @seed(int(os.environ.get("SEED", 1)))
    def life():
        return Life(shop, stores)

    run_state_machine_as_test(life, settings=SETTINGS)


def test_abandoning_a_waiting_team_does_not_undo_the_team_before_it():
    life = Life(TwoTeams, {"memory": (InMemorySaver(), False)})
    with life.loop:
        life.open("memory", "sync")
        life.say("refund")
        life.stop_by_hand(how="abandon")
        life.say_it_again()
        life.see_it_through()
    assert life.ledger.has_acted("pay", "shipping0/refund/1.1")


class Forgetful(Life):
    def invoke(self, input):
        self.app.checkpointer.delete_thread(self.thread)
        return super().invoke(input)


class Deaf(Life):
    def invoke(self, input):
        return super().invoke(None if self.runs_seen and isinstance(input, dict) else input)


class Stale(Life):
    def invoke(self, input):
        output = super().invoke(input)
        if "__interrupt__" in output:
            return output
        return vars(self).setdefault("first_answer", output)


class Overbearing(Life):
    def _decide(self, request, agrees):
        super()._decide(request, agrees)
        return {"id": request["id"], "type": "approve"}


@pytest.mark.parametrize(
    ("faulty", "first_trouble", "then", "fault"),
    [
        (Forgetful, None, lambda life: life.say_it_again(), "ran twice"),
        (Deaf, ("outage", 1), lambda life: life.say("refund"), "was given 'yes'"),
        (Deaf, None, lambda life: life.say("yes", customer=2), "shown for a later input"),
        (
            Deaf,
            None,
            lambda life: (life.answer_through_the_store(), life.say("refund")),
            "the latest input did not ask for",
        ),
        (Deaf, None, lambda life: (life.see_it_through(), life.say("yes")), "never ran"),
        (
            Stale,
            None,
            lambda life: (life.see_it_through(), life.say("yes"), life.see_it_through()),
            "does not answer the latest input",
        ),
        (
            Overbearing,
            None,
            lambda life: life.answer_through_the_graph(0, False),
            "without approval",
        ),
    ],
)
def test_the_ledger_finds_a_planted_fault(faulty, first_trouble, then, fault):
    def live(kind):
        life = kind(Shop, {"memory": (InMemorySaver(), False)})
        with life.loop:
            life.open("memory", "sync")
            life.say("yes", trouble=first_trouble)
            then(life)

    live(Life)
    with pytest.raises(AssertionError, match=fault):
        live(faulty)
