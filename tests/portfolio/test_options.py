import pytest

from tests.portfolio.scripts import TASK, portfolio, worker
from victor import ConfigurationError


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"check": None}, "a `verifier` or a `check`"),
        ({"acceptance": " "}, "what an answer must meet"),
        ({"verifier": "wroker"}, "Did you mean 'worker'"),
        ({"verifier": "worker"}, "members besides"),
        ({"budget": 0}, "budget must be"),
        ({"teams": "aa"}, "Two charters"),
        ({"teams": "abc", "max_teams": 2}, "Raise max_teams"),
        ({"charters": [{"team": "a"}]}, "Charter 1, approach: Field required"),
        ({"charters": [{"team": "a", "approach": "a", "members": ["w"]}]}, "No team can have 'w'"),
    ],
)
def test_a_portfolio_that_cannot_work_is_refused_at_construction(options, message):
    with pytest.raises(ConfigurationError, match=message):
        portfolio([worker()], **options)


def test_a_team_cannot_have_the_name_of_a_member_that_is_not_all_of_it():
    with pytest.raises(ConfigurationError, match="'judge' is a member"):
        portfolio([worker(), worker("judge")], ["judge"], verifier="judge")


async def test_shares_beyond_the_budget_are_refused_before_anything_is_spent():
    member, charters = worker(), [{"team": team, "approach": team, "share": 6} for team in "ab"]
    with pytest.raises(ConfigurationError, match="Only 4 model calls are left"):
        await portfolio([member], charters=charters, budget=10).ainvoke(TASK)
    assert not member.model.calls
