import re

import click
import pytest

from victor.cli import main
from victor.cli.output import Exit

NAMES = [name for section in main.COMMANDS.values() for name in section]


@pytest.fixture
def manual(pytestconfig):
    return (pytestconfig.rootpath / "docs/cli.md").read_text()


@pytest.mark.parametrize("name", NAMES)
def test_each_command_and_option_is_documented(name, manual):
    command = main.victor.get_command(click.Context(main.victor), name)
    section = re.search(rf"^### victor {name}\n(.*?)(^#|\Z)", manual, re.MULTILINE | re.DOTALL)
    options = [option for option in command.params if isinstance(option, click.Option)]
    flags = {max(option.opts, key=len) for option in options}

    assert section
    assert "--json" in flags
    assert flags - {"--db", "--json"} <= set(re.findall(r"--[\w-]+", section[1]))
    assert command.help
    assert all(option.help for option in options)


def test_the_manual_names_no_other_command_and_every_exit_code(manual):
    assert sorted(re.findall(r"^### victor (\S+)", manual, re.MULTILINE)) == sorted(NAMES)
    assert [int(code) for code in re.findall(r"^\| (\d+) \|", manual, re.MULTILINE)] == list(Exit)


def test_without_a_terminal_victor_alone_prints_the_help(victor):
    assert victor().stdout == victor("--help").stdout
    assert re.findall(r"^  ([a-z-]+)  ", victor().stdout, re.MULTILINE)[-len(NAMES) :] == NAMES
