import pytest
from msgspec.structs import replace

from phasetop.collectors.readings.hardware import DeviceProcess, DeviceReading, DeviceSpec, HardwareReading, HostReading
from phasetop.monitor.hardware.history import HardwareHistory, Placement

GIB = 1 << 30
SERVER = 7
HOST = HardwareReading("host", 0, host=HostReading("cpu", 8, ceiling_bytes_per_s=50e9))
SPEC = DeviceSpec("RTX 5090", 32 * GIB, 1792e9, 209e12, "NVIDIA GDDR", "a table")


def gpu(index, used_gib, *processes, **changes):
    reading = DeviceReading(f"gpu{index}", index, "card", memory_used_bytes=int(used_gib * GIB), processes=processes)
    return replace(reading, ceiling_bytes_per_s=1e12, slowdown_reasons=frozenset(), **changes)


def own(gib):
    return DeviceProcess(SERVER, None if gib is None else int(gib * GIB), "server")


def driver(*devices, time_s=0, **more):
    return HardwareReading("NVIDIA driver", time_s, devices, **more)


def exporter(*devices):
    return HardwareReading("DCGM exporter", 0, devices, remote=True)


def view(*readings, now_s=0, **placement):
    history = HardwareHistory(10, 1)
    for reading in readings:
        history.add(reading)
    return history.view(now_s, Placement(**{"local": True, "pids": (SERVER,), **placement}))


def serving(seen):
    return [device.key for device in seen.serving]


@pytest.mark.parametrize(
    ("devices", "expected"),
    [
        pytest.param([gpu(0, 20, own(20)), gpu(1, 2, own(2)), gpu(2, 0.4, own(0.4))], ["gpu0", "gpu1"], id="split"),
        pytest.param([gpu(0, 0.9, own(0.9)), gpu(1, 0.3, own(0.3))], ["gpu0"], id="tiny model"),
        pytest.param([gpu(0, 9, own(None)), gpu(1, 0.3, own(None))], ["gpu0"], id="Windows"),
        pytest.param([gpu(0, 0.2), gpu(1, 12)], ["gpu1"], id="WSL"),
        pytest.param([gpu(0, 0.7, DeviceProcess(99, GIB // 2))], ["gpu0"], id="container"),
        pytest.param([gpu(0, 12, DeviceProcess(99, 12 * GIB, "trainer"))], ["host"], id="a stranger's GPU"),
        pytest.param([gpu(0, 0.3)], ["host"], id="empty GPU"),
        pytest.param([], ["host"], id="no GPU"),
    ],
)
def test_where_the_model_runs(devices, expected):
    assert serving(view(driver(*devices), HOST)) == expected


def test_with_no_pids_known_any_process_that_computes_may_be_the_server():
    desktop, engine = DeviceProcess(3, 2 * GIB, "Xorg", computes=False), DeviceProcess(4, 9 * GIB, "python")
    assert serving(view(driver(gpu(0, 2, desktop), gpu(1, 9, engine)), HOST, pids=())) == ["gpu1"]


def test_a_remote_server_never_gets_local_hardware_or_its_problems():
    seen = view(driver(gpu(0, 20, own(20)), problem="broken"), HOST, local=False)
    assert (seen.devices, seen.problems) == ((), ())


def test_the_users_choice_of_gpu_wins_and_a_wrong_one_is_explained():
    readings = driver(gpu(0, 20, own(20)), gpu(1, 0)), HOST
    assert serving(view(*readings, gpus=(1,))) == ["gpu1"]
    wrong = view(*readings, gpus=(4,))
    assert (wrong.serving, wrong.problems) == ((), ("There is no GPU 4. --gpu takes 0, 1.",))
    assert "--local" in view(*readings, gpus=(0,), local=False).problems[0]


def test_a_second_makers_cards_are_numbered_after_the_firsts():
    radeon = HardwareReading("graphics driver", 0, (gpu(0, 0, key="radeon"),))
    seen = view(driver(gpu(0, 0), gpu(1, 0)), radeon, HOST, gpus=(2,))
    assert [device.index for device in seen.devices] == [0, 1, 2, None] and serving(seen) == ["radeon"]


def test_overrides_change_only_the_serving_devices_and_never_a_measurement():
    readings = driver(gpu(0, 20, own(20), dram_share=0.5), gpu(1, 0)), HOST
    used, other, _ = view(*readings, device=SPEC).devices
    assert (used.ceiling_bytes_per_s, used.peak_flops_per_s, other.ceiling_bytes_per_s) == (1792e9, 209e12, 1e12)
    [used] = view(*readings, device=SPEC, bandwidth_bytes_per_s=9e11).serving
    assert (used.ceiling_bytes_per_s, used.ceiling_source, used.measured_bytes_per_s) == (9e11, "--bandwidth", 5e11)


def test_with_no_device_read_the_users_stands_in():
    [given] = view(HOST, local=False, device=SPEC).devices
    assert (given.name, given.serving, given.ceiling_bytes_per_s, given.throttling) == ("RTX 5090", True, 1792e9, None)
    assert serving(view(HOST, device=SPEC)) == serving(view(local=False, bandwidth_bytes_per_s=1e11)) == ["given"]
    [host] = view(HOST, bandwidth_bytes_per_s=1e11).serving
    assert (host.kind, host.ceiling_bytes_per_s) == ("cpu", 1e11)


def test_an_exporter_elsewhere_replaces_the_local_cards_and_one_here_adds_its_counter():
    here = driver(gpu(0, 20, own(20)))
    assert serving(view(here, HOST, exporter(gpu(0, 0, key="far")), local=False)) == ["far"]
    card, _ = view(here, HOST, exporter(gpu(0, 20, dram_share=0.25))).devices
    assert (card.server_memory_bytes, card.measured_bytes_per_s, card.measured_source) == (20 * GIB, 2.5e11, "DCGM")


def test_a_broken_driver_does_not_make_it_cpu_inference():
    seen = view(driver(problem="mismatch"), HOST)
    assert (seen.serving, seen.problems, len(seen.devices)) == ((), ("mismatch",), 1)


def test_a_source_that_never_answers_is_named_after_a_while():
    history = HardwareHistory(10, 1)
    history.expect("NVIDIA driver", 0)
    history.add(HOST)
    early = history.view(1, Placement(local=True))
    for time_s in range(2, 10):
        history.add(replace(HOST, time_s=time_s))
        problems = history.view(time_s, Placement(local=True)).problems
    [problem] = problems
    assert (early.problems, early.serving) == ((), ()) and "NVIDIA driver has not answered for 9.0 s" in problem


def test_no_source_is_blamed_for_the_time_in_which_phasetop_was_stopped():
    history = HardwareHistory(10, 1)
    history.add(HOST)
    history.view(0, Placement(local=True))
    assert history.view(600, Placement(local=True)).problems == ()


def test_old_readings_keep_their_figures_but_give_no_verdict_or_measurement():
    reading = driver(gpu(0, 20, dram_share=0.5))
    [fresh], [old] = view(reading, now_s=2).devices, view(reading, now_s=30).devices
    assert (fresh.age_s, fresh.throttling, fresh.measured_bytes_per_s) == (None, (), 5e11)
    assert (old.age_s, old.throttling, old.measured_bytes_per_s, old.memory_used_bytes) == (30, None, None, 20 * GIB)


def test_readings_from_before_a_long_gap_are_left_out():
    readings = driver(gpu(0, 20, dram_share=0.9)), driver(gpu(0, 20, dram_share=0.1), time_s=60)
    assert view(*readings, now_s=60).devices[0].measured_bytes_per_s == 1e11
