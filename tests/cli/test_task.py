import io
import os
import sys

import click
import pytest

from victor.cli import task

DIFF = " context\n-old\n+new\n"


@pytest.fixture
def read(monkeypatch):
    """The task of a command with these arguments, whose standard input is this descriptor."""
    monkeypatch.setattr(task, "PATIENCE", 0.01)
    command = click.command()(task.task_argument(lambda task: task))

    def read(descriptor, *arguments):
        with io.TextIOWrapper(io.BufferedReader(io.FileIO(descriptor))) as stdin:
            monkeypatch.setattr(sys, "stdin", stdin)
            return command.main(arguments, standalone_mode=False)

    return read


def test_a_task_and_what_is_piped_in_both_reach_the_members(victor):
    answer = victor("run", "teams.py:chat", "Review this.", input=DIFF).stdout
    assert answer == f"Repeat. | Review this.\n\n{DIFF}"
    assert "in quotes" in victor("run", "teams.py:chat", "Review", "this.", code=2).stderr


def test_an_idle_pipe_is_left_alone(read, capsys):
    reading, writing = os.pipe()
    assert read(reading, "Review this.") == "Review this."
    assert "Add - after the task" in capsys.readouterr().err
    os.close(writing)


@pytest.mark.parametrize(("early", "flags"), [(b"", ["-"]), (b"slow ", [])])
def test_a_pipe_that_is_asked_for_or_has_begun_is_read_to_its_end(read, monkeypatch, early, flags):
    reading, writing = os.pipe()
    os.write(writing, early)

    def finish(notice, err):
        os.write(writing, b"output")
        os.close(writing)

    monkeypatch.setattr(click, "echo", finish)
    assert read(reading, "Fix.", *flags) == f"Fix.\n\n{early.decode()}output"


def test_the_input_of_a_loop_and_of_nohup_is_not_taken(read, tmp_path):
    (tasks := tmp_path / "tasks.txt").write_text("One\nTwo\n")
    assert read(os.open(tasks, os.O_RDONLY), "All:") == "All:\n\nOne\nTwo"
    os.read(looping := os.open(tasks, os.O_RDONLY), 4)
    assert read(looping, "One") == "One"
    assert read(os.open(os.devnull, os.O_WRONLY), "One") == "One"
