import re

import pytest

from phasetop.collectors.readings.hardware import DeviceProcess, PcieLink
from tests.monitor.diagnosis.rig import GIB, PID, SLOW_STEP_S, Rig, gpu, host

EMPTY_GPU = gpu(busy_share=0.0, power_watts=20, memory_used_bytes=170 << 20, processes=())
ON_CPU = {"gpus": (), "step_s": 0.5}


def holding(size_bytes, *others, **changes):
    return gpu(processes=(DeviceProcess(PID, size_bytes, "server"), *others), **changes)


def gain_of(finding):
    return tuple(float(each) for each in re.search(r"([\d.]+) → ([\d.]+) tok/s", finding.gain).groups())


def test_a_model_on_the_cpu_beside_an_empty_gpu():
    first = Rig("llamacpp").run(step_s=0.4, gpus=[EMPTY_GPU], cpu=host(server=7.8)).first
    assert (first.id, first.severity) == ("gpu_unused", "warning")
    # 1,008 GB/s over 15.1 GB a step, at the middle of 56 to 85%.
    assert gain_of(first) == (2.5, 47)


def test_the_driver_is_believed_over_an_engine_that_claims_the_gpu():
    rig = Rig("ollama", info={"memory_bytes": 7 * GIB, "gpu_share": 1.0})
    first = rig.run(running=0, gpus=[holding(170 << 20, memory_used_bytes=170 << 20, busy_share=0.0)]).first
    assert first.id == "gpu_unused"
    assert all(size in " ".join(first.evidence) for size in ("7.0 GiB", "0.2 GiB"))


@pytest.mark.parametrize(
    ("rig", "seen"),
    [
        ({}, {"gpus": (), "cpu": host(server=7.8)}),
        ({"local": False}, {"gpus": [EMPTY_GPU]}),
        ({}, {"gpus": [EMPTY_GPU], "cpu": host(server=0.01)}),
        ({}, {"gpus": [gpu(processes=(DeviceProcess(77, 20 * GIB),))]}),
        ({}, {"gpus": [gpu(memory_is_shared=True, ceiling_bytes_per_s=None, processes=())], "cpu": host(server=7.8)}),
    ],
    ids=["no GPU", "remote", "a proxy", "a container's pids", "a display chip"],
)
def test_no_unused_gpu(rig, seen):
    assert "gpu_unused" not in Rig(**rig).run(**seen).found


@pytest.mark.parametrize(
    ("rig", "seen"),
    [
        ({"engine": "ollama", "info": {"gpu_share": 0.8, "memory_bytes": 18 * GIB, "context_limit": 65536}}, {}),
        ({"engine": "llamacpp", "gpu_layers": 26}, {}),
        ({"engine": "llamacpp"}, {"gpus": [holding(11 * GIB, busy_share=0.3)], "cpu": host(server=7)}),
    ],
    ids=["the engine says", "a flag", "memory and cores"],
)
def test_layers_in_ram(rig, seen):
    rig = Rig(**rig).run(step_s=SLOW_STEP_S, **seen)
    assert rig.found == {"cpu_offload": "warning"}
    assert gain_of(rig.first) == (12, 47)


def test_an_embedding_in_ram_and_one_busy_core_are_normal():
    assert "cpu_offload" not in Rig("llamacpp").run(gpus=[holding(int(14.1 * GIB))], cpu=host(server=1.0)).found


def test_offload_that_is_deliberate_unused_or_free_is_a_note():
    assert Rig("llamacpp", kv_in_ram=True).run().found["cpu_offload"] == "info"
    assert Rig("ollama", info={"gpu_share": 0.6}).run(running=0).found == {"cpu_offload": "info"}
    assert not Rig(cpu_offload_bytes=GIB // 2).run().warnings


@pytest.mark.parametrize(
    "card",
    [gpu(spilled_bytes=5 * GIB), gpu(memory_used_bytes=int(23.8 * GIB), memory_busy_share=0.02)],
    ids=["GTT", "an idle memory controller"],
)
def test_a_driver_that_spills(card):
    assert Rig("llamacpp").run(step_s=0.2, gpus=[card]).warnings == {"vram_spill"}


@pytest.mark.parametrize(
    "card",
    [
        gpu(memory_used_bytes=int(23.8 * GIB)),
        gpu(spilled_bytes=GIB // 2),
        gpu(spilled_bytes=9 * GIB, memory_is_shared=True),
    ],
    ids=["full on purpose", "a little", "an APU"],
)
def test_no_spill(card):
    assert "vram_spill" not in Rig().run(step_s=0.2, gpus=[card]).found


def test_more_threads_than_cores():
    first = Rig("llamacpp", threads=32).run(cpu=host(server=7.9, waiting=22), **ON_CPU).first
    assert (first.id, first.severity, first.short_fix) == ("thread_count", "warning", "use -t 8")


def test_threads_are_counted_against_a_quota_even_where_no_flag_gives_them():
    limited = host(server=2.5, process={"quota_cores": 2.5, "quota_hit_share": 0.9})
    assert Rig("ollama").run(cpu=limited, **ON_CPU).first.short_fix == "num_thread 2"


def test_spare_threads_that_wait_for_nothing_are_harmless():
    assert "thread_count" not in Rig("llamacpp", threads=32).run(cpu=host(server=1.0)).found


@pytest.mark.parametrize(("threads", "found"), [(1, {"thread_count": "warning"}), (4, {})])
def test_one_thread_on_many_cores_is_too_few(threads, found):
    rig = Rig("llamacpp", threads=threads).run(
        20, cpu=host(server=threads, ceiling_bytes_per_s=900e9), gpus=(), step_s=0.3
    )
    assert {name: rig.found[name] for name in rig.found if name == "thread_count"} == found


def test_a_hog_is_contention_and_not_too_many_threads():
    assert Rig("llamacpp", threads=8).run(cpu=host(server=5, others=3, waiting=3), **ON_CPU).warnings == {
        "cpu_contention"
    }


def test_busy_neighbours_on_other_cores_are_not():
    assert not Rig("llamacpp", threads=4).run(cpu=host(server=4, others=4, waiting=0.05), **ON_CPU).warnings


def thrashing(**changes):
    return host(server=3, process={"major_faults_per_s": 900}, memory_stall_share=0.5, **changes)


def test_weights_reread_from_disk_with_no_swap():
    assert Rig().run(cpu=thrashing(reread_bytes_per_s=800e6), **ON_CPU).warnings == {"paging"}


def test_lazy_weights_and_a_neighbours_swapping_are_not_paging():
    assert "paging" not in Rig(lazy_weights=True).run(cpu=thrashing(reread_bytes_per_s=800e6), **ON_CPU).found
    assert "paging" not in Rig().run(cpu=host(swap_in_bytes_per_s=50e6), **ON_CPU).found


def test_heat_that_takes_the_clock_and_the_speed():
    hot = gpu(slowdown_reasons=frozenset({"thermal"}), clock_hz=1100e6, temperature_margin_c=0)
    rig = Rig().run(25).run(20, step_s=0.04, gpus=[hot])
    assert rig.warnings == {"throttled"}
    assert gain_of(rig.first) == pytest.approx((25, 50), rel=0.1)


@pytest.mark.parametrize(
    "card",
    [
        gpu(slowdown_reasons=frozenset({"power_cap"}), power_watts=449),
        gpu(slowdown_reasons=frozenset({"power_cap"}), power_watts=299, power_limit_watts=300, clock_hz=2000e6),
        gpu(slowdown_reasons=frozenset({"thermal"}), clock_hz=2600e6),
        gpu(slowdown_reasons=frozenset({"power_brake"})),
    ],
    ids=["at its cap", "a lowered cap", "thermal", "brake"],
)
def test_a_throttle_bit_at_a_healthy_speed_is_no_warning(card):
    assert not Rig().run(gpus=[card]).warnings


def test_a_low_clock_under_load_with_no_reason():
    stuck = gpu(clock_hz=700e6, power_watts=90)
    assert Rig().run(step_s=0.05, gpus=[stuck]).warnings == {"clocks_stuck"}


def test_a_low_clock_at_rest_or_by_a_lock_is_not_stuck():
    assert not Rig().run(running=0, gpus=[gpu(clock_hz=210e6, busy_share=0.0)]).found
    locked = gpu(clock_hz=700e6, power_watts=90, slowdown_reasons=frozenset({"clock_setting"}))
    assert "clocks_stuck" not in Rig().run(step_s=0.05, gpus=[locked]).found


TRAINER = DeviceProcess(99, 3 * GIB, "python")


def test_a_neighbour_that_keeps_the_gpu_busy():
    shared = [holding(18 * GIB, TRAINER)]
    assert Rig().run(5, running=0, gpus=shared).run(step_s=SLOW_STEP_S, gpus=shared).warnings == {"gpu_shared"}


def test_a_neighbour_that_crowds_the_model_out_comes_before_the_offload():
    rig = Rig("ollama", info={"gpu_share": 0.7}).run(step_s=SLOW_STEP_S, gpus=[holding(12 * GIB, TRAINER)])
    assert [each.id for each in rig.diagnosis.findings] == ["gpu_shared", "cpu_offload"]


def test_an_idle_neighbour_is_not_blamed():
    assert "gpu_shared" not in Rig().run(gpus=[holding(18 * GIB, TRAINER)]).found
    rig = Rig().run(5, running=0, gpus=[holding(18 * GIB, TRAINER, busy_share=0.0)])
    assert "gpu_shared" not in rig.run(step_s=SLOW_STEP_S, gpus=[holding(18 * GIB, TRAINER)]).found


def pair(width):
    return [gpu(link=PcieLink(4, 16)), gpu(key="gpu1", index=1, link=PcieLink(3, width))]


def test_tensor_parallelism_over_a_narrow_link():
    assert Rig(tensor_parallel=2).run(step_s=0.04, gpus=pair(1)).warnings == {"slow_gpu_link"}


@pytest.mark.parametrize(
    ("launch", "step_s", "width"),
    [({"split_mode": "layer"}, 0.08, 1), ({"tensor_parallel": 2}, 0.04, 16), ({"tensor_parallel": 2}, 0.011, 1)],
    ids=["a layer split", "a wide link", "fast all the same"],
)
def test_no_slow_link(launch, step_s, width):
    assert "slow_gpu_link" not in Rig(**launch).run(step_s=step_s, gpus=pair(width)).found
