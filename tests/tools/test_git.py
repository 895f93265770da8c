import os
import subprocess

import pytest

from victor.runtime.assignment import Refusal
from victor.tools import git_diff, git_log, git_status, git_tools


def test_status_diff_and_log(repository, put, use, git):
    put("calc.py", "new\n")
    put("staged.py", "ready\n")
    put("café.txt")
    git("add", "staged.py")

    assert use(git_status) == "## main\n M calc.py\nA  staged.py\n?? café.txt"
    diff = use(git_diff)
    assert all(part in diff for part in ("-old\n+new\n", "+ready\n", "whole.]\ncafé.txt\n"))
    assert "calc.py" not in use(git_diff, staged=True) + use(git_diff, path="staged.py")

    git("commit", "-qam", "Second")
    assert "+new" in use(git_diff, revision="HEAD~..HEAD")
    assert [line.split(": ")[1] for line in use(git_log).splitlines()] == ["Second", "First"]
    assert use(git_log, path="staged.py") == use(git_log, revision="HEAD~..")
    assert use(git_diff, path="calc.py") == "[No changes.]"


def test_before_the_first_commit_and_outside_a_repository(put, use, git):
    with pytest.raises(Refusal, match="not in a git repository"):
        use(git_status)
    git("init", "-q")
    put("a.py", "first\n")
    git("add", "a.py")
    assert "+first" in use(git_diff)
    assert use(git_log) == "[No commits.]"


def test_a_subfolder_shows_nothing_of_the_rest(repository, root, put, git):
    put("app/main.py", "one\n")
    put("scratch/notes.txt")
    put(".gitignore", "scratch/\n")
    git("add", "-A")
    put("calc.py", "outside\n")
    status, diff, _ = git_tools(root / "app")

    assert status.invoke({}) == "## main\nA  main.py"
    assert "+++ b/main.py" in diff.invoke({})
    assert "calc.py" not in diff.invoke({})
    with pytest.raises(Refusal, match="outside the workspace"):
        diff.invoke({"path": "../calc.py"})
    with pytest.raises(Refusal, match="not in a git repository"):
        git_tools(root / "scratch")[0].invoke({})


def test_the_guards_of_the_file_tools_hold(repository, root, put, use, git):
    for name in (".env", "deploy/Prod.ENV", ".env.d/db"):
        put(name, "PIN=hunter2\n")
    git("add", "-A")
    git("commit", "-qm", "Oops")
    put(".env", "PIN=hunter3\n")
    blobs = "..".join(git("rev-parse", "HEAD:.env", "HEAD:calc.py").split())

    assert use(git_diff, revision="HEAD~") == "[No changes.]"
    for revision in ("HEAD:.env..HEAD:calc.py", blobs, "HEAD^{tree}", "--output=made", "a\0"):
        for tool in (git_diff, git_log):
            with pytest.raises(Refusal, match="is not a commit"):
                use(tool, revision=revision)
    with pytest.raises(Refusal, match="off limits"):
        use(git_diff, path=".env")


def test_nothing_is_written_and_no_program_of_the_repository_runs(repository, root, put, use, git):
    ran = root.parent / "ran"
    program = put(".git/hooks/post-index-change", f"#!/bin/sh\ntouch {ran}\n")
    program.chmod(0o755)
    put(".gitattributes", "* filter=Mine diff=mine\n")
    put("same.py")
    git("add", "-A")
    git("commit", "-qm", "Second")
    keys = "core.fsmonitor core.pager diff.external diff.mine.textconv filter.Mine.clean"
    for key in keys.split():
        git("config", key, str(program))
    git("config", "filter.Mine.required", "true")
    put("calc.py", "new\n")
    os.utime(root / "same.py", (1, 1))
    ran.unlink()

    def stored():
        return {file: file.read_bytes() for file in root.rglob("*") if file.is_file()}

    before = stored()
    assert use(git_status) == "## main\n M calc.py"
    assert "+new" in use(git_diff)
    assert "same.py" not in use(git_diff)
    assert "Second" in use(git_log)
    assert stored() == before
    assert not ran.exists()
    subprocess.run(["git", "status"], cwd=root, capture_output=True)
    assert ran.exists()
