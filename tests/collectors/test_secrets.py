import json

import pytest

from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.secrets import keep_login_secret, keep_secret, redact


@pytest.mark.parametrize("spelling", ['a/b"c<d>e', "a%2Fb%22c%3Cd%3Ee", 'a/b\\"c<d>e', "a/b&quot;c&lt;d&gt;e"])
def test_a_secret_is_hidden_in_each_spelling(spelling):
    keep_secret('a/b"c<d>e')
    assert redact(f"bad {spelling}!") == "bad ***!"


def test_a_login_is_hidden_as_the_basic_header_has_it():
    keep_login_secret("ann", "pw")
    assert redact("Basic YW5uOnB3 is ann:pw") == "Basic *** is ***"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("socks5://ann:p/w@proxy:1080", "socks5://***@proxy:1080"),
        ("VLLM_API_KEY=abc and HF_TOKEN=def", "VLLM_API_KEY=*** and HF_TOKEN=***"),
        ("/metrics?key=abc&x=1", "/metrics?key=***&x=1"),
        ("bad sk-0123456789abcdefgh.", "bad ***."),
    ],
)
def test_what_has_the_shape_of_a_secret_is_hidden_although_it_was_never_given(text, shown):
    assert redact(text) == shown


@pytest.mark.parametrize("key", ["ollama", "x", "running", "tokens", "123456", "null", "none"])
def test_a_placeholder_for_a_key_is_hidden_as_a_key_and_garbles_no_json(key):
    keep_secret(key)
    line = json.dumps({"engine": "ollama", "running": None, "generated_tokens": 1.123456, "max": 91234567})
    assert redact(line) == line
    assert redact(f"Bearer {key}") == "Bearer ***"


def test_neither_a_cut_nor_an_invisible_character_lets_a_secret_through():
    keep_secret("correct-horse")
    assert "corr" not in plain_text("x" * 292 + "correct-horse" + "y" * 50)
    assert plain_text("correct\u200b-horse") == "***"
