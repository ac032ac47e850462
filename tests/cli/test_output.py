"""What becomes of a command when its standard output is closed, full, or not UTF-8."""

import contextlib
import os
from pathlib import Path

import pytest

from tests.cli.processes import PATIENCE_S, Vllm, finished, started

BROKEN_LIMIT = ("--fail-if", "waiting > 2")


@pytest.fixture
def url():
    with Vllm(waiting=3).served() as vllm:
        yield vllm.url


@contextlib.contextmanager
def pipe_with_no_reader():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        yield pipe


def full_disk():
    return Path("/dev/full").open("w") if Path("/dev/full").exists() else pytest.skip("there is no /dev/full")


def ending(output, *words):
    with output as stdout, started(*words, stdout=stdout) as process:
        return process.wait(PATIENCE_S), process.stderr.read()


@pytest.mark.parametrize("words", [("--help",), ("explain",), ("completion", "bash")], ids=" ".join)
def test_a_closed_pipe_ends_quietly(words):
    assert ending(pipe_with_no_reader(), *words) == (0, "")


@pytest.mark.parametrize("command", [(), ("watch", "--json")], ids=["dashboard", "watch"])
def test_a_closed_pipe_ends_a_command_that_would_print_for_ever(url, command):
    assert ending(pipe_with_no_reader(), *command, url) == (0, "")


@pytest.mark.parametrize("words", [("--help",), ("explain",)], ids=" ".join)
def test_a_full_disk_is_told_and_is_no_success(words):
    status, told = ending(full_disk(), *words)
    assert (status, told.count("\n")) == (2, 1)
    assert "No space left" in told


@pytest.mark.parametrize("output", [pipe_with_no_reader, full_disk])
def test_lost_output_keeps_the_status_of_a_limit_and_of_a_command(url, output):
    assert ending(output(), "watch", url, *BROKEN_LIMIT)[0] == 1
    assert ending(output(), "run", url, "--", "sh", "-c", "exit 7")[0] == 7


def test_streams_that_were_closed_from_the_start_keep_the_status(url):
    def close_both():
        os.close(1)
        os.close(2)

    assert finished("watch", url, *BROKEN_LIMIT, "--duration", 0.5, preexec_fn=close_both).returncode == 1


@pytest.mark.parametrize(
    ("variables", "is_ascii"),
    [({"LC_ALL": "C.UTF-8"}, False), ({"LC_ALL": "C"}, True), ({"PYTHONIOENCODING": "latin-1"}, True)],
)
def test_output_that_is_not_utf_8_is_spelt_in_ascii(url, variables, is_ascii):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHONUTF")} | variables
    printed = finished("watch", url, "--duration", 0.5, env=environment, encoding="utf-8").stdout
    assert printed.isascii() == is_ascii
    assert ("vLLM - tiny" if is_ascii else "vLLM · tiny") in printed
