"""`phasetop run`, as a process around real commands."""

import contextlib
import fcntl
import json
import os
import signal
import sys
import termios

import pytest

from phasetop.cli.main import main
from phasetop.cli.wiring import session
from tests.cli.processes import PATIENCE_S, Vllm, finished, started

# Says which signals it gets, and ends on SIGUSR1 or when its input does.
LISTENER = """
import os, select, signal
def say(number, _):
    os.write(1, signal.Signals(number).name.encode() + b"\\n")
    if number == signal.SIGUSR1:
        os._exit(9)
for name in "INT", "TERM", "HUP", "USR1":
    signal.signal(signal.Signals["SIG" + name], say)
os.write(1, b"ready\\n")
# In short waits: a signal that came just before one endless read would never be handled.
while not select.select([0], [], [], 0.05)[0] or os.read(0, 1024):
    pass
"""


@pytest.fixture
def server():
    with Vllm().served() as vllm:
        yield vllm


def python(code):
    return ["--", sys.executable, "-c", code]


def load(server, requests, status=0):
    asking = f"c = http.client.HTTPConnection({server.url[7:]!r}); c.request('GET', '/work'); c.getresponse().read()"
    return python(f"import http.client\nfor _ in range({requests}): {asking}\nraise SystemExit({status})")


def test_the_command_has_the_streams_and_its_flags_and_the_report_follows(server):
    code = "import sys; print(input(), sys.argv[1:]); print('noise', file=sys.stderr); sys.exit(7)"
    done = finished("run", server.url, *python(code), "--json", "--", "--help", input="typed\n")

    assert (done.returncode, done.stderr) == (7, "noise\n")
    assert done.stdout.startswith("typed ['--json', '--', '--help']\nvLLM")


def test_work_shorter_than_a_tick_is_counted_whole_and_the_recording_gives_the_same_report(server, tmp_path):
    done = finished("run", server.url, "--interval", 30, "--json", "--record", tmp_path / "a.ptr", *load(server, 3))
    live, later = json.loads(done.stdout), json.loads(finished("report", tmp_path / "a.ptr", "--json").stdout)

    assert (done.returncode, done.stderr) == (0, "")
    assert (live["total"]["generated_tokens"], live["total"]["ttft_mean_s"]) == (300, 2)
    assert later["total"] == live["total"]
    assert later["report"] | {"started": None} == live["report"] | {"started": None}


@pytest.mark.parametrize(
    ("limit", "own_status", "status", "said"),
    [
        ("ttft_p95 > 1s", 0, 1, "is broken"),
        ("ttft_p95 > 1s", 5, 5, "is broken"),
        ("ttft_p95 > 2s", 0, 0, "cannot be decided"),
        ("temperature > 80", 0, 0, "never checked"),
    ],
)
def test_a_broken_limit_fails_the_run_unless_the_command_did(server, limit, own_status, status, said):
    done = finished("run", server.url, "--fail-if", limit, *load(server, 2, own_status))
    assert (done.returncode, said in done.stderr, "generated" in done.stdout) == (status, True, True)


@pytest.mark.parametrize("words", [("--fail-if", "ttft_p59 >"), ("--record", "old"), ("--output", "old")])
def test_wrong_usage_is_found_before_the_command_starts(server, words, tmp_path):
    (tmp_path / "old").write_text("precious")
    done = finished("run", server.url, *words, *python("print('started')"), cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert (tmp_path / "old").read_text() == "precious"


@pytest.mark.parametrize(("command", "status"), [((), 2), (("--", "./absent"), 127), (("--", "./notes"), 126)])
def test_a_command_that_cannot_start_gives_a_shells_status(server, command, status, tmp_path):
    (tmp_path / "notes").touch()
    done = finished("run", server.url, *command, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (status, "", 1)


def test_a_command_killed_by_a_signal_gives_a_shells_status_and_a_report(server):
    done = finished("run", server.url, *python("import os; os.kill(os.getpid(), 9)"))
    assert (done.returncode, "generated" in done.stdout) == (137, True)


def test_the_command_runs_although_the_server_is_down(server):
    server.routes.update(dict.fromkeys(server.routes, (500, "")))
    done = finished("run", server.url, "--fail-if", "down", *python("print('started')"))
    assert (done.returncode, done.stdout.split()[0]) == (1, "started")
    assert "runs all the same" in done.stderr


def test_signals_reach_the_command_and_phasetop_stays_to_report(server):
    with started("run", server.url, *python(LISTENER)) as process:
        assert process.stdout.readline() == "ready\n"
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
            process.send_signal(number)
            assert process.stdout.readline() == f"{number.name}\n"
        assert "generated" in process.stdout.read()
        assert process.wait(PATIENCE_S) == 9


def test_ctrl_c_on_the_terminal_reaches_the_command_once(server):
    keyboard, terminal = os.openpty()
    options = {"stdin": terminal, "start_new_session": True, "preexec_fn": lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)}
    with contextlib.ExitStack() as at_exit:
        process = at_exit.enter_context(started("run", server.url, *python(LISTENER), **options))
        at_exit.callback(os.close, keyboard)
        os.close(terminal)
        assert process.stdout.readline() == "ready\n"
        os.write(keyboard, b"\x03")
        assert process.stdout.readline() == "SIGINT\n"
        # A second SIGINT from phasetop would come before these, which it passes on later.
        for number in (signal.SIGTERM, signal.SIGUSR1):
            process.send_signal(number)
            assert process.stdout.readline() == f"{number.name}\n"
        assert process.wait(PATIENCE_S) == 9


def test_a_reader_that_has_left_does_not_hide_a_failure(server):
    with started("run", server.url, *python("input(); raise SystemExit(4)")) as process:
        process.stdout.close()
        process.stdin.write("\n")
        process.stdin.close()
        assert (process.wait(PATIENCE_S), process.stderr.read()) == (4, "")


@pytest.mark.skipif(not os.access("/dev/full", os.W_OK), reason="needs /dev/full")
@pytest.mark.parametrize(("flag", "own_status", "status"), [("--record", 0, 0), ("-o", 0, 2), ("-o", 4, 4)])
def test_a_full_disk_costs_neither_the_report_nor_the_commands_status(server, flag, own_status, status):
    done = finished("run", server.url, "--json", flag, "/dev/full", *load(server, 1, own_status))
    assert (done.returncode, json.loads(done.stdout)["total"]["generated_tokens"]) == (status, 100)
    assert "no space left" in done.stderr.lower()


def test_with_no_server_to_be_found_down_is_broken(monkeypatch, capsys):
    monkeypatch.setattr(session, "local_finder", lambda _: list)
    assert main(["run", "--fail-if", "down", *python("pass")]) == 1
    assert "Limit 'down' is broken: " in capsys.readouterr().err


def test_the_command_can_mark_its_steps(server):
    code = """
import http.client, os, time
for name, requests in ("warm", 1), ("full", 3):
    with open(os.environ["PHASETOP_MARKS"], "a") as marks:
        print(name, file=marks)
    for path in ["/wait"] + ["/work"] * requests + ["/wait"]:
        connection = http.client.HTTPConnection(os.environ["SERVER"])
        connection.request("GET", path)
        connection.getresponse().read()
"""
    server.routes["/wait"] = lambda: server.after_polls(4)
    words = ("run", server.url, "--interval", 0.1, "--json", *python(code))
    steps = json.loads(finished(*words, env=os.environ | {"SERVER": server.url[7:]}).stdout)["report"]["steps"]
    assert [(each["name"], each["ttft_samples"]) for each in steps] == [("warm", 1), ("full", 3)]


def test_a_limits_command_gets_the_facts_as_data_and_no_shell_sees_them(server, tmp_path):
    hook = tmp_path / "hook.py"
    hook.write_text(
        "import os, sys; open('facts', 'w').write(sys.stdin.read() + '\\n' + os.environ['PHASETOP_LIMIT_LIMIT'])"
    )
    words = ("--fail-if", "ttft_mean > 1s", "--on-limit", f"{sys.executable} {hook}")
    done = finished("run", server.url, *words, *load(server, 1), cwd=tmp_path)
    facts, variable = (tmp_path / "facts").read_text().splitlines()

    assert (done.returncode, variable, json.loads(facts)["event"]) == (1, "ttft_mean > 1s", "broken")
    assert sorted(each.name for each in tmp_path.iterdir()) == ["facts", "hook.py"]  # a shell would have made "1s"
