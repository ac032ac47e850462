import pytest

from bench import advised_flags
from phasetop.collectors.discovery.command_line import read_launch
from phasetop.collectors.discovery.table import BY_NAME, KINDS
from phasetop.collectors.readings.engine import ServerInfo
from phasetop.monitor.diagnosis.advice_engines import BY_SERVER
from phasetop.monitor.diagnosis.rules.table import RULES

BLANKS = dict.fromkeys("slots chunk threads context gpus rival fix watts batch adapters place".split(), 8)
KEYS = {f"{rule.id}.{cause}".rstrip("."): (rule, cause) for rule in RULES for cause in rule.advice}


def fix(key, server, version=None):
    rule, cause = KEYS[key]
    info = ServerInfo(BY_NAME[server].engine, server, version, flavour=BY_NAME[server].flavour)
    return rule.advice_for(cause, info).fix.format_map(BLANKS)


def test_the_tables_and_the_rules_name_the_same_things():
    assert BY_SERVER.keys() <= BY_NAME.keys()
    assert all(table.keys() <= KEYS.keys() for table in BY_SERVER.values())
    assert all(rule.hidden_by | rule.follows_from <= {each.id for each in RULES} for rule in RULES)


@pytest.mark.parametrize("server", [kind.name for kind in KINDS])
def test_every_finding_has_advice_for_every_server_and_version(server):
    assert all(fix(key, server, version) for key in KEYS for version in (None, "0.1.0", "b1000", "9" * 5000))


def test_a_fork_or_a_manager_does_not_get_llama_servers_flags():
    for flag in ("--list-devices", "--swa-full", "--sleep-idle-seconds", "--models-max", "--no-cache-prompt"):
        assert any(flag in fix(key, "llamacpp") for key in KEYS)
        assert not any(flag in fix(key, server) for key in KEYS for server in ("ik_llama", "llama-swap"))
    assert fix("queueing", "llama-swap").startswith("In llama-swap's config")


@pytest.mark.parametrize(
    ("version", "flag"),
    [
        ("0.5.9", "--disable-cuda-graph"),
        ("1.0.1", "--disable-decode-cuda-graph"),
        ("0.0.0.dev1+g12ab", "--disable-decode-cuda-graph"),
        (None, "--disable-decode-cuda-graph"),
    ],
)
def test_advice_goes_by_the_version(version, flag):
    assert f"Remove {flag}." in fix("eager_mode", "sglang", version)


def test_an_old_build_is_not_told_of_a_flag_that_it_lacks():
    assert "--cache-ram" not in fix("cache_defeated", "llamacpp", "b5649")
    assert "--cache-ram" in fix("cache_defeated", "llamacpp", "3c585b3")


def test_the_check_of_flags_notices_one_that_is_gone(tmp_path):
    flags = advised_flags.advised("lmdeploy")
    (tmp_path / "cli.py").write_text("\n".join(f"add_argument('{flag}')" for flag in flags[1:]))
    assert advised_flags.missing("lmdeploy", tmp_path) == flags[:1]


@pytest.mark.parametrize(
    ("engine", "words", "environment", "expected"),
    [
        ("vllm", "--enforce-eager --no-enable-prefix-caching", {}, {"eager": True, "prefix_caching": False}),
        ("vllm", "--no-enforce-eager", {"HOME": "/"}, {"eager": False, "rocm_aiter": False}),
        (
            "vllm",
            "--max_num_batched_tokens=512",
            {"VLLM_ROCM_USE_AITER": "1"},
            {"step_tokens": 512, "rocm_aiter": True},
        ),
        ("sglang", "--disable-cuda-graph", {}, {"eager": True}),
        ("sglang", "--disable-decode-cuda-graph", {}, {"eager": True}),
        ("sglang", "--disable-prefill-cuda-graph", {}, {"eager": False}),
        ("llamacpp", "-dev Vulkan0 -nkvo -b 64", {}, {"backend": "vulkan", "kv_in_ram": True, "step_tokens": 64}),
        ("llamacpp", "--spec-type none --lazy-mode off", {}, {"speculative": False, "lazy_weights": False}),
        (
            "llamacpp",
            "-md d.gguf",
            {"GGML_CUDA_ENABLE_UNIFIED_MEMORY": "1"},
            {"speculative": True, "unified_memory": True},
        ),
    ],
)
def test_the_flags_that_rules_need_are_read(engine, words, environment, expected):
    launch = read_launch(engine, [*words.split(), "--api-key", "secret"], environment)
    assert {name: getattr(launch, name) for name in expected} == expected
    assert "secret" not in repr(launch)
