"""Which proxy the environment names. Nothing here connects to one that is not a test's own, on loopback."""

import os
import socket
import threading

import pytest

from phasetop.collectors.transport.access import AccessError
from phasetop.collectors.transport.address import parse_address
from phasetop.collectors.transport.environment_proxy import proxy_for
from phasetop.collectors.transport.http import Endpoint, TransportError
from tests.servers import http_server

FAR = "http://gpu-box.invalid:8000"


@pytest.fixture
def environment(monkeypatch):
    resolve = socket.getaddrinfo

    def only_loopback(host, *rest, **options):
        assert host == "127.0.0.1", "the request went round the proxy"
        return resolve(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)

    def set_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return set_variables


@pytest.mark.parametrize(
    ("no_proxy", "target", "direct"),
    [
        ("localhost,[::1]", "box:8000", False),
        ("localhost,[::1],box", "box:8000", True),
        ("[fd00::1]", "[fd00::1]:8000", True),
        ("fd00::/8", "[fd00::1]:8000", True),
        ("10.0.0.0/8, ::1", "10.1.2.3:8000", True),
        ("10.0.0.0/8", "11.1.2.3:8000", False),
        (".lan", "box.lan:8000", True),
        ("*.LAN", "box.lan:8000", True),
        ("lan", "box.plan:8000", False),
        ("box:8000", "box:8000", True),
        ("box:9000", "box:8000", False),
        ("http://box", "box:8000", True),
        ("*", "box:8000", True),
        ("[,:::,<local>,.", "box:8000", False),
        ("", "localhost:8000", True),
    ],
)
def test_no_proxy_as_people_write_it(environment, no_proxy, target, direct):
    environment(http_proxy="http://relay.invalid:3128", NO_PROXY=no_proxy)
    assert (proxy_for(parse_address(target)) is None) == direct


@pytest.mark.parametrize(
    ("variables", "url"),
    [
        ({"ALL_PROXY": "socks5://relay:1081"}, "socks5://relay:1081"),
        ({"all_proxy": "socks://relay/"}, "socks5://relay:1080"),
        ({"HTTP_PROXY": "relay:3128", "ALL_PROXY": "socks4://other"}, "http://relay:3128"),
        ({"http_proxy": "http://ann:hunter2@relay:3128", "https_proxy": "::bad::"}, "http://relay:3128"),
    ],
)
def test_only_the_variable_that_applies_is_read(environment, variables, url):
    environment(**variables)
    assert proxy_for(parse_address(FAR)).url == url


@pytest.mark.parametrize("value", ["socks4://ann:hunter2@relay", "http://ann:hunter2/x@relay", "http://ann:hunter2"])
def test_a_proxy_that_cannot_be_used_is_named_without_its_password(environment, value):
    environment(all_proxy=value)
    with pytest.raises(AccessError, match="all_proxy is") as error:
        proxy_for(parse_address(FAR))
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("scheme", ["http", "socks5h"])
def test_a_dead_proxy_is_blamed_and_not_the_server(environment, scheme):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        environment(http_proxy=f"{scheme}://ann:hunter2@127.0.0.1:{bound.getsockname()[1]}")
        with pytest.raises(TransportError, match=r"^The proxy .*http_proxy.* cannot be reached.*no_proxy") as error:
            Endpoint(parse_address(FAR)).get("/")
    assert "hunter2" not in str(error.value)


def test_an_http_proxy_carries_the_request_and_its_own_refusals_are_its_own(environment):
    routes = {f"{FAR}/metrics": "a 1\n", f"{FAR}/login": (407, ""), f"{FAR}/unreachable": (503, "<html>")}
    with http_server(routes) as (proxy, asked):
        environment(http_proxy=proxy.replace("//", "//ann:hunter2@"))
        endpoint = Endpoint(parse_address(FAR))
        assert endpoint.get("/metrics").text == "a 1\n"
        refusals = [endpoint.refusal(endpoint.get(path)) for path in ("/login", "/unreachable")]
    assert asked[0][1]["Proxy-Authorization"].startswith("Basic ")
    assert [(status, why.startswith("The proxy")) for status, why in refusals] == [
        ("unauthorized", True),
        ("down", True),
    ]


def test_a_socks_proxy_that_hangs_up_is_blamed(environment):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        environment(all_proxy=f"socks5h://127.0.0.1:{listener.getsockname()[1]}")
        threading.Thread(target=lambda: listener.accept()[0].close(), daemon=True).start()
        with pytest.raises(TransportError, match=r"^The proxy socks5h"):
            Endpoint(parse_address(FAR)).get("/")
