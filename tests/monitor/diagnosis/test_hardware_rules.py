import re

import pytest

from phasetop.collectors.readings.hardware import BusyProgram, DeviceProcess, PcieLink, UnreadGpu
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


T4 = {"name": "Tesla T4", "power_watts": 69, "power_limit_watts": 70, "default_power_limit_watts": 70}
CAPPED = {"slowdown_reasons": frozenset({"power_cap"}), "clock_hz": 900e6, "max_clock_hz": 1590e6}


def test_a_stock_power_cap_at_a_healthy_speed_is_no_finding():
    rig = Rig().run(gpus=[gpu(**T4, **CAPPED)])
    assert "throttled" not in rig.found
    assert [each.severity for each in rig.snapshots[-1].hardware.serving[0].throttling] == ["info"]


@pytest.mark.parametrize(
    ("card", "cause"),
    [
        (T4 | {"max_power_limit_watts": 70}, "fixed_cap"),
        (T4 | {"max_power_limit_watts": 120, "is_laptop": True}, "fixed_cap"),
        (T4 | {"max_power_limit_watts": 120}, "cap"),
        (T4 | {"on_battery": True, "is_laptop": True}, "battery"),
    ],
)
def test_only_a_limit_that_can_be_raised_is_to_be_raised(card, cause):
    findings = Rig().run(step_s=SLOW_STEP_S, gpus=[gpu(**card, **CAPPED)]).diagnosis.findings
    [found] = [each for each in findings if each.id == "throttled"]
    assert (found.cause, "nvidia-smi -pl 120" in found.fix) == (cause, cause == "cap")


def test_a_driver_that_is_not_loaded_is_the_diagnosis():
    rig = Rig("llamacpp")
    rig.unread = (UnreadGpu("The NVIDIA GPU", "driver_not_loaded", "Its driver is not loaded.", "Reinstall it."),)
    first = rig.run(cpu=host(server=7.8), **ON_CPU).first
    assert (first.id, first.severity, first.fix) == ("gpu_unused", "warning", "Reinstall it.")


@pytest.mark.parametrize(("integrated", "cores", "on_cpu"), [(False, 7.8, False), (True, 1, False), (True, 7.8, True)])
def test_a_gpu_that_cannot_be_read_does_not_become_the_cpu(integrated, cores, on_cpu):
    rig = Rig("llamacpp")
    rig.unread = (UnreadGpu("AMD Radeon", "no_reader", "It cannot be read.", "Name it.", integrated),)
    hardware = rig.run(cpu=host(server=cores), **ON_CPU).snapshots[-1].hardware
    assert (bool(hardware.serving), bool(hardware.problems)) == (on_cpu, not on_cpu)
    assert ("an unused GPU" in dict(rig.diagnosis.unchecked)) != on_cpu


@pytest.mark.parametrize("changes", [{"busy_share": 0.9}, {"busy_share": 0.0, "built_for_models": True}])
def test_a_busy_integrated_gpu_and_an_unlisted_mac_or_jetson_run_the_model(changes):
    chip = gpu(memory_is_shared=True, ceiling_bytes_per_s=None, processes=None, **changes)
    assert [each.kind for each in Rig().run(gpus=[chip]).snapshots[-1].hardware.serving] == ["gpu"]


@pytest.mark.parametrize(("visible", "serving"), [(("1",), [1]), (("GPU-b",), [1]), (None, [0, 1])])
def test_cuda_visible_devices_chooses_the_card_where_the_pids_do_not_match(visible, serving):
    strangers = (DeviceProcess(77, 20 * GIB),)
    cards = [gpu(key=f"GPU-{name}", index=index, processes=strangers) for index, name in enumerate("ab")]
    hardware = Rig().run(2, gpus=cards, cpu=host(process={"visible_gpus": visible})).snapshots[-1].hardware
    assert [each.index for each in hardware.serving] == serving


def test_a_counter_of_zero_beside_flowing_tokens_is_not_believed():
    view = Rig().run(gpus=[gpu(dram_share=0.0)]).snapshots[-1].bandwidth
    assert (view.measured, round(view.utilisation, 1)) == (False, 0.7)


def test_the_program_that_takes_the_cores_is_named():
    cpu = host(server=5, others=3, waiting=3, busy_programs=(BusyProgram("ffmpeg", 99, 2.9),))
    assert "Stop ffmpeg (pid 99)" in Rig("llamacpp", threads=8).run(cpu=cpu, **ON_CPU).first.fix
