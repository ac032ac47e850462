import pytest

from bench import advised_flags
from phasetop.collectors.discovery.command_line import read_launch
from phasetop.collectors.readings.engine import ENGINE_NAMES, ServerInfo
from phasetop.monitor.diagnosis.advice import advise
from phasetop.monitor.diagnosis.advice_engines import BY_ENGINE
from phasetop.monitor.diagnosis.advice_table import COMMON
from phasetop.monitor.diagnosis.rules.table import RULES

VALUES = {"slots": 8, "chunk": 256, "threads": 4, "context": 4096, "gpus": 2}


def fix(key, engine, version=None):
    return advise(key, ServerInfo(engine, engine, version), VALUES)[1]


def test_the_tables_and_the_rules_name_the_same_things():
    assert {key.partition(".")[0] for key in COMMON} == {rule.id for rule in RULES}
    assert BY_ENGINE.keys() <= set(ENGINE_NAMES)
    assert all(table.keys() <= COMMON.keys() for table in BY_ENGINE.values())
    assert all(rule.hidden_by | rule.follows_from <= {each.id for each in RULES} for rule in RULES)


@pytest.mark.parametrize("engine", ENGINE_NAMES)
def test_every_finding_has_advice_for_every_engine_and_version(engine):
    assert all(fix(key, engine, version) for key in COMMON for version in (None, "0.1.0", "b1000", "9" * 5000))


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
