import re

import pytest

from phasetop.cli.commands.table import COMMANDS, parser_of
from phasetop.cli.main import main

_MOST_USUAL_FLAGS = 12


def flags_in_help(capsys, *words):
    with pytest.raises(SystemExit, match="0"):
        main(words)
    return set(re.findall(r"^  (?:-\w(?: \w+)?, )?(--[\w-]+)", capsys.readouterr().out, re.MULTILINE))


@pytest.mark.parametrize("command", COMMANDS)
def test_help_lists_the_usual_flags_and_help_all_every_flag(capsys, command):
    every = {argument.option_strings[-1] for argument in parser_of(command).arguments if argument.option_strings}
    usual = flags_in_help(capsys, command, "--help")
    assert flags_in_help(capsys, command, "--help-all") == every
    assert usual == every & {*COMMANDS[command].usual_flags.split(), "--help", "--help-all"}
    assert len(usual) <= _MOST_USUAL_FLAGS


def test_a_misspelt_flag_gets_the_nearest_even_if_help_hides_it(capsys):
    assert main(["watch", "--metric-path", "/m"]) == 2
    assert "Did you mean --metrics-path?" in capsys.readouterr().err
