"""Teams look for a bug that is planted in a slug maker, and regroup on what they find.

    python examples/adaptive_portfolio.py

The experiments are real: each runs the program with some stages put back to their last good
version. The models are scripted and need no key, so this shows the mechanism, not better answers.
To compare one agent, plain parallel, a fixed and an adaptive portfolio on four planted bugs:

    cd examples
    victor compare adaptive_portfolio.jsonl adaptive_portfolio.py:{single,parallel,fixed,adaptive}
"""

import html
import json
import re
import unicodedata

from victor import Member, Parallel, Portfolio, UnifiedTeamCoordinator
from victor.testing import ScriptedModel, call

# The program, its tests, and the builds that break it.

STAGES = {
    "unescape": html.unescape,
    "decompose": lambda text: unicodedata.normalize("NFKD", text),
    "unaccent": lambda text: text.encode("ascii", "ignore").decode(),
    "lower": str.lower,
    "ampersand": lambda text: text.replace("&", " and "),
    "hyphenate": lambda text: re.sub(r"[^a-z0-9]+", "-", text),
    "shorten": lambda text: text[:20],
    "trim": lambda text: text.strip("-"),
}
TESTS = {
    "Café &amp; Crème": "cafe-and-creme",
    "  Route 66!": "route-66",
    "A very long title that goes on": "a-very-long-title-th",
}
BUILDS = {
    1: {"decompose": lambda text: unicodedata.normalize("NFKC", text)},
    2: {"hyphenate": lambda text: re.sub(r"[^a-z]+", "-", text)},
    3: {"trim": lambda text: text.rstrip("-")},
    4: {"lower": str.capitalize},
}
LETTERS, SHAPE = [*STAGES][:4], [*STAGES][4:]


async def run_tests(build: int, revert: list[str]) -> str:
    """Run the tests on a build, with these stages put back to their last good version."""
    stages = STAGES | BUILDS[build] | {name: STAGES[name] for name in revert}
    for title, expected in TESTS.items():
        slug = title
        for stage in stages.values():
            slug = stage(slug)
        if slug != expected:
            return f"FAILED: {title!r} gave {slug!r}, not {expected!r}"
    return "PASSED"


# What the models do. A script yields a step, and is sent that step's result.


def scripted(id, script, **options):
    async def reply(messages):
        prompt = "\n".join(m.text for m in messages if m.type in ("system", "human"))
        steps = script(prompt, int(re.search(r"[Bb]uild (\d)", prompt)[1]))
        step = next(steps)
        for result in (message.text for message in messages if message.type == "tool"):
            step = steps.send(result)
        return step

    return Member(id, model=ScriptedModel.always(reply), tools=[run_tests], **options)


def field(prompt, name):
    return re.search(rf"^{name}: (.+)", prompt, re.MULTILINE)[1]


def halves(stages):
    return stages[: len(stages) // 2], stages[len(stages) // 2 :]


def bisect(build, suspects):
    while len(suspects) > 1:
        first, second = halves(suspects)
        result = yield call("run_tests", build=build, revert=first)
        suspects = first if result == "PASSED" else second
    return suspects


def debug_alone(prompt, build):
    suspects = yield from bisect(build, field(prompt, "boundaries").split())
    result = yield call("run_tests", build=build, revert=suspects)
    yield suspects[0] if result == "PASSED" else "none of mine"


def pick(prompt, build):
    yield next(line for line in prompt.splitlines() if line in STAGES)


def experiment(prompt, build, suspects, may_split):
    """Test a team's suspects, and report. Returns the finding if it leaves several."""
    work = {"question": "Is the fault in my stages?", "method": "Revert them and run the tests."}
    inputs = f"build {build} without {' '.join(suspects)}"
    if "declare_work" in prompt:
        yield call("declare_work", inputs=inputs, scope=suspects, **work)
    result = yield call("run_tests", build=build, revert=suspects)
    if result == "PASSED" and not may_split:
        suspects = yield from bisect(build, suspects)
    noted = json.loads((yield call("record_evidence", summary=inputs, content=result)))
    finding = {"evidence": [noted["id"]]}
    if result != "PASSED":
        team = field(prompt, "team")
        yield call("share_finding", claim=f"not {' '.join(suspects)}", rules_out=[team], **finding)
    elif len(suspects) == 1:
        yield call("share_finding", claim=suspects[0], answers=True, **finding)
    else:
        shared = yield call("share_finding", claim=f"one of {' '.join(suspects)}", **finding)
        return json.loads(shared)["id"]


def investigate(adapts):
    def script(prompt, build):
        team, suspects = field(prompt, "team"), field(prompt, "boundaries").split()
        if "News:" not in prompt:
            if finding := (yield from experiment(prompt, build, suspects, adapts)):
                into = [charter(f"{team}-{n}", half) for n, half in enumerate(halves(suspects), 1)]
                change = {"kind": "split", "into": into, "why": "Reverting my stages mends it."}
                yield call("propose_change", teams=[team], cites=[finding], **change)
        elif adapts and (cleared := re.findall(r"(f\d+) is verified", prompt)):
            change = {"kind": "retire", "why": "It still fails with my stages reverted."}
            yield call("propose_change", teams=[team], cites=cleared, **change)
        yield "Done."

    return script


def verify(prompt, build):
    claim = re.search(r"## Claim\n(.+)", prompt)[1].split()
    result = yield call("run_tests", build=build, revert=[word for word in claim if word in STAGES])
    yield {"accepted": (result == "PASSED") != (claim[0] == "not"), "reason": result}


# The teams.


def charter(team, stages):
    suspects = " ".join(stages)
    return {"team": team, "approach": f"The fault is in: {suspects}", "boundaries": suspects}


def portfolio(name, adapts):
    formation = Portfolio(
        acceptance="It is one stage, and reverting that stage alone makes the tests pass.",
        charters=[charter("letters", LETTERS), charter("shape", SHAPE)],
        verifier="verifier",
        decider=lambda request: bool(request["args"].get("cites")) or "Cite a finding.",
        adaptive=adapts,
    )
    members = [scripted("debugger", investigate(adapts)), scripted("verifier", verify)]
    return UnifiedTeamCoordinator(formation, members, name=name)


def debugger(id, stages):
    return scripted(id, debug_alone, instructions=f"boundaries: {' '.join(stages)}")


adaptive = portfolio("adaptive", adapts=True)
fixed = portfolio("fixed", adapts=False)
single = UnifiedTeamCoordinator("pipeline", [debugger("debugger", STAGES)], name="single")
parallel = UnifiedTeamCoordinator(
    Parallel(aggregator="lead"),
    [debugger("letters", LETTERS), debugger("shape", SHAPE), scripted("lead", pick)],
    name="parallel",
)

if __name__ == "__main__":
    output = adaptive.invoke({"task": "Build 2 fails its tests. Name the stage that is at fault."})
    report = output["team_output"]["portfolio"]
    for finding in report["findings"]:
        print("{id}  {charter:12} {state:9} {claim}".format(**finding))
    for decision in report["decisions"]:
        print("{id}  {change}, {state}: {why}".format(**decision))
    print("Model calls:", {use: total["model_calls"] for use, total in report["usage"].items()})
    print("The fault is in:", output["result"])
