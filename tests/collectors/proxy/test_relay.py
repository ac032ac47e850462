"""The relay's real process, between real sockets."""

import contextlib
import gzip
import itertools
import json
import os
import signal
import socket
import sys
import threading
import time

import pytest

from bench.engines import free_port
from phasetop.collectors.proxy.events import LARGEST_READ_BYTES
from phasetop.collectors.proxy.source import Proxy, ProxyError
from phasetop.collectors.transport.access import Access
from phasetop.collectors.transport.address import parse_address
from phasetop.demo.scenarios import SCENARIOS
from phasetop.demo.server import DemoServer
from tests.cli.processes import PATIENCE_S, finished
from tests.collectors.proxy.traffic import chat_chunk, sse

STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
POST = b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n{}"
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def read_until(connection, ending):
    data = b""
    while not data.endswith(ending) and (more := connection.recv(1 << 20)):
        data += more
    return data


def read_all(connection):
    return read_until(connection, b"\x00never")


class Between:
    """The test plays both the client and the server."""

    def __init__(self, stack, prefix="", listen="127.0.0.1"):
        self._stack = stack
        self.listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.listener.settimeout(PATIENCE_S)
        self.port = self.listener.getsockname()[1]
        target = parse_address(f"user:password@127.0.0.1:{self.port}{prefix}")
        self.proxy = Proxy((listen, 0), target, Access(headers=(("X-Key", "ours"),)), itertools.count(1), False)
        stack.callback(self.proxy.close)

    def client(self, request=b""):
        address = ("127.0.0.1", int(self.proxy.url.rpartition(":")[2]))
        connection = self._stack.enter_context(socket.create_connection(address, PATIENCE_S))
        connection.sendall(request)
        return connection

    def server(self):
        connection = self._stack.enter_context(self.listener.accept()[0])
        connection.settimeout(PATIENCE_S)
        return connection

    def asked(self, request=POST, ending=b"{}"):
        client, server = self.client(request), self.server()
        self.request = read_until(server, ending)
        return client, server

    def record(self):
        for _ in range(PATIENCE_S * 100):
            if ended := self.proxy.read(0.0).finished:
                return ended[0]
            time.sleep(0.01)
        raise AssertionError("No request ended.")


@pytest.fixture
def stack():
    with contextlib.ExitStack() as opened:
        yield opened


@pytest.fixture
def between(stack):
    return Between(stack)


def test_only_the_host_and_the_prefix_change_and_no_key_is_lent(stack):
    between = Between(stack, "/llm")
    request = b"POST /v1/completions?x=1 HTTP/1.1\r\nHost: localhost:1\r\nx-Odd:a\r\nContent-Length: 2\r\n\r\n{}"
    between.asked(request)
    host = b"Host: 127.0.0.1:%d" % between.port
    assert between.request == request.replace(b"/v1", b"/llm/v1").replace(b"Host: localhost:1", host).replace(
        b":a", b": a"
    )


def test_each_chunk_passes_as_it_comes_and_the_connection_is_used_again(between):
    client, server = between.asked()
    server.sendall(STREAM_HEAD)
    read_until(client, b"\r\n\r\n")
    for event in sse(chat_chunk(content="a"), chat_chunk(content="\u00e9"), "[DONE]"):
        server.sendall(chunk(event))
        assert read_until(client, b"\n\n\r\n") == chunk(event)
    server.sendall(chunk(b""))
    assert read_until(client, b"\r\n\r\n") == chunk(b"")
    record = between.record()
    assert (record.outcome, record.output_tokens, record.source) == ("ok", 2, "proxy")
    client.sendall(b"GET /v1/models HTTP/1.1\r\nHost: localhost\r\n\r\n")
    assert read_until(server, b"\r\n\r\n").startswith(b"GET /v1/models")
    server.sendall(OK)
    assert read_until(client, b"ok") == OK


@pytest.mark.parametrize("replied", [b"", STREAM_HEAD + chunk(b": ping\n\n")], ids=["waiting", "streaming"])
def test_a_clients_hang_up_reaches_the_server(between, replied):
    client, server = between.asked()
    server.sendall(replied)
    if replied:
        read_until(client, b"\n\n\r\n")
    client.close()
    with contextlib.suppress(ConnectionResetError):
        assert server.recv(1) == b""
    assert between.record().outcome == "abandoned"


def test_a_stream_that_the_server_breaks_off_is_not_made_to_look_whole(between):
    client, server = between.asked()
    server.sendall(STREAM_HEAD + chunk(b"data: {}\n\n"))
    server.close()
    assert read_all(client).endswith(chunk(b"data: {}\n\n"))
    assert between.record().outcome == "error"


def test_a_reply_that_ends_by_closing_is_whole(between):
    client, server = between.asked()
    server.sendall(b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: [DONE]\n\n")
    server.close()
    assert read_until(client, chunk(b"")).endswith(chunk(b"data: [DONE]\n\n") + chunk(b""))
    assert between.record().outcome == "ok"


@pytest.mark.parametrize("fault", ["is gone", "closes", "talks rubbish"])
def test_a_dead_server_gives_a_clear_502(between, fault):
    if fault == "is gone":
        between.listener.close()
        client = between.client(POST)
    else:
        client, server = between.asked()
        server.sendall(b"SSH-2.0\r\n\r\n" * (fault == "talks rubbish"))
        server.close()
    head, _, body = read_all(client).partition(b"\r\n\r\n")
    assert (head.split()[1], "server" in json.loads(body)["error"]["message"]) == (b"502", True)
    assert (between.record().http_status, between.proxy.in_flight()) == (502, 0)


@pytest.mark.parametrize(
    ("request_head", "status"),
    [
        (b"GET / HTTP/1.1\r\nHost: rebound.example", b"403"),
        (b"GET / HTTP/1.1\r\nHost: localhost.example:80", b"403"),
        (b"GET http://other.invalid/ HTTP/1.1\r\nHost: localhost", b"400"),
        (b"CONNECT other.invalid:443 HTTP/1.1\r\nHost: localhost", b"400"),
        (b"nonsense", b"400"),
    ],
)
def test_what_is_not_for_its_one_server_is_refused(between, request_head, status):
    assert read_until(between.client(request_head + b"\r\n\r\n"), b"}}").split()[1] == status
    between.listener.setblocking(False)
    with pytest.raises(BlockingIOError):
        between.listener.accept()


def test_an_upgrade_becomes_a_tunnel(between):
    upgrade = b"Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
    client, server = between.asked(b"GET /v1/realtime HTTP/1.1\r\nHost: [::1]\r\n" + upgrade, b"\r\n\r\n")
    server.sendall(b"HTTP/1.1 101 Switching Protocols\r\n" + upgrade + b"\x81early")
    read_until(client, b"\x81early")
    client.sendall(b"\x81hello")
    assert server.recv(99) == b"\x81hello"
    server.close()
    assert client.recv(1) == b""


def test_a_body_too_large_to_read_passes_whole_after_a_100_continue(between):
    body = os.urandom(LARGEST_READ_BYTES + 1000) + b"THE END"
    head = b"POST /api/chat HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n"
    client, server = between.asked(head % len(body), b"\r\n\r\n")
    server.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
    assert read_until(client, b"\r\n\r\n").startswith(b"HTTP/1.1 100")
    threading.Thread(target=client.sendall, args=(body,)).start()
    assert read_until(server, b"THE END") == body
    server.sendall(OK)
    assert (read_until(client, b"ok"), between.record().request_bytes) == (OK, len(body))


def test_a_client_that_does_not_read_holds_up_only_itself_and_fills_no_memory(between):
    _, flooding = between.asked(POST.replace(b"completions", b"files"))
    flooding.sendall(STREAM_HEAD)
    flooding.settimeout(0.5)
    with pytest.raises(TimeoutError):
        for _ in range(200):
            flooding.sendall(chunk(bytes(1 << 20)))
    client, server = between.asked()
    server.sendall(OK)
    assert read_until(client, b"ok") == OK


def test_a_port_that_is_taken_is_told(between):
    with pytest.raises(ProxyError, match="in use"):
        Proxy(("127.0.0.1", between.port), parse_address("1"), Access(), itertools.count(), False)


def test_a_relay_that_dies_is_told(between):
    os.kill(between.proxy.pid, signal.SIGKILL)
    for _ in range(PATIENCE_S * 100):
        if problem := between.proxy.read(0.0).problem:
            break
        time.sleep(0.01)
    assert "has ended" in problem


AGENT = """
import os, httpx
paths = {"OPENAI_BASE_URL": "/completions", "ANTHROPIC_BASE_URL": "/v1/messages", "OLLAMA_HOST": "/api/chat"}
for variable, path in paths.items():
    body = {"model": "m", "prompt": "my secret prompt"}
    httpx.post(os.environ[variable] + path, json=body, headers={"Authorization": "Bearer their-key"}, trust_env=False)
"""


def test_run_points_the_command_at_the_proxy_and_keeps_no_text(tmp_path):
    with DemoServer(SCENARIOS["idle"]) as server:
        words = ("run", server.url, "--proxy", free_port(), "--json", "--record", tmp_path / "run.ptr")
        done = finished(*words, "--", sys.executable, "-c", AGENT)
    replayed = finished("replay", tmp_path / "run.ptr", "--json").stdout
    requests = [each for line in map(json.loads, replayed.splitlines()) for each in line["finished"]]
    assert [each["source"] for each in requests] == ["proxy"] * 3
    everything = done.stdout + done.stderr + replayed + gzip.decompress((tmp_path / "run.ptr").read_bytes()).decode()
    assert "secret prompt" not in everything and "their-key" not in everything


def test_the_proxy_may_not_take_the_servers_own_port():
    done = finished("watch", "localhost:9", "--proxy", "9")
    assert (done.returncode, "server's own port" in done.stderr) == (2, True)
