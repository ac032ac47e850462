import argparse
import json
import shutil

import pytest

from bench import captures
from phasetop.cli.commands import ceiling
from phasetop.cli.main import main
from phasetop.cli.options.settings import Settings, UsageError
from tests.collectors.models.builders import write_gguf

LLAMA = {"model": "Llama-3.1-8B", "device": "RTX 4090"}
WEIGHT_BYTES, KV_BYTES_PER_TOKEN = 15_009_316_864, 131_072


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path))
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


def typed(capsys, model, device, *flags):
    assert main(["ceiling", "--model", model, "--device", device, *flags, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    ("model", "device", "flags", "fits"),
    [
        ("deepseek-r1:32b", "3090", "--context 8k", True),
        ("deepseek-r1:32b", "3090", "--context 128k", False),
        ("codellama:34b", "2x3090", "--context 128k", None),  # its KV is not known
        ("Novel-36B-Q4_K_M.gguf", "3090", "", None),  # 20 GiB by its name, and perhaps 27
        ("mistral-small", "mac mini m4 16gb", "", False),
        ("mistral-small", "M4", "--memory 24", True),
        ("mistral-small", "macbook air m2", "", None),
        ("Qwen3-32B-Q4_K_M.gguf", "3090", "--context 22k", False),  # 23.9 of 24 GiB leaves the driver nothing
        ("llama3.3", "3090+3060", "", False),
        ("llama3.3", "dual 3090", "", True),
        ("llama3.2", "AMD Radeon RX 6600 (RADV NAVI23)", "", True),
    ],
)
def test_it_fits_only_where_that_is_known(run, capsys, model, device, flags, fits):
    assert typed(capsys, model, device, *flags.split())["fits"] is fits


def test_a_mixture_of_experts_keeps_as_many_experts_on_the_card_as_fit(run, capsys):
    result = typed(capsys, "qwen3:30b", "3060", "--ram-bandwidth", "50", "--context", "8k")
    split, room_bytes = result["offload"], 0.9 * (12 << 30)
    count = split["expert_layers_in_ram"]
    layer_bytes = 128 * 3 * 2048 * 768 * 4.85 / 8
    on_card = result["stored_weight_bytes"] + result["stored_kv_bytes"] - split["ram_bytes"]
    from_ram = count * layer_bytes * 8 / 128

    assert split["flags"] == f"-ngl 999 --n-cpu-moe {count}"
    assert room_bytes - layer_bytes < on_card <= room_bytes
    seconds = from_ram / 50e9 + (result["step_bytes"] - from_ram) / 360e9
    assert split["decode_tokens_per_s"] == pytest.approx(1 / seconds, rel=0.03)


def test_a_dense_model_moves_whole_layers_and_one_that_fits_or_shares_the_ram_moves_none(run, capsys):
    split = typed(capsys, "llama3.3", "4090")["offload"]
    assert (split["flags"], split["expert_layers_in_ram"]) == (f"-ngl {81 - split['layers_in_ram']}", 0)
    assert split["layers_in_ram"] == 37  # 18 GiB too much, less the embedding, in layers of 0.48 GiB
    assert typed(capsys, "llama3.1", "4090")["offload"] is typed(capsys, "llama3.3", "m2 16gb")["offload"] is None


def test_devices_stand_side_by_side(run, capsys):
    result = typed(capsys, "qwen3:32b", "4090 vs m3 max 96gb", "--device", "5060 ti")
    assert [(round(each["ceiling_bytes_per_s"]), each["fits"]) for each in result["by_device"]] == [
        (1008e9, True),
        (300e9, True),
        (448e9, False),
    ]
    assert result["device"] == result["by_device"][-1]["device"]
    assert "partly in RAM" in run(model="qwen3:32b", device="4090, 5060 ti").splitlines()[-1]


def test_a_tag_of_unknown_shape_is_not_taken_for_dense(run):
    with pytest.raises(UsageError, match="mixture of experts"):
        run(model="novel:122b", device="strix halo")
    assert run("--json", model="qwen3.5:122b", device="strix halo")["decode_tokens_per_s"] > 22  # as published


def test_a_model_that_ollama_has_pulled_is_read_from_its_file(run, monkeypatch, tmp_path):
    digest = "sha256:" + "ab" * 32
    manifest = tmp_path / "manifests/host/library/mine/latest"
    manifest.parent.mkdir(parents=True)
    manifest.write_text(json.dumps({"layers": [{"mediaType": "application/vnd.ollama.image.model", "digest": digest}]}))
    (tmp_path / "blobs").mkdir()
    blob = tmp_path / "blobs" / digest.replace(":", "-")
    write_gguf(blob)
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path))

    by_name, by_file = (run("--json", model=model, device="3090") for model in ("Mine", str(blob)))
    assert (by_name["model"], by_name["step_bytes"]) == ("Mine", by_file["step_bytes"])
