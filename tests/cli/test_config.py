import argparse

import pytest

from phasetop.cli.options.config import load_config
from phasetop.cli.options.settings import UsageError

CLEAN = """window: 30
api_key: "0123"
targets:
  big:
    url: http://big:8000
    gpu: [0, 1]
    window: 5
  small: 8080
limits:
  - waiting > 8
"""


@pytest.fixture
def load(tmp_path):
    def load(data, environment=None, **flags):
        path = tmp_path / "phasetop" / "config.yaml"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        args = argparse.Namespace(**{f"setting_{name}": value for name, value in flags.items()})
        return load_config(args, {"XDG_CONFIG_HOME": str(tmp_path), **(environment or {})})

    return load


def test_a_target_takes_the_top_level_settings_unless_it_has_its_own(load):
    config = load(CLEAN)
    big, small = config.targets["big"], config.targets["small"]
    assert (big.settings.window, big.settings.gpu, big.settings.api_key) == (5, (0, 1), "0123")
    assert (small.url, small.settings.window, config.limits) == ("8080", 30, ("waiting > 8",))


def test_a_flag_beats_the_environment_which_beats_the_file(load):
    assert load("").settings.window == 10
    assert load(CLEAN, {"PHASETOP_WINDOW": "20"}).targets["big"].settings.window == 20
    assert load(CLEAN, {"PHASETOP_WINDOW": "20"}, window="3").settings.window == 3


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("api_key", "API-Key").replace("url", "URL").replace('"', "").rstrip(),
    ],
)
def test_a_file_as_people_save_it_is_the_same_config(load, data):
    assert load(data) == load(CLEAN)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ("intervall: 2", "Did you mean interval"),
        ("interval: fast", "interval must be a number from"),
        ("interval: nan", "interval must be a number from"),
        ("interval:2", "a space after each colon"),
        ("url: 8000", "belongs to a target"),
        ("targets: {a: {model: x}}", "target a has no url"),
        ("targets: {a: {url: 1, theme: dark}}", "holds for all targets"),
        ("api_key: a\napi-key: b", "two spellings"),
        ("limits: {a: b}", "limits must be a list"),
        ("#" * (2 << 20), "over 1 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_config_names_the_cause(load, data, words):
    with pytest.raises(UsageError, match=words):
        load(data)


@pytest.mark.parametrize("data", ['api_key: "sk-secret', "api_key: sk-secret\u00e9", "api_key: [sk-secret]"])
def test_a_message_never_holds_the_key(load, data):
    with pytest.raises(UsageError) as error:
        load(data)
    assert "sk-secret" not in str(error.value)


@pytest.mark.parametrize(("word", "meant"), [("on", "on"), ("Off", "off"), ("true", "on"), ("no", "off")])
def test_requests_takes_the_words_that_yaml_reads_as_booleans(load, word, meant):
    config = load(f"targets:\n  own: {{url: 1, requests: {word}}}\n  other: 2")
    assert [target.settings.requests for target in config.targets.values()] == [meant, "auto"]


@pytest.mark.parametrize(
    ("text", "host"), [("81", "127.0.0.1"), (":81", "127.0.0.1"), ("0.0.0.0:81", "0.0.0.0"), ("[::1]:81", "::1")]
)
def test_the_proxy_listens_on_loopback_unless_a_host_is_named(load, text, host):
    assert load("", proxy=text).settings.proxy == (host, 81)
