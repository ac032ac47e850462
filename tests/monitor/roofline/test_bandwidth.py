import pytest
from msgspec.structs import replace

from bench import bands
from phasetop.collectors.readings.hardware import PcieLink
from phasetop.collectors.readings.model import Attention, Layer, ModelShape
from phasetop.collectors.readings.process import Launch
from phasetop.monitor.roofline.bandwidth import bandwidth_view
from phasetop.monitor.roofline.healthy_band import GROUPS, healthy_band
from phasetop.monitor.snapshot.bandwidth import Load
from phasetop.monitor.snapshot.hardware import DeviceView, HardwareView
from tests.collectors.models.builders import shape_of

GB = 1e9
# 20 GB a step, and 10 KB of KV for each token.
DENSE = ModelShape("dense", "test", False, (Layer(2 * GB, 0, Attention(2, 250, 250, 1000, 1000)),) * 10, 1e10, 1e10)
# 1 GB always read, and 2 of 32 GB of experts.
MOE = ModelShape("moe", "test", False, (Layer(0.1 * GB, 3.2 * GB),) * 10, 16e9, 1.5e9, experts=32, experts_per_token=2)
HOST = DeviceView("host", "CPU", "cpu", ceiling_bytes_per_s=80 * GB, hardware_class="CPU")
GPU = DeviceView(
    "gpu",
    "GPU",
    "gpu",
    serving=True,
    ceiling_bytes_per_s=1000 * GB,
    peak_flops_per_s=1e14,
    hardware_class="NVIDIA GDDR",
)
SLOW_GPU = replace(GPU, ceiling_bytes_per_s=500 * GB)


def load(steps_per_s=25.0, **changes):
    return replace(Load(steps_per_s, 1, 1, 1, 0, None, None, None, None), **changes)


def view(load, shape=DENSE, devices=(GPU, HOST), gpu_share=None, **launch):
    return bandwidth_view(load, shape, None, HardwareView(devices), Launch(**launch), gpu_share)


def test_a_batch_reads_the_weights_once_and_every_sequences_kv():
    seen = view(load(batch=16, context_tokens=400_000))
    assert (seen.weight_bytes, seen.kv_bytes, seen.bytes_per_s) == pytest.approx((20 * GB, 4 * GB, 600 * GB))
    assert (seen.utilisation, seen.ceiling_tokens_per_s) == pytest.approx((0.6, 1000 / 24))
    assert (seen.healthy_band, seen.suspect, seen.at_most) == ((0.5, 0.9), None, False)


@pytest.mark.parametrize(
    ("name", "speeds", "published"),
    [
        ("Qwen2.5-Coder-7B", (29.4, 22.5), (0.81, 0.77)),
        ("Qwen3-Coder-30B-A3B", (61.1, 30.2), (0.73, 0.72)),
        ("gpt-oss-20b", (83.4, 61.7), (0.79, 0.76)),
        ("gpt-oss-120b", (58.7, 42.8), (0.77, 0.75)),
    ],
)
def test_llama_cpps_published_runs_on_dgx_spark(name, speeds, published):
    shape, spark = shape_of(name, quantisation="Q8_0"), replace(GPU, ceiling_bytes_per_s=273 * GB)
    seen = [
        view(load(speed, context_tokens=depth), shape, (spark,)).utilisation
        for speed, depth in zip(speeds, (0, 32768), strict=True)
    ]
    assert seen == pytest.approx(published, abs=0.01)


def test_idle_is_zero_and_no_rate_is_missing_but_both_have_a_ceiling():
    idle, early = view(load(0, batch=0, tokens_per_step=0, verified_per_step=0)), view(None)
    assert (idle.bytes_per_s, idle.utilisation, idle.ceiling_tokens_per_s) == (0, 0, pytest.approx(50))
    assert (early.bytes_per_s, early.utilisation, early.ceiling_tokens_per_s) == (None, None, pytest.approx(50))
    assert early.bytes_missing


def test_an_unknown_context_is_missing_not_zero():
    seen = view(load(context_tokens=None))
    assert seen.kv_bytes is None and "KV reads are left out" in seen.notes[0]


def test_speculation_raises_the_ceiling_in_tokens_but_not_the_bytes():
    seen = view(load(tokens_per_step=2.5, verified_per_step=4))
    assert (seen.utilisation, seen.ceiling_tokens_per_s) == pytest.approx((0.5, 125))


def test_decode_is_judged_within_its_own_time():
    seen = view(load(10, decode_step_s=0.025))
    assert (seen.utilisation, seen.decode_utilisation) == pytest.approx((0.2, 0.8))


def test_a_large_batch_is_bound_by_compute():
    seen = view(load(1, batch=200))
    assert (seen.compute_bound, seen.healthy_band, seen.ceiling_tokens_per_s) == (True, None, pytest.approx(25))


def test_prefill_has_its_own_roofline_in_which_cached_tokens_only_lengthen_attention():
    seen = view(load(prefill_speed_tokens_per_s=2000, prompt_tokens=999, cached_tokens=99_500))
    assert (seen.prefill_flops_per_s, seen.prefill_utilisation) == pytest.approx((2000 * 2.1e10, 0.42))


def test_batched_experts_are_an_upper_bound_cut_at_the_ceiling():
    one, some, many = (view(load(100, batch=batch), MOE) for batch in (1, 2, 32))
    assert (one.at_most, one.utilisation) == (False, pytest.approx(0.3))
    assert (some.at_most, some.utilisation) == (True, pytest.approx(0.4875))
    assert (many.at_most, many.utilisation, many.suspect) == (True, pytest.approx(1), None)
    impossible = view(load(400, batch=32), MOE)
    assert impossible.utilisation == pytest.approx(1.2) and impossible.suspect


@pytest.mark.parametrize(
    ("shape", "device", "advice"),
    [
        (DENSE, GPU, "--device"),
        (replace(DENSE, rough=True), GPU, "is a guess"),
        (replace(DENSE, precision_assumed=True), GPU, "--quant"),
        (DENSE, replace(HOST, serving=True, ceiling_bytes_per_s=1000 * GB), "--measure"),
        (DENSE, replace(GPU, measured_bytes_per_s=1500 * GB), "ceiling is too low"),
    ],
)
def test_over_the_ceiling_is_not_clamped_and_names_a_suspect(shape, device, advice):
    seen = view(load(75), shape, (device,))
    assert seen.utilisation == pytest.approx(1.5) and advice in seen.suspect


@pytest.mark.parametrize(
    ("devices", "launch", "tokens_per_s"),
    [
        ((GPU, GPU), {"tensor_parallel": 2}, 100),
        ((GPU,), {"tensor_parallel": 4}, 200),
        ((GPU, SLOW_GPU), {"tensor_parallel": 2}, 50),
        ((GPU,) * 4, {"tensor_parallel": 2, "pipeline_parallel": 2}, 100),
        ((GPU, GPU), {"split_mode": "layer"}, 50),
        ((GPU, GPU), {"split_mode": "row"}, 100),
        ((GPU, GPU), {"split_mode": "none"}, 50),
        ((GPU, SLOW_GPU), {"tensor_split": (3, 1)}, 40),
        ((GPU, SLOW_GPU), {"tensor_split": (0, 1)}, 25),
        ((replace(GPU, memory_total_bytes=24), replace(SLOW_GPU, memory_total_bytes=8)), {"split_mode": "layer"}, 40),
        ((GPU, HOST), {"gpu_layers": 10}, 1 / (18 / 1000 + 2 / 80)),
        ((GPU, HOST), {"gpu_layers": 99}, 50),
        ((GPU, HOST), {"gpu_layers": 0}, 4),
        ((GPU, HOST), {"gpu_share": 0.9}, 1 / (18 / 1000 + 2 / 80)),
        ((replace(GPU, memory_is_shared=True), HOST), {"gpu_share": 0.5}, 50),
        ((GPU,), {"cpu_offload_bytes": 2 * GB}, 1 / (18 / 1000 + 2 / 63)),
        ((replace(GPU, link_under_load=PcieLink(4, 8)),), {"cpu_offload_bytes": 2 * GB}, 1 / (18 / 1000 + 2 / 15.75)),
        ((replace(HOST, serving=True),), {"tensor_parallel": 2}, 4),
    ],
)
def test_the_ceiling_follows_the_layout(devices, launch, tokens_per_s):
    seen = view(load(2), devices=devices, **launch)
    assert (seen.ceiling_tokens_per_s, seen.utilisation) == pytest.approx((tokens_per_s, 2 / tokens_per_s), rel=0.001)
    assert seen.bytes_per_s == pytest.approx(40 * GB)


def test_experts_kept_in_ram_cost_only_their_active_share():
    seen = view(load(), MOE, cpu_moe_layers=5)
    assert seen.ceiling_tokens_per_s == pytest.approx(1 / (2 / 1000 + 1 / 80))
    assert seen.healthy_band is None


def test_a_full_pipeline_is_bound_by_its_slowest_stage():
    seen = view(load(40, batch=8), devices=(GPU, SLOW_GPU), pipeline_parallel=2)
    assert (seen.utilisation, seen.ceiling_tokens_per_s, seen.suspect) == (
        pytest.approx(0.8),
        pytest.approx(100 / 3),
        None,
    )


def test_replicas_add_their_ceilings_but_not_their_speed_for_a_stream():
    seen = view(load(100, replicas=2), devices=(GPU,) * 4, tensor_parallel=2)
    assert (seen.ceiling_bytes_per_s, seen.utilisation, seen.ceiling_tokens_per_s) == pytest.approx((4e12, 0.5, 100))


@pytest.mark.parametrize(
    ("devices", "launch", "advice"),
    [
        ((), {}, "--local"),
        ((replace(GPU, ceiling_bytes_per_s=None),), {}, "--bandwidth"),
        ((replace(HOST, serving=True, ceiling_bytes_per_s=None),), {}, "--measure"),
        ((GPU,), {"gpu_layers": 5}, "--measure"),
        ((GPU, GPU), {}, "layout"),
    ],
)
def test_with_no_ceiling_the_traffic_stands_alone(devices, launch, advice):
    seen = view(load(), devices=devices, **launch)
    assert (seen.bytes_per_s, seen.utilisation, seen.ceiling_tokens_per_s) == (500 * GB, None, None)
    assert advice in seen.ceiling_missing


def test_a_gguf_model_on_two_cards_is_split_by_layer_unless_told_otherwise():
    assert view(load(), replace(DENSE, gguf=True), (GPU, GPU)).ceiling_tokens_per_s == pytest.approx(50)


def test_a_hardware_counter_leads_and_the_estimate_stands_beside_it():
    counted = replace(GPU, measured_bytes_per_s=550 * GB)
    seen = view(load(), devices=(counted,))
    assert (seen.measured, seen.utilisation, seen.estimated_bytes_per_s) == pytest.approx((True, 0.55, 500 * GB))
    assert view(load(), None, (counted,)).bytes_per_s == 550 * GB
    assert not view(load(), devices=(counted, GPU), tensor_parallel=2).measured
    assert not view(load(2), devices=(counted, HOST), gpu_layers=5).measured


def test_the_engines_own_count_serves_only_without_a_shape():
    counted = load(engine_bytes_per_s=300 * GB)
    seen = view(counted, None, (GPU, GPU), tensor_parallel=2)
    assert (seen.bytes_per_s, seen.utilisation) == pytest.approx((600 * GB, 0.3))
    assert "engine's own" in seen.notes[0]
    assert view(counted).bytes_per_s == pytest.approx(500 * GB)


def test_a_missing_shape_gives_its_reason_and_keeps_the_ceiling():
    seen = bandwidth_view(load(), None, "It is cut off.", HardwareView((GPU,)), Launch())
    assert (seen.bytes_per_s, seen.bytes_missing, seen.ceiling_bytes_per_s) == (None, "It is cut off.", 1000 * GB)


@pytest.mark.parametrize(
    ("hardware_class", "experts", "weight_gb", "peak_gb", "published"),
    [
        ("NVIDIA GDDR", False, 0.63, 1008, 0.478),
        ("NVIDIA GDDR", True, 1.99, 1008, 0.407),
        ("NVIDIA HBM", False, 1.31, 4000, 0.136),
        ("NVIDIA HBM", False, 4.69, 2039, 0.307),
        ("NVIDIA HBM", True, 6.18, 4000, 0.212),
        ("Apple Max/Ultra", False, 2.52, 800, 0.424),
        ("Apple Max/Ultra", True, 3.27, 800, 0.323),
        ("DGX Spark", True, 3.27, 273, 0.732),
    ],
)
def test_published_healthy_runs_lie_in_their_band(hardware_class, experts, weight_gb, peak_gb, published):
    low, high = healthy_band(hardware_class, experts, weight_gb * GB, weight_gb / peak_gb)
    assert low <= published <= high


def test_a_published_faulty_run_lies_below_its_band():
    assert healthy_band("AMD discrete", False, 4.68 * GB, 4.68 / 640)[0] > 0.153


@pytest.mark.parametrize(("hardware_class", "weight_gb"), [(None, 5), ("CPU", 0.1)])
def test_there_is_no_band_where_nothing_like_it_was_published(hardware_class, weight_gb):
    assert healthy_band(hardware_class, False, weight_gb * GB, 0.01) is None


def test_the_bands_are_those_of_the_published_runs_and_call_few_others_slow():
    runs = bands.published_runs()
    assert tuple(bands.fitted(group, runs) for group in GROUPS) == GROUPS
    assert len(bands.called_slow(runs)) < len(runs) / 20
