import pytest

from phasetop.collectors.transport.address import AddressError, parse_address


@pytest.mark.parametrize(
    ("text", "url"),
    [
        ("8000", "http://127.0.0.1:8000"),
        (":8000", "http://127.0.0.1:8000"),
        (" Host:8000 ", "http://host:8000"),
        ("http://host:8000/v1/", "http://host:8000"),
        ("HTTP://host:8000/metrics", "http://host:8000"),
        ("host:8000/v1/chat/completions", "http://host:8000"),
        ("http://localhost:8000/llm/v1/", "http://localhost:8000/llm"),
        ("https://host/v1/llm/metrics?x=1", "https://host/v1/llm"),
        ("0.0.0.0:11434", "http://127.0.0.1:11434"),
        ("[::1]:8080", "http://[::1]:8080"),
    ],
)
def test_each_way_to_name_a_server(text, url):
    assert parse_address(text).url == url


@pytest.mark.parametrize("text", ["", "ftp://host", "host:port", "99999", "0", "http://", "a b", "a..b", "h\x1b[2J"])
def test_what_names_no_server_is_refused_with_an_example(text):
    with pytest.raises(AddressError, match="host:8000") as refusal:
        parse_address(text)
    assert "\x1b" not in str(refusal.value)


def test_a_password_is_used_and_never_shown():
    address = parse_address("https://ann:s%40cret@host/llm")
    assert address.login == ("ann", "s@cret")
    assert "cret" not in address.url + repr(address)
