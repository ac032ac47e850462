"""The real dashboard in a pseudo-terminal, read back through a terminal emulator."""

import contextlib
import fcntl
import os
import pty
import select
import signal
import socket
import struct
import subprocess
import termios
import time

import pyte
import pytest

from bench.engines import PHASETOP
from phasetop.cli.main import main
from tests.cli.commands.test_watch import vllm_routes
from tests.servers import http_server

PATIENCE_S = 60
LEFT_THE_SCREEN = b"\x1b[?1049l"


class Terminal:
    def __init__(self, words, folder, environment):
        self.near, self.far = pty.openpty()
        self.modes = termios.tcgetattr(self.far)
        self.screen, self.sent, self.process = pyte.Screen(80, 24), b"", None
        self._stream = pyte.ByteStream(self.screen)
        self.resize(80, 24)
        usual = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES", "COLORTERM")}
        self.process = subprocess.Popen(
            [PHASETOP, *words],
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.far),
            cwd=folder,
            env=usual | {"TERM": "xterm-256color", "PYTHONIOENCODING": "utf-8"} | environment,
            start_new_session=True,
        )

    @property
    def text(self):
        return "\n".join(self.screen.display)

    @property
    def cells(self):
        """Those below the header, whose clock runs on. A blank's own colour does not show."""
        cells = (self.screen.buffer[y][x] for y in range(1, self.screen.lines) for x in range(self.screen.columns))
        return [(cell.bg, cell.reverse) if cell.data == " " else cell for cell in cells]

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        fcntl.ioctl(self.far, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))
        if self.process:
            self.process.send_signal(signal.SIGWINCH)

    def until(self, holds):
        deadline = time.monotonic() + PATIENCE_S
        while not holds():
            assert time.monotonic() < deadline, self.text
            while select.select([self.near], [], [], 0.02)[0]:
                data = os.read(self.near, 1 << 16)
                self.sent += data
                self._stream.feed(data)

    def shows(self, words):
        self.until(lambda: words in self.text)

    def press(self, keys, then=None):
        self.until(lambda: b"\x1b[?2004h" in self.sent)  # Textual has taken the keyboard
        os.write(self.near, keys.encode())
        if then:
            self.shows(then)

    def ends_restored(self):
        self.until(lambda: self.process.poll() is not None and LEFT_THE_SCREEN in self.sent)
        assert termios.tcgetattr(self.far) == self.modes
        assert not self.screen.cursor.hidden
        assert b"Traceback" not in self.sent
        return self.process.returncode


@pytest.fixture
def start(tmp_path):
    started = []

    def start(*words, **environment):
        started.append(Terminal(words, tmp_path, environment))
        return started[-1]

    yield start
    for terminal in started:
        terminal.process.kill()
        terminal.process.wait()
        for descriptor in (terminal.near, terminal.far):
            with contextlib.suppress(OSError):
                os.close(descriptor)


def test_a_tour_of_the_keys(start, tmp_path):
    terminal = start("demo", "--interval", "0.2")
    terminal.shows("SIMULATED")
    for keys, words in (
        ("?", "Keys and signs"),
        ("d", "─ Diagnosis"),
        ("e", "─ Explain"),
        ("h", "─ Hardware"),
        ("r", "─ Requests"),
        ("r", "─ Phase"),
        (" ", "paused"),
        (" t", "Theme: light"),
        ("m", "Marker's name"),
        ("quiet\r", "▼quiet"),
        ("w", "Wrote phasetop-"),
        ("p", "─ Probe"),
        ("\x1b", "Cancelled"),
    ):
        terminal.press(keys, then=words)
    terminal.press("q")
    assert terminal.ends_restored() == 0

    [saved] = tmp_path.glob("*.ptr")
    replay = start("replay", saved.name)
    replay.shows("▸ replay")
    replay.press(" ", then="paused")
    replay.press("\x1b[F", then="100%")
    replay.press("q")
    assert replay.ends_restored() == 0


def test_stray_output_is_painted_over_and_the_mouse_reports_no_motion(start):
    terminal = start("demo", "idle")
    terminal.press("?", then="Keys and signs")  # by then Textual has drawn its own first frame
    os.write(terminal.far, b"\x1b[1;1HBroadcast message\r\n")
    terminal.shows("Broadcast message")
    terminal.press("\x0c", then=" phasetop  vLLM")
    terminal.press("q")
    assert terminal.ends_restored() == 0
    assert terminal.sent.rindex(b"\x1b[?1000l") > terminal.sent.rindex(b"\x1b[?1000h")
    assert b"\x1b[?1003h" not in terminal.sent and b"\x1b[?1002h" not in terminal.sent


def test_the_changed_cells_add_up_to_what_a_whole_repaint_shows(start):
    terminal = start("demo", "--interval", "0.1")
    for keys, words in (("r", "─ Requests"), ("d", "─ Diagnosis"), ("d", "─ Phase"), (" ", "paused")):
        terminal.press(keys, then=words)
    terminal.until(lambda: terminal.sent.endswith(b"\x1b[m"))
    built_up = terminal.cells
    os.write(terminal.far, b"\x1b[2J")
    terminal.until(lambda: not terminal.text.strip())
    terminal.press("\x0c")
    terminal.until(lambda: terminal.cells == built_up)


def test_it_follows_a_resize_and_a_server_that_fails_and_comes_back(start):
    routes = vllm_routes()
    with http_server(routes) as (url, _):
        terminal = start(url, "--interval", "0.1")
        terminal.press("", then="● live")
        for columns, rows in ((250, 70), (60, 15), (80, 24)):
            terminal.resize(columns, rows)
            terminal.until(lambda: "q quit" in terminal.screen.display[-1] and terminal.screen.display[-2][-1] == "╯")
        healthy, routes["/metrics"] = routes["/metrics"], (500, "oops")
        terminal.shows("HTTP 500")
        routes["/metrics"] = healthy
        terminal.shows("● live")


@pytest.mark.parametrize("ending", ["q", "\x03", signal.SIGTERM, signal.SIGHUP])
def test_it_ends_and_restores_the_terminal_while_a_request_hangs(start, ending):
    with socket.create_server(("127.0.0.1", 0)) as hung:
        terminal = start(str(hung.getsockname()[1]))
        terminal.press("", then="q quit")
        terminal.press(ending) if isinstance(ending, str) else terminal.process.send_signal(ending)
        assert terminal.ends_restored() == 0


def test_when_the_terminal_vanishes_it_exits_and_closes_its_recording(start, tmp_path, capsys):
    with http_server(vllm_routes()) as (url, _):
        terminal = start(url, "--record", "run.ptr")
        terminal.press("", then="REC")
        os.close(terminal.near)  # it is no controlling terminal, so no SIGHUP follows
        terminal.near = -1
        terminal.process.wait(PATIENCE_S)
    assert main(["report", str(tmp_path / "run.ptr")]) == 0
    assert "cut" not in "".join(capsys.readouterr())


def test_a_broken_limit_shows_a_banner_and_rings(start):
    with http_server(vllm_routes()) as (url, _):
        terminal = start(url, "--fail-if", "running >= 0")
        terminal.shows("LIMIT")
        terminal.until(lambda: b"\x07" in terminal.sent)


@pytest.mark.parametrize(
    ("words", "environment", "absent"),
    [(["--ascii"], {}, b"\xe2"), ([], {"NO_COLOR": "1"}, b"38;"), ([], {"TERM": "linux"}, "╭".encode())],
)
def test_a_plain_terminal_is_sent_nothing_that_it_lacks(start, words, environment, absent):
    terminal = start("demo", *words, **environment)
    terminal.press("?", then="Keys and signs")
    assert absent not in terminal.sent
