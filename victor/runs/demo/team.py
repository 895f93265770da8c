"""The demo's members, each with a script in place of a model."""

import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig

from victor.calls.traits import with_traits
from victor.errors import ConfigurationError
from victor.members.member import Member
from victor.providers.scripted import ScriptedModel
from victor.runs.demo.project import BUG, FIX, TASK
from victor.runs.job import Job
from victor.teams.unified_coordinator import UnifiedTeamCoordinator
from victor.tools import edit_file, read_file, search_files, write_file

Line: TypeAlias = str | AIMessage | Callable[[str], str]
"""A reply, or a function from the last tool result to one."""

SECONDS_PER_WORD = 0.06
_GREEN = "All tests pass"

_SURVEY = {
    "coder": "Read checkout.py and say how a coupon is applied.",
    "tester": "Run the tests and report what fails.",
    "analyst": "Find the disputed orders in orders.log.",
}
_MEND = {
    "coder": "Take the coupon off before tax, and never go below zero.",
    "analyst": "Write the refunds that we owe to refunds.csv.",
}
_VERIFY = {"tester": "Run the tests again."}


def run_tests(config: RunnableConfig) -> str:
    """Run the project's tests."""
    command = [sys.executable, "-B", "-m", "unittest"]
    folder = config["configurable"]["workspace"]
    ran = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60)
    told = [x for x in ran.stderr.splitlines() if x.startswith(("FAIL:", "Assertion", "Ran "))]
    told.append("Some tests fail." if ran.returncode else f"{_GREEN}.")
    return "\n".join([*told, f"[Exit code {ran.returncode}.]"])


def demo_team(job: Job) -> UnifiedTeamCoordinator:
    if job.model or job.task != TASK:
        raise ConfigurationError(
            "The demo's models are scripted for its one task. `victor new` writes a real team."
        )
    tests = with_traits(run_tests, idempotent=True)
    members = [
        Member("lead", model=_scripted({TASK: _lead()})),
        Member("coder", model=_scripted(_coder()), tools=[read_file, edit_file]),
        Member("tester", model=_scripted(_tester()), tools=[tests]),
        Member(
            "analyst",
            model=_scripted(_analyst()),
            tools=[search_files, write_file],
            policy={"write_file": "allow"},
        ),
    ]
    return UnifiedTeamCoordinator("hierarchical", members=members, name="scripted-demo")


def _lead() -> Sequence[Line]:
    def delegate(text: str, tasks: Mapping[str, str], reason: str) -> AIMessage:
        orders = [{"member_id": id, "task": task, "reason": reason} for id, task in tasks.items()]
        return _calls(text, "delegate", assignments=orders)

    def conclude(results: str) -> str:
        if _GREEN not in results:
            return (
                "The bug is **not fixed**: the tests still fail. `total()` has to take the coupon "
                "off before tax. `refunds.csv` lists what we owe so far."
            )
        return (
            "**Fixed.** `total()` took the coupon off after tax, so customers paid tax on it.\n\n"
            "- `checkout.py` now takes the coupon off first, and never goes below zero.\n"
            "- All three tests pass.\n"
            "- Three customers are owed 8.00 in all. See `refunds.csv`."
        )

    return [
        delegate("I want the code, the tests and the logs looked at together.", _SURVEY, "Survey."),
        delegate("All three agree. The fix and the refunds can go side by side.", _MEND, "Mend."),
        delegate("Before I report, the tests get the last word.", _VERIFY, "Verify."),
        conclude,
    ]


def _coder() -> Mapping[str, Sequence[Line]]:
    return {
        _SURVEY["coder"]: [
            _calls("I'll start with the function itself.", "read_file", path="checkout.py"),
            "The docstring says that a coupon comes off **before** tax, but the code adds tax "
            "first:\n\n```python\nsubtotal * (1 + TAX) - coupon\n```\n\n"
            "Nothing stops a large coupon from making the total negative, either.",
        ],
        _MEND["coder"]: [
            _calls("One line becomes two.", "edit_file", path="checkout.py", old=BUG, new=FIX),
            lambda result: f"{result} The tester can take it from here.",
        ],
    }


def _tester() -> Mapping[str, Sequence[Line]]:
    return {
        _SURVEY["tester"]: [
            _calls("Running the suite as it stands, to get a baseline.", "run_tests"),
            "Two of the three tests fail, and both use a coupon:\n\n"
            "- 100 with a coupon of 10 costs **110**, and should cost **108**.\n"
            "- 5 with a coupon of 10 costs **-4**, and should cost **0**.",
        ],
        _VERIFY["tester"]: [
            _calls("The same suite again.", "run_tests"),
            lambda result: result.split("\n")[-2],
        ],
    }


def _analyst() -> Mapping[str, Sequence[Line]]:
    refunds = "order,refund\n1042,2.00\n1044,5.00\n1045,1.00\n"
    return {
        _SURVEY["analyst"]: [
            _calls("Let me see who complained.", "search_files", pattern="DISPUTED"),
            "Three orders are disputed, and they are the three with a coupon. Each was "
            "overcharged by exactly 20% of its coupon, which is our tax rate.",
        ],
        _MEND["analyst"]: [
            _calls(
                "Each refund is what we charged, less what we quoted. That makes 2.00 for order "
                "1042, 5.00 for order 1044 and 1.00 for order 1045.",
                "write_file",
                path="refunds.csv",
                content=refunds,
            ),
            "`refunds.csv` is ready for the billing team: three refunds, 8.00 in all. No order "
            "without a coupon was affected.",
        ],
    }


def _calls(text: str, tool: str, /, **args: Any) -> AIMessage:
    return AIMessage(text, tool_calls=[{"name": tool, "args": args, "id": None}])


def _scripted(scripts: Mapping[str, Sequence[Line]]) -> ScriptedModel:
    """Finds its line from the messages alone, so that a resumed run goes on at the right one."""

    async def reply(messages: list[BaseMessage]) -> str | AIMessage:
        start, script = next(
            (index, script)
            for index, message in reversed(list(enumerate(messages)))
            for task, script in scripts.items()
            if message.type == "human" and task in message.text
        )
        line = script[sum(message.type == "ai" for message in messages[start:])]
        result = messages[-1].text.partition("\n\n[Call ids: ")[0]
        return line(result) if callable(line) else line

    return ScriptedModel.always(reply, delay=SECONDS_PER_WORD)
