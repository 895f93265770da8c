import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.acp.real import APPEND, OFFLINE, lacks_codex
from tests.support.programs import need

pytestmark = pytest.mark.exhaustive


def test_codex_is_killed_with_its_request_open_and_has_its_effect_once(tmp_path):
    for program in ("node", "codex-acp", "unshare"):
        need(program)
    if advice := lacks_codex():
        pytest.skip(advice)
    command = [*OFFLINE, sys.executable, "-m", "tests.acp.real", "codex", tmp_path]
    seen = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2]))

    kill = seen["kill"]
    assert kill["processes_ended"] >= 3
    assert (kill["ran_unasked"], kill["asked"]) == (False, [["shell", {"command": APPEND}]])
    assert (kill["note.txt"], kill["effects"], kill["remembered"]) == ("hello\n", "once\n", True)
    assert kill["result"] == "All done."
    assert seen["roles"] == {
        "result": "42",
        "delegated": ["Count."],
        "asked": [["shell", {"command": "touch refused"}]],
        "ran_refused": False,
    }
