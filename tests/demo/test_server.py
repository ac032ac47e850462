import time

import pytest
from msgspec.structs import replace

from phasetop.collectors.engines.source import EngineSource
from phasetop.collectors.transport.address import parse_address
from phasetop.collectors.transport.http import Endpoint, TransportError
from phasetop.demo.scenarios import SCENARIOS
from phasetop.demo.server import DemoServer
from tests.demo.client import CHAT, ask, chat_body, idle


def connect(server):
    return Endpoint(parse_address(server.url))


def test_the_ordinary_collector_and_a_client_work_over_real_http(capfd):
    with DemoServer(replace(SCENARIOS["healthy"], warm_up_s=5)) as server:
        reading = EngineSource(connect(server)).read()
        answer = ask(connect(server), "What is the capital of France?", 20)
        hardware = server.gpu.read(12.0)
    assert (reading.status, reading.info.engine) == ("ok", "vllm")
    assert reading.replicas[0].counters.generated_tokens > 0
    assert answer.text() == "The capital of France is Paris."
    assert (hardware.source, hardware.time_s) == ("simulated", 12.0)
    assert hardware.devices[0].busy_share > 0.5
    assert capfd.readouterr() == ("", "")


def test_a_client_that_hangs_up_ends_its_request(capfd):
    with DemoServer(idle()) as server:
        with connect(server).stream(CHAT, chat_body("tides", 20000, ignore_eos=True), 30.0) as stream:
            next(stream.reads)
        for _ in range(1000):
            with server.present() as simulation:
                if not simulation.scheduler.running:
                    break
            time.sleep(0.01)
        assert not simulation.scheduler.running
        assert not simulation.finished
    assert capfd.readouterr() == ("", "")


def test_stopping_ends_open_streams_and_kept_connections():
    with DemoServer(idle()) as server:
        endpoint = connect(server)
        assert endpoint.get("/health").status == 200
        with endpoint.another().stream(CHAT, chat_body("tides", 20000, ignore_eos=True), 30.0) as stream:
            next(stream.reads)
            server.stop()
            assert b"[DONE]" not in b"".join(data for _, data in stream.reads)
        with pytest.raises(TransportError):
            endpoint.get("/health")
