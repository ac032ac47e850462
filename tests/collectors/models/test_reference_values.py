"""Against counts made elsewhere: transformers' own models, and published runs."""

import csv
import json
from pathlib import Path

import pytest

from phasetop.collectors.models.known import known_models
from phasetop.monitor.roofline import step_cost as roofline
from tests.collectors.models.builders import kv_bytes, shape_of, write_config

HERE = Path(__file__).parent
MAKERS_CONFIGS = HERE.parents[3] / "shared" / "outside" / "models"
SHAPES = list(csv.DictReader((HERE / "model-shapes.csv").read_text(encoding="utf-8").splitlines()))
ARCHITECTURES = [json.loads(line) for line in (HERE / "architectures.jsonl").read_text(encoding="utf-8").splitlines()]


def assert_matches(shape, row):
    assert shape.parameters == pytest.approx(int(row["total_params"]), rel=0.001)
    assert roofline.weight_bytes(shape) == pytest.approx(int(row["weight_bytes_step_b1"]), rel=0.005)
    for tokens in (2048, 32768):
        assert roofline.prefill_flops(shape, tokens) == pytest.approx(int(row[f"prefill_flops_{tokens}"]), rel=0.001)
        windowed = int(row["kv16_window_layers"]) * min(tokens, int(row["window"]))
        assert kv_bytes(shape, tokens) == int(row["kv16_full_layers"]) * tokens + windowed
    assert kv_bytes(shape, 1) == int(row["kv16_bytes_per_token"])
    assert sum(layer.state_elements for layer in shape.layers) == int(row["recurrent_state_elements"])
    assert not shape.rough


@pytest.mark.parametrize("row", SHAPES, ids=lambda row: row["name"])
def test_a_makers_config_gives_the_reference_values(row):
    if not (MAKERS_CONFIGS / row["name"]).is_dir():
        pytest.skip("this config is not distributed with the project")
    assert_matches(shape_of(MAKERS_CONFIGS / row["name"], key_type="f16", value_type="f16"), row)


# A name cannot tell which matrices of the NVFP4 checkpoint are left in FP8.
@pytest.mark.parametrize("row", [row for row in SHAPES if "NVFP4" not in row["name"]], ids=lambda row: row["name"])
def test_a_well_known_name_gives_the_reference_values(row):
    assert_matches(shape_of(row["name"]), row)


@pytest.mark.parametrize("row", ARCHITECTURES, ids=lambda row: row["family"])
def test_the_rules_count_the_parameters_that_transformers_builds(row, tmp_path):
    shape = shape_of(write_config(tmp_path, row["config"]))
    assert shape.parameters == pytest.approx(row["parameters"], rel=0.004)


def test_every_name_in_the_table_leads_to_a_model_of_its_stated_size():
    for entry in known_models():
        for name in entry["names"]:
            shape = shape_of(name)
            assert (shape.source, shape.parameters) == (
                "model table",
                pytest.approx(entry["billions"] * 1e9, rel=0.005),
            )


@pytest.mark.parametrize(
    ("name", "label", "file_bytes"),
    [
        ("Llama-3-8B", "Q4_K_M", 4.92e9),
        ("Llama-3-8B", "Q8_0", 8.54e9),
        ("Llama-3-70B", "Q4_K_M", 42.51e9),
        ("Llama-2-7B", "Q4_0", 3.82e9),
        ("Qwen3-4B", "Q4_K_M", 2.49e9),
        ("Qwen3-8B", "Q4_K_M", 5.03e9),
        ("Qwen3-Coder-30B-A3B", "Q8_0", 32.48e9),
        ("Qwen3-Coder-30B-A3B", "Q4_K_M", 18.63e9),
        ("gpt-oss-20b", "MXFP4_MOE", 12.1e9),
        ("gpt-oss-120b", "MXFP4_MOE", 63.37e9),
    ],
)
def test_a_gguf_label_predicts_the_published_file_size(name, label, file_bytes):
    shape = shape_of(name, quantisation=label, quantisation_is_users=True)
    assert roofline.stored_weight_bytes(shape) == pytest.approx(file_bytes, rel=0.015)
