import argparse
import json
import shutil

import pytest

from bench import captures
from phasetop.cli.commands import ceiling
from phasetop.cli.main import main
from phasetop.cli.options.settings import Settings, UsageError

LLAMA = {"model": "Llama-3.1-8B", "device": "RTX 4090"}
WEIGHT_BYTES, KV_BYTES_PER_TOKEN = 15_009_316_864, 131_072


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))

    def run(flags="", **settings):
        parser = argparse.ArgumentParser()
        ceiling.add_arguments(parser)
        assert ceiling.run(parser.parse_args(flags.split()), Settings(**settings)) == 0
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in flags else printed

    return run


def test_the_json_gives_the_speed_at_the_whole_bandwidth(run):
    result = run("--json --context 32k", **LLAMA)
    step_bytes = WEIGHT_BYTES + 32768 * KV_BYTES_PER_TOKEN
    assert (result["schema"], result["step_bytes"], result["fits"]) == (1, step_bytes, True)
    assert result["ceiling_bytes_per_s"] == pytest.approx(1008e9)
    assert result["decode_tokens_per_s"] == pytest.approx(1008e9 / step_bytes)


def test_a_batch_shares_the_weights_until_compute_is_the_limit(run):
    few, many = (run(f"--json --context 100 --batch {batch}", **LLAMA) for batch in (8, 512))
    assert few["step_bytes"] == WEIGHT_BYTES + 800 * KV_BYTES_PER_TOKEN
    assert few["decode_tokens_per_s"] == pytest.approx(8 * few["stream_tokens_per_s"])
    assert (few["compute_bound"], many["compute_bound"]) == (False, True)
    assert many["stream_tokens_per_s"] < many["decode_tokens_per_s"] / 512


def test_other_formats_change_the_weights_and_the_kv(run):
    result = run("--json --context 1000", **LLAMA, quant="Q4", kv_type="fp8")
    assert result["weight_bytes"] == pytest.approx(4.62e9, rel=0.005)
    assert result["kv_bytes"] == 1000 * KV_BYTES_PER_TOKEN / 2


@pytest.mark.parametrize(("flag", "speed_up"), [("--tensor-parallel", 2), ("--layer-split", 1)])
def test_two_cards_double_the_memory_but_not_always_the_speed(run, flag, speed_up):
    one, two = run("--json", **LLAMA), run(f"--json {flag} 2", **LLAMA)
    assert two["memory_bytes"] == 2 * one["memory_bytes"]
    assert two["decode_tokens_per_s"] == pytest.approx(speed_up * one["decode_tokens_per_s"])


def test_the_room_for_context_is_the_last_length_that_fits(run):
    result = run("--json --batch 2", **LLAMA)
    free_bytes = 0.9 * (24 << 30) - result["stored_weight_bytes"]
    assert result["context_room_tokens"] == free_bytes // (2 * KV_BYTES_PER_TOKEN)


def test_a_model_that_does_not_fit_is_told_what_would(run):
    text = run(model="Qwen3-32B", device="RTX 4090")
    assert "does not fit: 61.0 GiB weights in 24.0 GiB" in text
    assert "--quant Q4_K_M would fit; as it is, it takes 3 or more" in text


def test_a_bandwidth_alone_leaves_the_rest_unknown(run):
    result = run("--json", model="Novel-7B", bandwidth=700)
    assert (result["decode_tokens_per_s"], result["rough"]) == (pytest.approx(50), True)
    assert result["fits"] is result["prefill_tokens_per_s"] is result["kv_bytes"] is None


@pytest.mark.parametrize(
    ("flags", "settings"),
    [
        ("", LLAMA),
        ("--context 4k --batch 256 --tensor-parallel 8", {"model": "DeepSeek-V3", "device": "H200"}),
        ("--context 100000", {"model": "Qwen3-Next-80B-A3B-" + "long" * 40, "device": "M2 Ultra"}),
        ("", {"model": "Novel-35B-A3B-FP8", "bandwidth": 0.1}),
    ],
)
def test_the_text_fits_80_columns_and_can_be_ascii(run, flags, settings):
    assert max(map(len, run(flags, **settings).splitlines())) <= 80
    assert run(flags, **settings, ascii=True).isascii()


def test_measuring_reports_the_speed(run, monkeypatch):
    monkeypatch.setattr(ceiling, "measure_and_remember", lambda: 42e9)
    assert "42 GB/s" in run("--measure")


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({}, "--model"),
        ({**LLAMA, "device": "RTX 4091"}, "RTX 4090"),
        ({**LLAMA, "model": "mine"}, "GGUF file or config.json"),
        ({**LLAMA, "quant": "Q9"}, "Q4_K_M"),
        ({**LLAMA, "kv_type": "tiny"}, "q8_0"),
        ({"model": "Llama-3.1-8B", "gpu": (999,)}, "GPU 999"),
    ],
)
def test_wrong_input_gets_the_next_step(run, settings, advice):
    with pytest.raises(UsageError, match=advice):
        run(**settings)


@pytest.mark.parametrize("flags", ["--context -1", "--context 99m", "--context lots", "--batch 0"])
def test_a_count_out_of_range_is_wrong_usage(run, flags):
    with pytest.raises(SystemExit, match="2"):
        run(flags, **LLAMA)


def test_a_config_is_known_by_its_ending_in_any_case(tmp_path, capsys):
    path = shutil.copy(captures.FOLDER / "config.json", tmp_path / "CONFIG.JSON")
    assert main(["ceiling", "--model", str(path), "--device", "H100", "--context", "0", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["step_bytes"] == pytest.approx(269e6, rel=0.01)
