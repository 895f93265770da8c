"""The sandbox, on files and listeners that the tests make. The models are scripted."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware

from tests.runs.projects import until
from tests.support.sandbox import needs_sandbox
from victor import (
    Member,
    Reflection,
    SqliteCheckpointer,
    UnifiedTeamCoordinator,
    WorkspaceIsolation,
    answer,
    approve,
    requests,
)
from victor.testing import ScriptedModel, call
from victor.tools import command_agent, shell

COMMIT = "git init -q; git add -A; git -c user.name=a -c user.email=a@example.com commit -qm first"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    return home


@pytest.fixture
def team(root):
    """Runs members with a store in the workspace. Gives the output and a way to approve all."""
    with SqliteCheckpointer(root / "data" / "runs.db") as store:

        def start(*members, formation="pipeline", folder=root, **options):
            team = UnifiedTeamCoordinator(formation, members, checkpointer=store, **options)
            config = {"configurable": {"thread_id": "t", "workspace": str(folder)}}
            output = team.invoke({"task": "Go."}, config)
            return output, lambda: team.invoke(
                answer(output, *map(approve, requests(output))), config
            )

        yield start


def coder(*commands, rule="sandbox", middleware=(), **args):
    def results(messages):
        return "\n".join(message.text for message in messages if message.type == "tool")

    calls = [call("shell", command=command, **args) for command in commands]
    model = ScriptedModel.by_turn(*calls, results)
    return Member(
        "coder", model=model, tools=[shell], policy={"shell": rule}, middleware=middleware
    )


def write(file, text, mode=0o644):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    file.chmod(mode)
    return file


@needs_sandbox
def test_it_writes_to_the_workspace_and_a_private_temporary_folder_alone(team, root, home):
    outside = write(root.parent / "outside", "mine")
    (root / "link").symlink_to(outside)
    writes = f"echo x >{outside}; echo x >link; echo x >~/file; test -w /usr/bin || echo locked"
    done, _ = team(coder(f"echo in >a; {writes}; echo t >$TMPDIR/t; cat /tmp/t", "cat /tmp/t"))
    assert (root / "a").read_text() == "in\n"
    assert outside.read_text() == "mine"
    assert not (home / "file").exists()
    assert "locked\nt\n[Exit code 0.]\ncat: /tmp/t: No such file" in done["result"]
    assert done["result"].endswith("only the workspace can be changed.]\n[Exit code 1.]")


@needs_sandbox
def test_it_sees_no_store_dotenv_or_secret_in_the_home_folder(team, root, home, put, monkeypatch):
    files = [home / ".ssh/id", home / ".cargo/credentials.toml", home / ".local/share/keyrings/a"]
    files += [root / ".env", root / "api/.env.local", root / ".victor/note", root.parent / ".env"]
    files += [root / ".npmrc"]
    for file in files:
        write(file, "hidden-text\n")
    put(".env.example", "shown-text\n")
    tools = [write(home / name / "bin/tool", "").parent for name in (".cargo", ".local")]
    monkeypatch.setenv("PATH", os.pathsep.join([*map(str, tools), str(home), os.environ["PATH"]]))
    move = "mkdir node_modules; mv api data node_modules 2>/dev/null; ln -s ~/.ssh .venv"
    read = f"cat {' '.join(map(str, files))} .env.example .venv/id data/* node_modules/*/{{.e,r}}*"
    done, _ = team(coder(read, move, read))
    assert done["result"].count("shown-text") == 2
    assert "hidden-text" not in done["result"]
    assert "SQLite" not in done["result"]
    assert (root / "api/.env.local").read_text() == "hidden-text\n"
    assert (root / "data/runs.db").stat().st_size


@needs_sandbox
@pytest.mark.parametrize("workspace", [None, WorkspaceIsolation()])
def test_it_sees_dotenv_files_as_far_as_they_are_committed(team, root, put, workspace):
    put(".gitignore", "data\n")
    put(".env.test", "A=shown-text\n")
    put(".env.development", "A=\n")
    subprocess.run(COMMIT, shell=True, cwd=root, check=True)
    for name in (".env.development", ".envrc", "api/prod.env"):
        put(name, "A=hidden-text\n")
    look = "git diff; git log -p --format= -- . :!.env.test; cat .env* api/*"
    done, _ = team(coder("cp .env.test .env", look), workspace=workspace)
    assert done["result"].count("shown-text") == 2
    assert "hidden-text" not in done["result"]
    assert (root / ".env.development").read_text() == "A=hidden-text\n"


@needs_sandbox
def test_a_copy_has_the_dotenv_file_that_the_user_negates(team, root, put):
    put(".gitignore", "data\n")
    subprocess.run(COMMIT, shell=True, cwd=root, check=True)
    put("api/.env.test", "A=shown-text\n")
    done, _ = team(coder("cat api/.env.test"), workspace=WorkspaceIsolation(ignore=["!.env.test"]))
    assert "shown-text" in done["result"]


@needs_sandbox
def test_a_skills_script_runs_from_where_the_member_is_told_it_is(team, root, home):
    mine, projects = home / ".claude/skills/a", root / ".agents/skills/b"
    for skill in (mine, projects):
        write(skill / "SKILL.md", "")
        write(skill / ".env", "A=hidden-text")
        write(skill / "go.sh", f"echo ran; cd {skill}; cat .env ../../login; touch new")
    write(home / ".claude/login", "hidden-text")
    member = coder(f"sh {mine}/go.sh", f"sh {projects}/go.sh")
    result = team(member, workspace=WorkspaceIsolation())[0]["result"]
    assert result.count("ran\n") == result.count("Read-only file system") == 2
    assert "hidden-text" not in result


@needs_sandbox
def test_git_knows_the_users_name_and_shows_no_token(team, root, home):
    write(home / ".gitconfig", '[user]\nname = "A #1"\nemail = a@b.c\n[hub]\nkey = hidden-text')
    remote = "git init -q; git remote add origin https://me:hidden-text@example.com/a"
    subprocess.run(remote, shell=True, cwd=root, check=True)
    commit = "git init -q /tmp/a; cd /tmp/a; git commit -qm a --allow-empty; git log; git config -l"
    result = team(coder("git remote -v", commit))[0]["result"]
    assert "https://me:[redacted]@example.com/a" in result
    assert "Author: A #1 <a@b.c>" in result
    assert "hidden-text" not in result


@needs_sandbox
@pytest.mark.parametrize(("rule", "reached"), [("sandbox", 0), ("allow", 2)])
def test_it_reaches_no_listener(team, put, home, rule, reached):
    with socket.create_server(("127.0.0.1", 0)) as port, socket.socket(socket.AF_UNIX) as local:
        local.bind(str(home / "s"))
        local.listen()
        put(
            "call.py",
            "from socket import *\n"
            f"for family, to in (AF_INET, {port.getsockname()}), (AF_UNIX, '{home}/s'):\n"
            "    print('failed' if socket(family).connect_ex(to) else 'reached')",
        )
        python = Path(sys.executable).resolve()
        words = team(coder(f"{python} call.py", rule=rule))[0]["result"].split()
    assert (words.count("reached"), words.count("failed")) == (reached, 2 - reached)


@needs_sandbox
def test_git_can_be_read_but_not_made_to_run_code_later(team, root, put):
    put("a")
    put(".hooks/pre-commit")
    subprocess.run(f"{COMMIT}; git config core.hooksPath .hooks", shell=True, cwd=root, check=True)
    config = (root / ".git/config").read_text()
    changes = "git config core.pager x; touch .git/hooks/new .hooks/new; mv .git old; git init -q b"
    done, _ = team(coder("echo more >>a; git log --format=%s; git diff --stat -- a", changes))
    assert done["result"].startswith("first\n a | 1 +")
    assert (root / ".git/config").read_text() == config
    assert not any((root / name).exists() for name in (".git/hooks/new", ".hooks/new", "b/.git"))
    assert "b/.git is now b/.git-disabled" in done["result"]


@needs_sandbox
def test_a_linked_git_folder_cannot_be_changed_or_replaced(team, root, put):
    config = put("history/config", "mine")
    (root / ".git").symlink_to("history")
    team(coder("echo x >.git/config; rm .git; mkdir .git"))
    assert config.read_text() == "mine"
    assert not (root / ".git").exists()


def kill_during(command, root):
    """Kill a caller once its `command` has written to the pipe `life`, and see the command end."""
    os.mkfifo(root / "life")
    code = (
        "from tests.tools.test_sandbox import *\n"
        f"store, config = SqliteCheckpointer('{root}/data/runs.db'), {{'thread_id': 't'}}\n"
        f"team = UnifiedTeamCoordinator('pipeline', [coder({command!r})], checkpointer=store)\n"
        f"team.invoke({{'task': 'Go.'}}, {{'configurable': config | {{'workspace': '{root}'}}}})"
    )
    caller = subprocess.Popen([sys.executable, "-c", code], cwd=Path(__file__).parents[2])
    with (root / "life").open() as life:
        assert life.readline() == "up\n"
        caller.kill()
        caller.wait()
        assert life.readline() == ""


@needs_sandbox
@pytest.mark.exhaustive
def test_a_kill_leaves_no_repository_that_the_command_made(root, put):
    put("mine/.git/HEAD")
    kill_during("git init -q b; (echo up; sleep 300) >life", root)
    until((root / "b/.git-disabled").exists, patience=10)
    assert not (root / "b/.git").exists()
    assert (root / "mine/.git/HEAD").exists()


@needs_sandbox
@pytest.mark.exhaustive
def test_a_kill_ends_even_a_daemon_and_a_repeat_without_a_sandbox_asks(team, root, monkeypatch):
    command = "if [ -p life ]; then setsid sh -c 'echo up; sleep 300' >life; fi; : >ran"
    kill_during(command, root)
    monkeypatch.setenv("PATH", "/nowhere")
    paused, go_on = team(coder(command))
    assert requests(paused)[0]["kind"] == "outcome_unknown"
    assert "outside the sandbox" in requests(go_on())[0]["description"]
    assert not (root / "ran").exists()


@needs_sandbox
def test_programs_under_the_home_folder_work_and_stay_as_they_are(team, root, home, monkeypatch):
    write(home / "pythons/3/bin/snake", '#!/bin/sh\ncat ~/pythons/3/lib/a "$@"', 0o755)
    write(home / "pythons/3/lib/a", "library\n")
    write(home / "extra/b", "listed\n")
    (write(root / ".venv/pyvenv.cfg", "").parent / "bin").mkdir()
    (root / ".venv/bin/snake").symlink_to(home / "pythons/3/bin/snake")
    monkeypatch.setenv("PATH", f"{root}/.venv/bin:{os.environ['PATH']}")
    monkeypatch.setenv("VICTOR_SANDBOX_READ", str(home / "extra"))
    done, _ = team(coder("snake ~/extra/b", "touch .venv/bin/git"))
    assert done["result"].startswith("library\nlisted\n[Exit code 0.]")
    assert not (root / ".venv/bin/git").exists()


@needs_sandbox
def test_a_coder_and_its_critic_work_unasked_in_copies(team, root, put):
    put("n", "1\n")
    put(".gitignore", "data\nnode_modules\n")
    subprocess.run(COMMIT, shell=True, cwd=root, check=True)
    put(".env", "A=hidden-text")
    put("node_modules/a", "package\n")
    look = f"git log --format=%s; git status --short; cat {root}/{{node_modules/a,.env,n}}"
    member = coder(f"echo 2 >n; {look}; echo 3 >{root}/n")
    tests = Member("tests", agent=command_agent(f"touch {root}/ran; grep 2 n", sandbox=True))
    done, _ = team(member, tests, formation=Reflection(), workspace=WorkspaceIsolation())
    assert done["result"].startswith("first\n M n\npackage\n")
    assert "hidden-text" not in done["result"]
    assert (root / "n").read_text() == "1\n"
    assert not (root / "ran").exists()


@needs_sandbox
def test_the_model_can_ask_for_one_command_to_run_outside(team, home):
    paused, go_on = team(coder("touch ~/file", outside_sandbox=True))
    [request] = requests(paused)
    assert request["description"].endswith("outside the sandbox: the member asks for that.")
    assert not (home / "file").exists()
    go_on()
    assert (home / "file").exists()


def blocking(task):
    return shell.invoke({"command": task})


async def awaiting(task):
    return await shell.ainvoke({"command": task})


def pooled(task):
    with ThreadPoolExecutor() as pool:
        return pool.submit(blocking, task).result()


async def on_another_loop(task):
    return await asyncio.to_thread(lambda: asyncio.run(awaiting(task)))


@needs_sandbox
@pytest.mark.parametrize("way", [blocking, awaiting, pooled, on_another_loop, "graph", "nested"])
def test_it_holds_on_every_way_to_the_shell(root, home, way):
    command = "touch ~/file; echo ran"
    inner = coder(command, rule="allow")
    agent = {
        "graph": create_agent(inner.model, [shell]),
        "nested": lambda task: UnifiedTeamCoordinator("pipeline", [inner]).invoke({"task": task}),
    }.get(way, way)
    member = Member("outer", agent=agent, policy={"shell": "sandbox", "*": "allow"})
    config = {"configurable": {"workspace": str(root)}}
    done = UnifiedTeamCoordinator("pipeline", [member]).invoke({"task": command}, config)
    assert "[Exit code 0.]" in done["result"]
    assert not (home / "file").exists()


@needs_sandbox
def test_watchers_are_told_which_calls_were_confined(root):
    member = coder("true", "false", rule={"true": "sandbox", "false": "allow"})
    app = UnifiedTeamCoordinator("pipeline", [member]).graph()
    config = {"configurable": {"workspace": str(root)}}
    events = app.stream({"task": "Go."}, config, stream_mode="custom")
    starts = [event.data for event in events if event.kind == "tool_start"]
    assert [start.get("sandboxed") for start in starts] == [True, None]


@needs_sandbox
def test_a_review_by_middleware_still_asks(team):
    review = HumanInTheLoopMiddleware({"shell": True})
    assert len(requests(team(coder("true", middleware=[review]))[0])) == 1


@pytest.mark.parametrize("is_critic", [False, True])
@pytest.mark.parametrize("reason", ["not installed", "no namespaces", "holds your home"])
def test_without_a_working_sandbox_it_asks(team, root, tmp_path, monkeypatch, reason, is_critic):
    (tools := tmp_path / "tools").mkdir()
    (tools / "bash").symlink_to(shutil.which("bash"))
    write(root / "bin/bwrap", "#!/bin/sh\n", 0o755)
    if reason == "no namespaces":
        write(tools / "bwrap", "#!/bin/sh\necho no namespaces >&2; exit 1", 0o755)
    if reason == "holds your home":
        monkeypatch.setenv("HOME", str(root))
    monkeypatch.setenv("PATH", f"{root}/bin:{tools}")
    tests = Member("tests", agent=command_agent(": >ran", ask=False, sandbox=True))
    paused, go_on = team(tests if is_critic else coder(": >ran"))
    [request] = requests(paused)
    assert reason in request["description"]
    assert not (root / "ran").exists()
    go_on()
    assert (root / "ran").exists()


def test_a_tool_that_cannot_be_confined_asks(team):
    def deploy() -> str:
        raise AssertionError("It ran.")

    model = ScriptedModel(call("deploy"))
    paused, _ = team(Member("a", model=model, tools=[deploy], policy={"*": "sandbox"}))
    assert "cannot confine this tool" in requests(paused)[0]["description"]
