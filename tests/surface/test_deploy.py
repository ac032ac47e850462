"""The files in deploy/ name only metrics and flags that exist."""

import re
import shlex
from pathlib import Path

import pytest

from phasetop.monitor.output.exporter import METRICS, PREFIX
from tests.cli.processes import Vllm, finished

DEPLOY = Path(__file__).parents[2] / "deploy"


@pytest.mark.parametrize("name", ["alerts.yml", "grafana.json"])
def test_every_metric_is_exported(name):
    used = set(re.findall(rf"{PREFIX}(\w+)", (DEPLOY / name).read_text()))
    assert len(used) > 8 and used <= set(METRICS)


def test_the_services_command_records_into_its_folder(tmp_path):
    command = re.search(r"^ExecStart=(.*)", (DEPLOY / "phasetop.service").read_text(), re.MULTILINE)[1]
    words = shlex.split(command.replace("${STATE_DIRECTORY}", str(tmp_path)).replace(":9877", ":0"))[1:]
    with Vllm().served() as server:
        assert finished(*words, server.url, "--duration", 0.5).returncode == 0
    assert len(list(tmp_path.glob("phasetop-*.ptr"))) == 1
