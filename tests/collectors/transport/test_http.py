import gzip
import socket
import ssl
import threading

import pytest
import trustme

from phasetop.collectors.transport.access import Access
from phasetop.collectors.transport.address import parse_address
from phasetop.collectors.transport.http import MAX_REPLY_BYTES, Endpoint, ReplyTimeout, TransportError, parse_json
from tests.servers import Raw, http_server


def endpoint(url, **options):
    return Endpoint(parse_address(url), **options)


def test_the_key_and_the_prefix_are_sent_and_a_proxy_is_not_used_for_loopback(monkeypatch):
    with http_server({}) as (proxy, proxied), http_server({"/llm/metrics": "a 1\n"}) as (url, asked):
        monkeypatch.setenv("HTTP_PROXY", proxy)
        monkeypatch.delenv("NO_PROXY", raising=False)
        monkeypatch.delenv("no_proxy", raising=False)
        assert endpoint(f"{url}/llm/v1/", api_key="k").get("/metrics").text == "a 1\n"
    assert (asked[0][1]["Authorization"], proxied) == ("Bearer k", [])


def test_the_key_and_the_login_go_to_their_own_address_only():
    with http_server({}) as (url, asked), http_server({}) as (elsewhere, asked_elsewhere):
        for own in (endpoint(url, api_key="k"), endpoint(url.replace("//", "//user:password@"))):
            own.another().get("/")
            own.another(parse_address(elsewhere)).get("/")
    assert [headers["Authorization"][:6] for _, headers in asked] == ["Bearer", "Basic "]
    assert [headers["Authorization"] for _, headers in asked_elsewhere] == [None, None]


def test_a_redirect_is_not_followed():
    with http_server({}) as (elsewhere, followed):
        moved = f"HTTP/1.1 302 Found\r\nLocation: {elsewhere}/\r\nContent-Length: 0\r\n\r\n".encode()
        with http_server({"/": Raw(lambda handler: handler.wfile.write(moved))}) as (url, _):
            assert endpoint(url, api_key="k").get("/").status == 302
    assert followed == []


def test_a_load_balancers_cookie_is_sent_back():
    sticky = b"HTTP/1.1 200 OK\r\nSet-Cookie: route=b; Path=/\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"
    with http_server({"/": Raw(lambda handler: handler.wfile.write(sticky))}) as (url, asked):
        server = endpoint(url)
        server.get("/")
        server.get("/metrics")
    assert [headers["Cookie"] for _, headers in asked] == [None, "route=b"]


def test_a_refused_connection_says_what_to_do():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        with pytest.raises(TransportError, match=r"refused the connection\. Start the server"):
            endpoint(str(bound.getsockname()[1])).get("/")


def test_https_needs_the_ca_and_works_with_it(tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with http_server({"/": "hello"}, tls) as (url, _):
        with pytest.raises(TransportError, match="--ca-file"):
            endpoint(url).get("/")
        assert endpoint(url, access=Access(str(tmp_path / "ca.pem"))).get("/").text == "hello"


def test_https_to_a_plain_server_suggests_http():
    with http_server({}) as (url, _), pytest.raises(TransportError, match="Try http://"):
        endpoint(url.replace("http", "https")).get("/")


def test_a_reply_that_inflates_past_the_limit_is_refused():
    packed = gzip.compress(bytes(MAX_REPLY_BYTES + 1), compresslevel=1)
    head = f"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: {len(packed)}\r\n\r\n".encode()
    routes = {"/": Raw(lambda handler: handler.wfile.write(head + packed))}
    with http_server(routes) as (url, _), pytest.raises(TransportError, match="over 32 MiB"):
        endpoint(url).get("/")


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\n", b"HTTP/1.1 200 OK\r\nX: "])
def test_a_dripping_reply_times_out(start):
    def drip(handler):
        handler.wfile.write(start)
        for _ in range(1000):
            handler.wfile.write(b"x")
            threading.Event().wait(0.02)

    with http_server({"/": Raw(drip)}) as (url, _), pytest.raises(ReplyTimeout):
        endpoint(url).get("/", timeout_s=0.1)


def test_a_patient_request_waits_while_the_server_is_alive_and_no_longer():
    released = threading.Event()
    with http_server({"/slow": lambda: released.wait(30) and "late"}) as (url, _):
        with pytest.raises(ReplyTimeout):
            endpoint(url).get_patiently(["/slow"], lambda: False)
        [reply] = endpoint(url).get_patiently(["/slow"], lambda: released.set() or True)
    assert reply.text == "late"


def test_json_that_is_nested_too_deeply_is_no_json():
    assert parse_json("[" * 200_000) is None
