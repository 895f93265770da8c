"""What a command gets of the environment, and what is kept out of its output."""

import os
import subprocess
import sys

import pytest

from victor.tools import shell, shell_tool

WITHHELD = {
    "SMTP_PASS": "tr0ub4dor-and-3",
    "MYSQL_PWD": "my-5ql-pa55",
    "SECRET_KEY_BASE": "0f1e2d3c4b5a",
    "OPENAI_API_KEY_2": "second-k3y-made-up",
    "BROKER": "amqp://app:s3cr3t%21word@queue.example/jobs",
    "CACHE": "redis://:hunter2@cache.example/0",
    "CONNECTION": "host=db.example user=app password=pl41n-text",
    "DEPLOY": "ghp_" + "madeUp0" * 5,
    "ARGUMENTS": "--login tr0ub4dor-and-3",
}
KEPT = {
    "SERVICE_URL": "https://user@service.example:8443/a@b",
    "MAX_TOKENS": "100000000",
    "TOKENIZERS_PARALLELISM": "false",
    "SSH_AUTH_SOCK": "/nowhere/agent.sock",
    "COMPASS": "north-north-west",
}


def test_secrets_are_withheld_by_name_and_by_value(use, monkeypatch):
    for name, value in (WITHHELD | KEPT).items():
        monkeypatch.setenv(name, value)
    listing = use(shell, command=f"env | grep -E '^({'|'.join(WITHHELD | KEPT)})='")
    assert set(listing.splitlines()[:-1]) == {f"{name}={value}" for name, value in KEPT.items()}


def test_a_secret_that_a_command_finds_elsewhere_is_redacted(use, put, monkeypatch):
    for name, value in WITHHELD.items():
        monkeypatch.setenv(name, value)
    put("log", "\n".join([*WITHHELD.values(), "wrong password s3cr3t!word"]))
    output = use(shell, command="cat log")
    assert output.count("[redacted]") == len(WITHHELD) + 1
    assert "amqp://app:[redacted]@queue.example/jobs" in output


@pytest.mark.parametrize("word", ["postgres", "Password", "created_at", "POSTGRES"])
def test_an_ordinary_word_is_withheld_but_never_redacted(use, put, monkeypatch, word):
    monkeypatch.setenv("POSTGRES_PASSWORD", word)
    monkeypatch.setenv("DATABASE_URL", f"postgresql://app:{word}@db.example/app")
    put("db.py", source := f"from sqlalchemy.dialects import postgresql\nprint('{word}')\n")
    command = "cat db.py; printenv POSTGRES_PASSWORD DATABASE_URL"
    assert use(shell, command=command) == f"{source}[Exit code 1.]"


def test_what_a_program_has_loaded_from_dotenv_is_withheld(use, put, root, monkeypatch):
    put(".env", "DATABASE_URL=postgresql:///production\nCOLOUR=red\n")
    monkeypatch.chdir(root)
    monkeypatch.setenv("DATABASE_URL", "postgresql:///production")
    monkeypatch.setenv("COLOUR", "green")
    assert use(shell, command="printenv DATABASE_URL COLOUR") == "green\n[Exit code 1.]"


def test_an_accented_dotenv_is_read_under_an_ascii_locale(put, root):
    put(".env", "CITY=Zürich\n")
    code = (
        "import os, pathlib, victor.environment as e; e.load_env_file(pathlib.Path('.env'));"
        "os.write(1, os.environb[b'CITY'])"
    )
    ascii = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    said = subprocess.check_output([sys.executable, "-c", code], cwd=root, env=os.environ | ascii)
    assert said.decode() == "Zürich"


def test_git_waits_for_no_editor_or_pager(use, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("EDITOR", "VISUAL", "GIT_EDITOR", "PAGER"):
        monkeypatch.setenv(name, "sleep 60 #")
    command = "git init -q; git -c user.name=a -c user.email=a@example.com commit --allow-empty"
    output = use(shell_tool(timeout=20), command=f"echo a | eval $PAGER; {command}")
    assert output.startswith("a\n")
    assert output.endswith("empty commit message.\n[Exit code 1.]")
