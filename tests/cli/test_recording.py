"""--record and --fail-if on a live `watch`, and what may never leave phasetop."""

import gzip
import json
import os
import resource
import threading

import pytest

from bench import captures
from tests.cli.processes import PATIENCE_S, Vllm, fetch, finished, first_line, started
from tests.servers import http_server

QUICKLY = ("--interval", 0.1)
WATCH = ("watch", "--json", *QUICKLY, "--duration", PATIENCE_S)


@pytest.fixture
def busy():
    vllm = Vllm(waiting=3)
    vllm.routes["/metrics"] = lambda: vllm.work() and vllm.metrics()
    with vllm.served():
        yield vllm


def lines_of(text):
    return [json.loads(line) for line in text.splitlines()]


def test_a_replay_prints_the_lines_of_the_live_run_and_the_report_has_its_total(busy, tmp_path):
    path = tmp_path / "run.ptr"
    live = lines_of(finished("watch", busy.url, "--json", *QUICKLY, "--duration", 1.5, "--record", path).stdout)
    again, report = (lines_of(finished(command, path, "--json").stdout) for command in ("replay", "report"))

    assert live[-1]["total"]["generated_tokens"] > 0
    assert report[0]["total"] == live[-1]["total"]
    assert [line | {"time": None} for line in again] == [line | {"time": None} for line in live]


def test_a_killed_run_leaves_the_ticks_that_it_had_shown(busy, tmp_path):
    with started(*WATCH, busy.url, "--record", tmp_path / "run.ptr") as process:
        shown = first_line(process, lambda line: line["total"]["generated_tokens"])
        first_line(process, lambda line: line["total"]["span_s"] >= shown["total"]["span_s"] + 2)
    done = finished("replay", tmp_path / "run.ptr", "--json")

    assert shown["total"] in [line["total"] for line in lines_of(done.stdout)]
    assert (done.returncode, "cut off" in done.stderr) == (0, True)


def test_a_disk_that_fills_up_ends_the_recording_which_still_opens(busy, tmp_path):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2500, 2500))

    no_caches = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}  # the limit would leave them cut short
    with started(*WATCH, busy.url, "--record", tmp_path / "run.ptr", preexec_fn=small_disk, env=no_caches) as process:
        first_line(process, lambda _: (tmp_path / "run.ptr").stat().st_size == 2500)
        assert "has stopped" in process.stderr.readline()
        so_far = busy.requests
        first_line(process, lambda line: line["total"]["requests"] > so_far)

    report = json.loads(finished("report", tmp_path / "run.ptr", "--json").stdout)
    assert 0 < report["total"]["requests"] <= so_far


def test_a_limit_from_the_config_or_a_flag_fails_watch(busy, tmp_path):
    (tmp_path / "config.yaml").write_text("limits:\n  - waiting > 2\n")
    watch = ("watch", busy.url, *QUICKLY, "--duration", 0.3)
    broken, kept = finished(*watch, "--config", tmp_path / "config.yaml"), finished(*watch, "--fail-if", "waiting > 3")

    assert (broken.returncode, kept.returncode, kept.stderr) == (1, 0, "")
    assert broken.stdout.count("# Limit 'waiting > 2' is broken") == 1


def test_a_server_that_hangs_holds_up_no_other(busy):
    released = threading.Event()
    with (
        http_server({"/v1/models": lambda: str(released.wait(PATIENCE_S))}) as (hung, asked),
        started(*WATCH, hung, busy.url) as process,
    ):
        first_line(process, lambda line: line["target"] == busy.url and (line["total"]["requests"] or 0) >= 5)
        requests_to_it = len(asked)
        released.set()
    assert requests_to_it < 5


def test_no_prompt_key_or_password_is_in_a_recording_a_report_or_the_export(tmp_path):
    replies = captures.load("llamacpp/old-b5649").replies
    routes = {path: [row["body"] for row in rows if row["status"] == 200][-1] for path, rows in replies.items()}
    slots = [
        slot | {"is_processing": True, "prompt": "SECRET prompt", "generated": "SECRET reply"}
        for slot in json.loads(routes["/slots"])
    ]
    path = tmp_path / "run.ptr"
    with http_server(routes | {"/slots": slots}) as (url, asked):
        with_login = url.replace("//", "//jo:SECRET@").replace("127.0.0.1", "localhost") + "?key=SECRET"
        flags = ("--api-key", "SECRET", "--listen", 0, "--record", path, *QUICKLY, "--duration", PATIENCE_S)
        with started("export", url, with_login, *flags) as process:
            served_at, exported = process.stderr.readline().split()[-1], ""
            while exported.count('status="ok"') < 2:
                exported = fetch(served_at)
            process.terminate()
            outputs = [exported, *process.communicate(timeout=PATIENCE_S)]
    reports = [finished("report", path, form).stdout for form in ("--json", "--html", "--markdown")]

    assert ("/slots", "Bearer SECRET") in [(route, headers["Authorization"]) for route, headers in asked]
    assert all("llama" in report for report in reports)
    assert "SECRET" not in "".join((*outputs, *reports, gzip.decompress(path.read_bytes()).decode()))
