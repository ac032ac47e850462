import socket

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from phasetop.cli.options.settings import listen_address
from tests.cli.processes import PATIENCE_S, Vllm, fetch, finished, started


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("9000", ("127.0.0.1", 9000)),
        (":9000", ("127.0.0.1", 9000)),
        ("0.0.0.0:9000", ("0.0.0.0", 9000)),
        ("http://[::1]:9000", ("::1", 9000)),
    ],
)
def test_only_a_named_host_opens_it_beyond_loopback(text, address):
    assert listen_address(text) == address


@pytest.mark.parametrize("text", ["", "host", "70000", "host:-1", "²"])
def test_a_bad_address_is_refused(text):
    with pytest.raises(ValueError, match="PORT"):
        listen_address(text)


def test_it_serves_on_loopback_and_a_scrape_of_it_asks_the_server_nothing():
    flags = ("--listen", 0, "--interval", 3600, "--fail-if", "waiting > 2")
    with Vllm(waiting=3).served() as vllm, started("export", vllm.url, *flags) as process:
        url = process.stderr.readline().split()[-1]
        asked = len(vllm.asked)
        texts = [fetch(url) for _ in range(3)]
        sockets = psutil.Process(process.pid).net_connections()
        process.terminate()
        assert process.wait(PATIENCE_S) == 0

    samples = {each.name: each.value for family in text_string_to_metric_families(texts[0]) for each in family.samples}
    assert (samples["phasetop_up"], samples["phasetop_limit_broken"]) == (1, 1)
    assert [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN] == ["127.0.0.1"]
    assert len(vllm.asked) == asked


def test_a_port_that_is_taken_is_refused_in_one_line():
    with Vllm().served() as vllm, socket.create_server(("127.0.0.1", 0)) as holder:
        done = finished("export", vllm.url, "--listen", holder.getsockname()[1])
    assert (done.returncode, done.stderr.count("\n"), "--listen" in done.stderr) == (2, 1, True)
