import os

import pytest

from phasetop.collectors.models.locate import ModelError
from phasetop.monitor.roofline import step_cost as roofline
from tests.collectors.models.builders import (
    BODY,
    Q8_0,
    TABLE,
    kv_bytes,
    shape_of,
    tiny_tensors,
    write_config,
    write_gguf,
)


def test_a_servers_path_is_read_only_when_it_is_local(tmp_path):
    write_gguf(tmp_path / "models" / "Qwen3-8B-Q8_0.gguf")
    hints = {"path": "models/Qwen3-8B-Q8_0.gguf", "folder": str(tmp_path)}
    assert shape_of(**hints, local=True).source == "GGUF header"
    remote = shape_of(**hints)
    assert (remote.source, remote.precision) == ("model table", "Q8_0")


def test_the_users_model_beats_the_servers(tmp_path):
    served = write_gguf(tmp_path / "served.gguf")
    assert shape_of(write_config(tmp_path / "mine"), path=str(served), local=True).name == "mine"


@pytest.mark.parametrize(
    "given", ["/nowhere/Llama-3.1-8B", "models/Llama-3.1-8B.gguf", "mine.gguf", "~nobody-at-all/Qwen3-8B"]
)
def test_a_mistyped_path_is_not_taken_for_a_name(given):
    with pytest.raises(ModelError, match="no file or folder"):
        shape_of(given)


@pytest.mark.parametrize("variable", ["HF_HUB_CACHE", "HF_HOME"])
@pytest.mark.parametrize("path", ["org/tiny", "/elsewhere/hub/models--org--tiny/snapshots/abc"])
def test_the_main_revision_is_found_in_the_hub_cache(tmp_path, variable, path):
    repository = tmp_path / "hub" / "models--org--tiny"
    write_config(repository / "snapshots" / "main-hash")
    write_config(repository / "snapshots" / "later-hash", num_hidden_layers=9)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("main-hash", encoding="utf-8")
    shape = shape_of(path=path, environment={variable: str(tmp_path if variable == "HF_HOME" else tmp_path / "hub")})
    assert (shape.name, len(shape.layers)) == ("org/tiny", 4)


def test_a_label_picks_among_cached_gguf_files(tmp_path):
    snapshot, cache = tmp_path / "models--org--tiny" / "snapshots" / "abc", {"HF_HUB_CACHE": str(tmp_path)}
    write_gguf(snapshot / "tiny-F16.gguf")
    write_gguf(snapshot / "tiny-Q8_0.gguf", tensors=tiny_tensors(kind=Q8_0))
    assert shape_of(name="org/tiny:Q8_0", environment=cache).precision == "Q8_0"
    with pytest.raises(ModelError, match="is unknown"):
        shape_of(name="org/tiny:Q4_0", environment=cache)
    with pytest.raises(ModelError, match="holds 2 GGUF models"):
        shape_of(snapshot)


@pytest.mark.parametrize("name", ["model.gguf", "config.json"])
def test_a_pipe_is_refused_without_being_opened(tmp_path, name):
    os.mkfifo(tmp_path / name)
    for path in (tmp_path / name, tmp_path):
        with pytest.raises(ModelError, match="not an ordinary file"):
            shape_of(path=str(path), local=True)


@pytest.mark.parametrize("path", ["a\0b", "x" * 100_000, "../..", "\x1b[2J", "\ud800", "/"], ids=range(6))
def test_an_odd_path_from_a_server_gets_a_printable_refusal(tmp_path, path):
    with pytest.raises(ModelError) as refusal:
        shape_of(path=path, name=path, local=True, folder=str(tmp_path / "a" / "b"))
    assert str(refusal.value).isprintable() and len(str(refusal.value)) < 250


def test_a_broken_file_with_a_known_name_falls_back_and_says_so(tmp_path):
    (tmp_path / "Qwen3-8B.gguf").write_bytes(b"GGUF")
    assert "cannot be read" in shape_of(path=str(tmp_path / "Qwen3-8B.gguf"), local=True).notes[0]


@pytest.mark.parametrize(
    ("name", "billions", "precision"),
    [
        ("meta-llama/Meta-Llama-3.1-8B-Instruct", 8.03, "16-bit"),
        ("llama3.1:8b", 8.03, "Q4_K_M"),
        ("gemma3:1b-it-q8_0", 1.0, "Q8_0"),
        ("Qwen/Qwen2.5-7B-Instruct-GPTQ-Int8", 7.61, "INT8"),
        ("unsloth/Qwen3-30B-A3B-GGUF:IQ4_XS", 30.5, "IQ4_XS"),
        ("mlx-community/Qwen3-8B-4bit", 8.19, "4-bit"),
        ("DeepSeek-R1-0528-Qwen3-8B", 8.19, "16-bit"),
        ("DeepSeek-R1-Distill-Qwen-14B-AWQ", 14.77, "AWQ"),
        ("zai-org/GLM-4.5-Air-FP8", 106.9, "FP8"),
        ("gpt-oss-20b-mxfp4.gguf", 20.9, "MXFP4_MOE"),
    ],
)
def test_the_table_knows_a_model_under_its_usual_names(name, billions, precision):
    shape = shape_of(name=name)
    assert (shape.source, shape.precision) == ("model table", precision)
    assert shape.parameters == pytest.approx(billions * 1e9, rel=0.005)


@pytest.mark.parametrize(
    ("name", "total", "step_bytes"),
    [
        ("Novel-35B-A3B-FP8", 35e9, 3e9),
        ("Novel-1T-A32B", 1e12, 64e9),
        ("novel-135M", 135e6, 270e6),
        ("Novel-1M-7B", 7e9, 14e9),
        ("Novel-4x7B", 23.8e9, 25.2e9),
        ("gemma-31b", 31e9, 62e9),
        ("codellama:8b-q8_0", 8e9, 8.5e9),
        ("GLM-4.5-Air-REAP-82B-A12B", 82e9, 24e9),
    ],
)
def test_a_name_alone_gives_a_rough_size(name, total, step_bytes):
    shape = shape_of(name=name)
    assert (shape.parameters, roofline.weight_bytes(shape)) == pytest.approx((total, step_bytes))
    assert shape.rough and not shape.kv_known


@pytest.mark.parametrize("name", ["default", "Novel-MoE-16B", "gpt-oss-safeguard-20b", "novel:122b"])
def test_a_name_that_hides_the_active_size_is_not_guessed_at(name):
    with pytest.raises(ModelError, match="--model"):
        shape_of(name=name)


def test_a_servers_own_size_corrects_the_name():
    sized = shape_of(name="Llama-3.1-8B", weight_bytes=4_920_000_000, parameters=8_030_000_000)
    assert roofline.weight_bytes(sized) == pytest.approx(4.62e9, rel=0.005)
    assert not sized.precision_assumed
    misnamed = shape_of(name="Llama-3.1-8B", weight_bytes=2_000_000_000, parameters=3_000_000_000)
    assert (misnamed.rough, roofline.weight_bytes(misnamed)) == (True, pytest.approx(2e9))


def test_only_the_user_overrides_a_files_own_precision(tmp_path):
    path = write_gguf(tmp_path / "model.gguf")
    assert roofline.weight_bytes(shape_of(path, quantisation="Q8_0")) == 2 * (BODY + TABLE)
    asked = shape_of(path, quantisation="q8", quantisation_is_users=True)
    assert roofline.weight_bytes(asked) == (BODY + TABLE) * 34 / 32


def test_a_server_can_quantise_a_16_bit_checkpoint_as_it_loads(tmp_path):
    assert roofline.weight_bytes(shape_of(write_config(tmp_path), quantisation="fp8")) == BODY + 2 * TABLE
    write_config(tmp_path, quantization_config={"quant_method": "gptq", "bits": 8, "group_size": -1})
    assert roofline.weight_bytes(shape_of(tmp_path, quantisation="gptq_marlin")) == BODY + 2 * TABLE


@pytest.mark.parametrize(
    ("key", "value", "element_bytes"),
    [("auto", "auto", 4), ("fp8_e4m3", "fp8_e4m3", 2), ("q8_0", "q4_0", 1.625), ("q8_0", None, 3.0625), ("new", "", 4)],
)
def test_keys_and_values_have_their_own_types(tmp_path, key, value, element_bytes):
    assert kv_bytes(shape_of(write_config(tmp_path), key_type=key, value_type=value), 1) == 4 * 32 * element_bytes
