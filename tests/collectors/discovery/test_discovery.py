"""Each test sees only the processes that it started."""

import contextlib
import socket
import subprocess
import sys

import psutil
import pytest

from phasetop.collectors.discovery.command_line import program_of
from phasetop.collectors.discovery.local_server import LocalServer
from phasetop.collectors.discovery.processes import engine_processes
from phasetop.collectors.discovery.servers import Discovery
from phasetop.collectors.transport.address import parse_address

LISTEN = """
import socket, sys
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
sys.stdin.read()
"""


@pytest.fixture
def start(tmp_path):
    """Starts a script under an engine's name, and gives its process and the port that it listens on."""
    with contextlib.ExitStack() as stack:

        def start_one(name, *flags):
            (tmp_path / name).write_text(LISTEN)
            command = [sys.executable, tmp_path / name, *flags]
            child = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
            return psutil.Process(child.pid), int(child.stdout.readline())

        yield start_one


class Hidden:
    """Another user's process: only its command line can be read."""

    def __init__(self, pid, command, parents=()):
        self.pid, self.cmdline, self.parents = pid, command.split, lambda: list(parents)

    def environ(self):
        raise psutil.AccessDenied

    cwd = uids = environ

    def net_connections(self, kind):
        raise psutil.AccessDenied


def urls(processes, environment=None):
    return [address.url for address in Discovery(environment or {}, lambda: processes).servers()]


@pytest.mark.parametrize(
    ("command", "engine"),
    [
        ("/opt/bin/llama-server -m x.gguf", "llamacpp"),
        ("/v/bin/python3.11 /v/bin/vllm serve m", "vllm"),
        ("python -u -m vllm.entrypoints.openai.api_server", "vllm"),
        ("python3 -m sglang.launch_server", "sglang"),
        ("ollama serve", "ollama"),
        ("ollama run llama3", None),
        ("vllm bench serve", None),
        ("tail -f llama-server.log", None),
        ("grep llama-server", None),
    ],
)
def test_an_engine_is_told_by_its_command(command, engine):
    program = program_of(command.split())
    assert (program and program.kind.name) == engine


def test_an_engine_is_found_by_its_socket_and_one_that_starts_later_is_picked_up(start):
    processes = []
    discovery = Discovery({}, lambda: processes)
    assert discovery.servers() == []
    (engine, port), (other, _) = start("llama-server", "--port", "0"), start("web-server")
    processes += [engine, other]
    assert [address.port for address in discovery.servers()] == [port]


def test_where_sockets_are_hidden_the_stated_port_counts_else_the_default():
    processes = [Hidden(-1, "vllm serve m --host 0.0.0.0 --port=8123"), Hidden(-2, "ollama serve")]
    assert urls(processes) == ["http://127.0.0.1:8123", "http://127.0.0.1:11434"]


def test_an_engine_that_another_started_is_not_a_target_of_its_own():
    ollama = Hidden(-1, "ollama serve")
    assert urls([ollama, Hidden(-2, "llama-server --port 40001", [ollama])]) == ["http://127.0.0.1:11434"]


@pytest.mark.parametrize(
    ("host", "url"),
    [("0.0.0.0", "http://127.0.0.1:11434"), (":5000", "http://127.0.0.1:5000"), ("https://box", "https://box")],
)
def test_ollama_host_names_a_server(host, url):
    assert urls([], {"OLLAMA_HOST": host}) == [url]


def test_a_container_is_reached_by_its_published_port_else_its_own_address(tmp_path):
    for folder, address in (("self", "192.0.2.1"), ("-1", "192.0.2.7")):
        (tmp_path / folder / "net").mkdir(parents=True)
        (tmp_path / folder / "net/fib_trie").write_text(f"  |-- {address}\n     /32 host LOCAL\n")
    engine = Hidden(-1, "vllm serve m")
    proxy = Hidden(-2, "docker-proxy -host-ip 0.0.0.0 -host-port 9001 -container-ip 192.0.2.7 -container-port 8000")
    assert engine_processes([engine, proxy], tmp_path)[0].address.url == "http://127.0.0.1:9001"
    assert engine_processes([engine], tmp_path)[0].address.url == "http://192.0.2.7:8000"


def local_process(address, processes):
    server = LocalServer(parse_address(address), lambda: processes)
    server.refresh(0.0)
    return server.process


def test_a_local_server_gives_its_settings_and_never_its_key(start):
    engine, port = start("llama-server", "-np", "2", "-ctk", "q8_0", "--api-key", "hunter2")
    process = local_process(str(port), [engine])
    assert (process.pids, process.launch.slots, process.launch.key_type) == ((engine.pid,), 2, "q8_0")
    assert process.launch.shared_kv_pool is False
    assert "hunter2" not in repr(process)
    assert local_process(f"elsewhere.invalid:{port}", [engine]) is None


def test_the_near_end_of_a_tunnel_is_not_local(start, monkeypatch):
    listener, port = start("anything")
    assert local_process(str(port), [listener]).pids == (listener.pid,)
    monkeypatch.setattr(listener, "name", lambda: "ssh")
    assert local_process(str(port), [listener]) is None


def test_a_port_that_no_known_process_holds_is_not_local():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert local_process(str(listener.getsockname()[1]), []) is None
