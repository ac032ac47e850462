"""The names that scripts and config files use: flags, settings, engines, limits and findings."""

import re

import pytest

from phasetop.cli.commands.table import COMMANDS
from phasetop.cli.main import main
from phasetop.cli.options.settings import OPTIONS, Settings
from phasetop.collectors.discovery.table import ENGINE_NAMES
from phasetop.monitor.diagnosis.rules.table import RULES
from phasetop.monitor.limits.parse import MEASURES, STATES


def test_flags(golden, capsys):
    flags = {}
    for command in COMMANDS:
        with pytest.raises(SystemExit):
            main([command, "--help-all"])
        listed = re.findall(r"^  (?:-\w(?: \S+)?, )?(--[\w-]+)( [A-Z])?", capsys.readouterr().out, re.MULTILINE)
        flags |= {f"{command} {flag}": "takes a value" if value else "a switch" for flag, value in listed}
    golden.check_released("flags", flags)


def test_settings_and_their_defaults(golden):
    defaults = {name: getattr(Settings(), name) for name in OPTIONS}
    golden.check_released("settings", {name: None if value == () else value for name, value in defaults.items()})


def test_the_names_of_engines_limits_and_findings(golden):
    groups = {"engine": ENGINE_NAMES, "limit": (*MEASURES, *STATES), "finding": [rule.id for rule in RULES]}
    golden.check_released("names", {f"{group} {name}": True for group, names in groups.items() for name in names})
