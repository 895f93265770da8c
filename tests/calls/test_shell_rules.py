"""Verdicts on command lines, and the patterns that "always allow" offers."""

import random
import shutil
import subprocess

import pytest

from victor import Member
from victor.calls.shell.programs import patterns_for
from victor.calls.shell.rules import ShellRules
from victor.calls.shell.syntax import parse
from victor.errors import ConfigurationError
from victor.testing import ScriptedModel
from victor.tools import shell

RULES = {
    "pytest *": "allow",
    "git *": "allow",
    "git commit *": "ask",
    "git push *": "deny",
    "git push --dry-run": "allow",
    "rm -rf *": "deny",
    "tail *": "allow",
    "cat src/*": "allow",
    "make *": "sandbox",
    "make docs": "allow",
}
VERDICTS = {
    "allow": [
        "pytest",
        "pytest -q tests/*.py -k 'a and (b; c)'",
        "\"py\"'test' $TESTS",
        "pytest -q 2>&1 | tail -n 5",
        "pytest >/dev/null && git status # rm -rf x",
        "pytest \\\n  -q\ngit status",
        "CI=1 timeout 60 pytest",
        "bash -lc 'pytest -q'",
        'pytest "$(git diff --name-only)" `git ls-files`',
        "for f in a b; do pytest $f; done",
        "git stash push",
        "git log --grep push",
        "tail < log",
        "tail <<'END'\n`rm x`\nEND",
        "cat src/a.py",
        "make docs",
    ],
    "sandbox": ["make", "git status && make test"],
    "ask": [
        "",
        "pytest-other",
        "./pytest",
        "pytest; rm x",
        "pytest & rm x",
        "pytest\n\\rm x",
        "pytest | sh",
        "pytest $(rm x)",
        "pytest <(rm x)",
        "pytest > out",
        "pytest 2>> out",
        "pytest >& out",
        "tail < /dev/tcp/host.invalid/1",
        "PATH=. pytest",
        "PATH=.; pytest",
        "for PATH in .; do pytest; done",
        "env LD_PRELOAD=a.so pytest",
        "sudo pytest",
        "pytest ${a:-`rm x`}",
        "pytest $((a))",
        "pytest `pytest \\`rm x\\``",
        "tail <<END\n`rm x`\nEND",
        "pytest() { rm x; }; pytest",
        "pytest 'unclosed",
        "$RUNNER",
        "!pytest",
        "git <<END push\nEND",
        "git pu\\\nsh",
        "git $ACTION",
        "git {push,pull}",
        "git >/dev/null push",
        "git -C src commit -m done",
        "cat src/../../key",
        "cat src/a /etc/hosts",
        "rm -r build",
    ],
    "deny": [
        "git push",
        "git push --dry-run",
        "g'it' \"pu\"sh origin",
        "/usr/bin/git -C src --no-pager push",
        "A=1 sudo -u me env B=2 git push",
        "pytest && (git push)",
        "pytest $(git push)",
        "bash -c 'pytest; git push'",
        "eval git push",
        "uv run git push",
        "f() { git push; }",
        "find . -name x -exec rm -rf {} \\;",
        "git ls-files | xargs rm -f -r",
        "rm build -fr",
    ],
}


def judge(rules, command):
    return ShellRules(rules)({"command": command})


@pytest.mark.parametrize("verdict", VERDICTS)
def test_a_line_gets_the_strictest_verdict_of_its_commands(verdict):
    lines = VERDICTS[verdict]
    assert {line: judge(RULES, line) for line in lines} == dict.fromkeys(lines, verdict)


def test_the_rule_for_all_others_takes_writes_but_not_what_is_not_understood():
    rules = {"*": "sandbox", "ls *": "allow", "git push *": "deny"}
    lines = ["ls", "ls > out", "rm x", "eval $X", "git push"]
    assert [judge(rules, line) for line in lines] == ["allow", "sandbox", "sandbox", "ask", "deny"]
    rules = {"*": "deny", "ls *": "allow"}
    assert [judge(rules, line) for line in lines] == ["allow", "deny", "deny", "deny", "deny"]


def test_always_offers_a_wildcard_only_where_arguments_choose_no_program():
    offers = {
        "CI=1 pytest -q 2>&1 | tail -3": ["pytest *", "tail *"],
        "python -m pytest tests/*.py": ["python -m pytest *"],
        "uv run pytest -x": ["uv run pytest *"],
        "git status --short": ["git status *"],
        "git -c a=b status": ["git -c a=b status"],
        "python -c 'print(1)'": ["python -c 'print(1)'"],
        "sudo ls": ["sudo ls"],
        "rm build": ["rm build"],
        "A=/bin/ls rm x": ["A=/bin/ls rm x"],
        "rm *": [],
        "ls > out": [],
        "ls | sh": [],
    }
    assert {line: patterns_for(line) for line in offers} == offers


@pytest.mark.parametrize(
    ("rules", "problem"),
    [
        ({"ls *": "yes"}, "'yes' for 'ls \\*'"),
        ({"": "allow"}, "not a pattern"),
        ({"cd x && make": "allow"}, "Give each command"),
        ({"echo 'a": "allow"}, "cannot be read"),
    ],
)
def test_a_wrong_rule_is_refused_at_construction(rules, problem):
    with pytest.raises(ConfigurationError, match=problem):
        Member("coder", model=ScriptedModel(), tools=[shell], policy={"shell": rules})


PIECES = [
    *("a", "b", "a", "b", " ", " ", " ", " a ", " b ", "\n", ";", "&&", "|", "&", "'", '"', "\\"),
    *("`", "$(", ")", "(", "#", "$", "{ ", "}", "\\\n", "<<E", "<<'E'", "\nE\n", "=", "!", "\t"),
]


def disagreements(seed, count, folder):
    """The understood lines in which bash runs a command that the parse does not have.

    No program is on the PATH, so bash reports each command in place of running it.
    """
    chance, bash, log = random.Random(seed), shutil.which("bash"), folder / "log"
    handler = f"command_not_found_handle() {{ local IFS=,; printf '%s\\0' \"$*\" >>{log}; }}\n"
    while count:
        line = "a" + "".join(chance.choices(PIECES, k=chance.randint(2, 9)))
        if not (script := parse(line)).is_understood or script.writes:
            continue
        count -= 1
        log.write_text("")
        run = [bash, "-c", handler + line]
        subprocess.run(run, env={"PATH": "/nowhere"}, cwd=folder, input=b"", capture_output=True)
        known = [command.words for command in script.commands]
        starts = tuple(",".join(words[: words.index(None)]) for words in known if None in words)
        whole = {",".join(words) for words in known if None not in words}
        if any(
            c not in whole and not c.startswith(starts) for c in log.read_text().split("\0")[:-1]
        ):
            yield line


def test_bash_runs_no_command_that_the_parse_has_missed(tmp_path):
    assert list(disagreements(1, 150, tmp_path)) == []
