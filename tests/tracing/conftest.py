import pytest

from tests.teams.kit import Mail, says, team_of
from victor import Member
from victor.testing import ScriptedModel, call


@pytest.fixture
def mail():
    return Mail()


@pytest.fixture
def office(mail):
    """A supervisor, a clerk, and a sender that waits for approval. The models are scripted."""

    def build(**options):
        orders = [{"member_id": id, "task": "The secret plan."} for id in ("clerk", "sender")]
        lead = Member(
            "lead", model=ScriptedModel.by_turn(call("delegate", assignments=orders), "Ok.")
        )
        members = lead, says("clerk", "Filed."), mail.sender(to=("ann",))
        return team_of(*members, formation="hierarchical", name="office", **options)

    return build
