from pathlib import Path

from tests.runs.projects import logged
from tests.teams.kit import CONFIG, TASK, Mail, graph_of
from victor import SqliteCheckpointer

APP = """
from tests.teams.kit import Mail
same, reworded = Mail().team(), Mail().team(instructions="New.")
denying = Mail().team(policy="deny")
"""


def test_a_waiting_run_is_checked_against_its_own_team_file(victor):
    victor("run", "teams.py:notice", "Announce it.", code=3)
    calls = logged("calls.txt")
    assert "the same, and goes on" in victor("replay").stdout
    assert (logged("calls.txt"), logged("sent.txt")) == (calls, [])


def test_the_waiting_runs_of_a_service_are_checked_before_a_deploy(victor):
    with SqliteCheckpointer("service.db") as saver:
        graph_of(Mail().team(), saver).invoke(TASK, CONFIG)
    Path("app.py").write_text(APP)
    check = "replay", "--unfinished", "--db", "service.db"
    assert "--team" in victor(*check, code=2).stderr
    assert victor.json(*check, "--team", "app.py:same")["differences"] == []
    assert "other instructions" in victor(*check, "--team", "app.py:reworded").stdout
    victor(*check, "--team", "app.py:reworded", "--strict", code=1)
    assert "cannot go on" in victor(*check, "--team", "app.py:denying", code=1).stdout
