import ctypes
import os
import subprocess
import sys
import threading

import psutil
import pytest
from pytest import approx

from phasetop.collectors.hardware.inventory import WindowsAdapters
from phasetop.collectors.hardware.nvidia import NvidiaSource
from phasetop.collectors.hardware.sources import read_once
from phasetop.collectors.readings.hardware import PcieLink
from phasetop.monitor.hardware.history import HardwareHistory, Placement
from tests.collectors.hardware.stand_in import GIB, H100, RTX_4090
from tests.collectors.hardware.watching import reasons, watch, write_files

NO_SUCH_PID = 4_999_999
GB10 = {
    "Name": "NVIDIA GB10",
    "UtilizationRates": (90, 0),
    "ClockInfo.1": 2400,
    "MaxClockInfo.1": 3003,
    "MemoryBusWidth": 0,
    "Temperature.0": 60,
    "Reasons": 0,
    "CurrPcieLinkGeneration": 1,
    "CurrPcieLinkWidth": 1,
}


def one_card(driver, answers):
    driver.answer(answers)
    [card] = NvidiaSource().read(0).devices
    return card


def test_a_card_is_read_in_base_units(driver):
    card = one_card(driver, RTX_4090 | {"Field.82": 66})
    assert (card.key, card.name, card.hardware_class) == ("GPU-0", "NVIDIA GeForce RTX 4090", "NVIDIA GDDR")
    assert (card.memory_used_bytes, card.memory_total_bytes) == (20 * GIB, 24 * GIB)
    assert (card.busy_share, card.memory_busy_share, card.clock_hz) == (0.95, 0.7, 2.7e9)
    assert (card.power_watts, card.power_limit_watts) == (400, 450)
    assert (card.temperature_c, card.temperature_margin_c, card.memory_temperature_c) == (70, 14, 66)
    assert (card.ceiling_bytes_per_s, card.ceiling_source) == (approx(1008.096e9), "384 bit × 10,501 MHz")
    assert card.link == PcieLink(4, 8, 4, 16)


def test_an_old_driver_is_read_through_the_calls_that_it_has(driver):
    driver.load("-DOLD_DRIVER")
    card = one_card(driver, RTX_4090 | {"Reasons": 0x20})
    assert (card.temperature_c, card.temperature_margin_c) == (70, 20)
    assert card.memory_used_bytes == 20.5 * GIB
    assert card.slowdown_reasons == {"thermal"}
    assert (card.ceiling_bytes_per_s, card.ceiling_source, card.processes) == (1008e9, "device table", None)


@pytest.mark.parametrize("error", ["!3", "!4", "!10", "!13", "!999", "!12345"])
def test_any_one_call_may_fail_without_losing_the_card(driver, error):
    for call in (*H100, "UUID"):
        driver.answer(H100 | {call: error})
        view = watch(NvidiaSource(), ticks=2)
        assert len(view.devices) == 1 and not view.problems, call


def test_a_card_that_answers_nothing_shows_no_zeros(driver):
    driver.answer({"Name": "\xf8\xff", "Memory": "!4"})
    [card] = watch(NvidiaSource()).devices
    assert card.name == "NVIDIA GPU"
    assert {card.busy_share, card.memory_total_bytes, card.power_watts, card.ceiling_bytes_per_s} == {None}
    assert card.throttling is None and "does not report" in card.throttling_missing


def test_a_name_cannot_carry_control_characters(driver):
    assert one_card(driver, {"Name": "GPU\x1b[2J\x07"}).name == "GPU[2J"


def test_refusals_are_remembered_and_passing_errors_are_not(driver):
    driver.answer(RTX_4090 | {"PowerUsage": "!3", "UtilizationRates": "!999"})
    watch(NvidiaSource(), ticks=7)
    asked = [
        driver.times_asked(f"0.{call}") for call in ("PowerUsage", "UtilizationRates", "MemoryBusWidth", "Compute")
    ]
    assert asked == [1, 7, 1, 2]


@pytest.mark.parametrize(
    ("answers", "margin_c"),
    [({"Margin": 0}, 0), ({"Margin": -3}, -3), ({"Margin": None, "TemperatureThreshold.3": 0}, None)],
)
def test_margins_at_and_past_the_limit(driver, answers, margin_c):
    assert one_card(driver, RTX_4090 | answers).temperature_margin_c == margin_c


def test_the_ceiling_follows_an_overclock_but_not_an_idle_clock(driver):
    source = NvidiaSource()
    ceilings = []
    for tick, mhz in enumerate((405, 11501, 405)):
        driver.answer(RTX_4090 | {"ClockInfo.2": mhz})
        ceilings.append(round(source.read(tick).devices[0].ceiling_bytes_per_s / 1e9))
    assert ceilings == [1008, 1104, 1104]


def test_a_card_that_the_table_lacks_still_has_a_ceiling_and_a_class(driver):
    card = one_card(driver, H100 | {"Name": "NVIDIA X900"})
    assert (round(card.ceiling_bytes_per_s / 1e9), card.hardware_class) == (3352, "NVIDIA HBM")


@pytest.mark.parametrize("answers", [{}, {"Memory": (0, 0, 0)}])
@pytest.mark.parametrize(("name", "ceiling"), [("NVIDIA GB10", 273e9), ("NVIDIA GB30", None)])
def test_unified_memory_is_the_systems_and_has_no_link(driver, answers, name, ceiling):
    driver.answer(GB10 | answers | {"Name": name})
    [card] = watch(NvidiaSource()).devices
    assert card.memory_is_shared and card.memory_total_bytes == psutil.virtual_memory().total
    assert (card.ceiling_bytes_per_s, card.temperature_c) == (ceiling, 60)
    assert (card.link_under_load, card.memory_busy_share, card.throttling) == (None, None, ())


def test_gpm_gives_measured_traffic_from_the_second_reading(driver):
    driver.answer(H100)
    assert watch(NvidiaSource(), ticks=1).devices[0].measured_bytes_per_s is None
    [card] = watch(NvidiaSource()).devices
    assert (card.measured_bytes_per_s, card.measured_source) == (approx(0.6 * 3352.32e9), "GPM")


@pytest.mark.parametrize("answers", [{"Dram": "nan"}, {"Dram": 250}, {"Dram": "!4"}, {"GpmSupport": 0}])
def test_a_bad_gpm_sample_is_no_measurement(driver, answers):
    driver.answer(H100 | answers)
    assert watch(NvidiaSource()).devices[0].measured_bytes_per_s is None


def test_gpm_can_be_left_alone(driver):
    driver.answer(H100)
    watch(NvidiaSource(gpu_counters=False))
    assert driver.times_asked("0.GpmSupport") == driver.times_asked("0.Dram") == 0


@pytest.mark.parametrize(
    ("version", "timer", "counted"),
    [("580.82.07", "Field.269", True), ("580.65.06", "Field.269", False), ("535.1", "ViolationStatus.1", True)],
)
def test_time_share_comes_from_the_timer_that_this_driver_has(driver, version, timer, counted):
    def advance(tick):
        driver.answer(RTX_4090 | {timer: 400_000_000 * tick}, driver=version)

    [card] = watch(NvidiaSource(), before_tick=advance).devices
    assert [(one.reason, one.time_share) for one in card.throttling] == [("thermal", approx(0.4))] * counted


def test_the_server_is_found_among_several_cards(driver):
    server, other = os.getpid(), os.getppid()
    driver.answer(
        RTX_4090 | {"Compute": (2, other, 19 * GIB, -1, server, GIB // 3, -1)},
        RTX_4090 | {"Compute": (1, server, 19 * GIB, -1), "Graphics": (1, server, 19 * GIB, -1)},
        RTX_4090 | {"Graphics": (1, server, 9 * GIB, -1)},
    )
    view = watch(NvidiaSource(), pids=(server,))
    assert [(card.index, card.server_memory_bytes) for card in view.serving] == [(1, 19 * GIB), (2, 9 * GIB)]
    assert [(one.pid, one.name) for one in view.devices[0].other_processes] == [(other, psutil.Process(other).name())]


def test_pids_from_outside_a_container_are_not_taken_for_strangers(driver):
    driver.answer(RTX_4090 | {"Memory": (24 * GIB, 0, 0)}, RTX_4090 | {"Compute": (1, NO_SUCH_PID, -1, -1)})
    [card] = watch(NvidiaSource(), pids=(os.getpid(),)).serving
    assert (card.index, card.serving_basis, card.other_processes) == (1, "guess", ())


def test_a_mig_instance_has_its_share_of_the_card(driver):
    server = os.getpid()
    instances = [
        {"GpuInstanceId": 2, "Memory": (39 * GIB, 0, 30 * GIB)},
        {"GpuInstanceId": 5, "Memory": (19 * GIB, 0, 15 * GIB), "Compute": (1, server, 15 * GIB, 5)},
    ]
    driver.answer(H100 | {"mig": instances, "Memory": "!4", "Compute": "!4", "UtilizationRates": None, "Dram.5": 80})
    [card] = watch(NvidiaSource(), pids=(server,)).serving
    assert (card.memory_used_bytes, card.memory_total_bytes, card.memory_is_shared) == (15 * GIB, 19 * GIB, False)
    assert card.ceiling_bytes_per_s == approx(3352.32e9 / 4)
    assert card.measured_bytes_per_s == approx(0.8 * 3352.32e9 / 4)
    assert "whole MIG card" in watch(NvidiaSource()).devices[0].ceiling_source


@pytest.mark.parametrize(("code", "words"), [(9, None), (18, "Reboot"), (4, "permissions"), (999, "nvidia-smi")])
def test_a_failed_start_says_why_unless_there_is_no_driver(driver, code, words):
    driver.answer(RTX_4090, init=f"!{code}")
    reading = NvidiaSource().read(0)
    assert not reading.devices
    assert words in reading.problem if words else reading.problem is None


def test_starting_is_retried_ever_less_often(driver):
    driver.answer(RTX_4090, init="!18")
    source = NvidiaSource()
    watch(source, ticks=40)
    assert driver.times_asked("-1.Init") == 4
    driver.answer(RTX_4090)
    reading = source.read(200)
    assert len(reading.devices) == 1 and reading.problem is None


def test_a_card_given_to_another_job_is_passed_over(driver):
    driver.answer({"Handle": "!4"}, RTX_4090)
    reading = NvidiaSource().read(0)
    assert [card.index for card in reading.devices] == [1] and reading.problem is None


def test_a_lost_card_is_named_while_the_rest_go_on_and_comes_back(driver):
    samples = ctypes.c_int.in_dll(driver.library, "live_samples")
    samples.value = 0
    source, history = NvidiaSource(), HardwareHistory(10, 1)
    views = []
    for tick in range(20):
        driver.answer(dict.fromkeys((*H100, "Handle"), "!15") if 2 <= tick < 10 else H100, H100)
        history.add(source.read(tick))
        views.append(history.view(tick, Placement(local=True)))
    lost, healthy = views[9].devices
    assert "GPU 0 is lost" in views[9].problems[0]
    assert (lost.age_s, lost.throttling, healthy.age_s, healthy.throttling) == (8, None, None, ())
    assert not views[-1].problems and [card.age_s for card in views[-1].devices] == [None, None]
    assert samples.value == 4


def test_a_blocked_call_holds_up_only_its_own_thread(driver):
    driver.answer(RTX_4090)
    source, history = NvidiaSource(), HardwareHistory(10, 1)
    history.add(source.read(0))
    driver.answer(RTX_4090 | {"PowerUsage": "~"})
    before = set(threading.enumerate())
    [reading] = read_once([source], timeout_s=0.05)
    [blocked] = set(threading.enumerate()) - before
    view = history.view(8, Placement(local=True))
    driver.answer(RTX_4090)
    blocked.join()
    assert blocked.daemon and "did not answer" in reading.problem
    assert view.devices[0].age_s == 8 and "NVIDIA driver has not answered for 8.0 s" in view.problems[0]


def test_a_power_brake_alarms_on_an_idle_card_and_unknown_bits_do_not(driver):
    idle = H100 | {"UtilizationRates": (0, 0), "PowerUsage": 70_000}
    driver.answer(idle | {"Reasons": 0x88, "ClockInfo.1": 99}, idle | {"Reasons": 0x10005})
    braked, calm = watch(NvidiaSource()).devices
    assert reasons(braked) == [("power_brake", "critical")] and reasons(calm) == []
    assert (braked.throttling[0].time_share, braked.throttling[0].clock_lost_share) == (1, approx(0.95))


@pytest.mark.skipif(sys.platform != "linux", reason="finds the library through LD_LIBRARY_PATH")
def test_a_fresh_process_finds_the_library_by_its_name(driver):
    driver.answer(RTX_4090)
    script = "from phasetop.collectors.hardware.sources import read_once; print(read_once()[0].devices[0].name)"
    environment = os.environ | {"LD_LIBRARY_PATH": str(driver.path.parent)}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == b"NVIDIA GeForce RTX 4090\n"


def pci_card(root, driver="nvidia", status="active", control="on"):
    folder = root / "sys/bus/pci/devices/0000:01:00.0"
    files = {"vendor": "0x10de", "class": "0x030000", "power/runtime_status": status, "power/control": control}
    write_files(folder, files)
    if driver and not (folder / "driver").exists():
        (root / driver).mkdir()
        (folder / "driver").symlink_to(root / driver)
    return root


def test_the_margin_counts_to_the_thermal_target_and_the_limits_range_is_read(driver):
    card = one_card(driver, RTX_4090 | {"TemperatureThreshold.5": 72, "PowerManagementLimitConstraints": (1, 600_000)})
    assert (card.temperature_margin_c, card.target_temperature_c, card.max_power_limit_watts) == (2, 72, 600)


def test_a_desktop_program_on_windows_is_no_compute_process(driver):
    listed = (1, os.getpid(), -1, -1)
    [process] = one_card(driver, RTX_4090 | {"Compute": listed, "Graphics": listed}).processes
    assert not process.computes


@pytest.mark.parametrize(("bound", "seen"), [(None, [True]), ("nouveau", [True]), ("vfio-pci", [False])])
def test_a_driver_that_is_not_loaded_is_reported(driver, tmp_path, bound, seen):
    driver.answer(init="!9")
    unread = NvidiaSource(root=pci_card(tmp_path, bound)).read(0).unread
    assert ([each.cause for each in unread], [each.seen for each in unread]) == (["driver_not_loaded"], seen)


def test_a_sleeping_laptop_gpu_is_not_woken_and_an_unused_one_is_let_go(driver, tmp_path):
    laptop = {"Name": "NVIDIA GeForce RTX 4060 Laptop GPU", "UtilizationRates": (0, 0), "Graphics": (0,)}
    driver.answer(RTX_4090 | laptop)
    source = NvidiaSource(root=pci_card(tmp_path, status="suspended", control="auto"))
    assert [source.read(time_s).devices[0].asleep for time_s in range(3)] == [True] * 3
    pci_card(tmp_path, control="auto")
    assert [source.read(time_s).devices[0].asleep for time_s in range(3, 20)] == [False] + [True] * 16
    assert driver.times_asked("-1.Init") == driver.times_asked("-1.Shutdown") == 1


def test_amd_and_intel_on_windows_are_named_as_unread():
    names = ["NVIDIA GeForce RTX 4090", "AMD Radeon RX 7900 XTX", "Intel(R) UHD Graphics 770", "Intel(R) Arc(TM) B580"]
    assert [each.integrated for each in WindowsAdapters(names).read(0).unread] == [False, True, False]
