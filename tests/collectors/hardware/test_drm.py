import shutil
import struct

import pytest
from pytest import approx

from phasetop.collectors.hardware.drm import DrmSource
from phasetop.collectors.readings.hardware import PcieLink
from tests.collectors.hardware.watching import reasons, watch, write_files

GIB = 1 << 30
HWMON = "hwmon/hwmon3/"
XE = "tile0/gt0/freq0/"


def metrics(version, size, offset, layout, *values):
    data = bytearray(struct.pack("<HBB", size, *version).ljust(size, b"\0"))
    struct.pack_into(layout, data, offset, *values)
    return bytes(data)


def flags(mask):
    return metrics((1, 3), 120, 112, "<Q", mask)


RADEON = {
    "uevent": "PCI_ID=1002:744C\nPCI_SLOT_NAME=0000:03:00.0",
    "revision": "0xc8",
    "gpu_busy_percent": 97,
    "mem_info_vram_total": 24 * GIB,
    "mem_info_vram_used": 18 * GIB,
    "mem_info_gtt_total": 32 * GIB,
    "mem_info_gtt_used": 3 * GIB,
    "pp_dpm_sclk": "S: 19Mhz\n1: 2000Mhz *\n2: 2500Mhz",
    "pp_dpm_pcie": "0: 2.5GT/s, x1 78Mhz\n1: 8.0GT/s, x4 156Mhz *\n2: 16.0GT/s, x16 623Mhz",
    "gpu_metrics": flags(0),
    HWMON + "freq1_input": 2_000_000_000,
    HWMON + "power1_input": 295_000_000,
    HWMON + "power1_cap": 300_000_000,
    HWMON + "temp1_label": "junction",
    HWMON + "temp1_input": 80_000,
    HWMON + "temp1_crit": 110_000,
    HWMON + "temp2_label": "edge",
    HWMON + "temp2_input": 60_000,
    HWMON + "temp2_crit": 100_000,
}
ARC = {
    "uevent": "PCI_ID=8086:E20B\nPCI_SLOT_NAME=0000:0b:00.0",
    "revision": "0x00",
    XE + "act_freq": 1425,
    XE + "cur_freq": 2850,
    XE + "min_freq": 400,
    XE + "rp0_freq": 2850,
    XE + "throttle/reason_thermal": 1,
    HWMON + "energy1_label": "card",
    HWMON + "energy1_input": 0,
    HWMON + "energy2_label": "pkg",
    HWMON + "energy2_input": 1,
}


def put(root, files, card="card0"):
    write_files(root / "sys/class/drm" / card / "device", files)


def look(root, files, **options):
    put(root, files)
    [card] = watch(DrmSource(frozenset, root), **options).devices
    return card


def open_files(root, pid, *files):
    (root / f"proc/{pid}/fd").mkdir(parents=True)
    for number, (target, info) in enumerate(files):
        (root / f"proc/{pid}/fd/{number}").symlink_to(target)
        write_files(root, {f"proc/{pid}/fdinfo/{number}": info})


def test_a_radeon_is_named_by_its_ids_and_its_sensors_by_label(tmp_path):
    card = look(tmp_path, RADEON)
    assert (card.name, card.ceiling_bytes_per_s) == ("AMD Radeon RX 7900 XTX", 960e9)
    assert (card.temperature_c, card.temperature_margin_c, card.power_watts) == approx((60, 30, 295))
    assert (card.memory_used_bytes, card.memory_total_bytes, card.spilled_bytes) == (18 * GIB, 24 * GIB, 3 * GIB)
    assert (card.clock_hz, card.max_clock_hz, card.link_under_load) == (2e9, 2.5e9, PcieLink(3, 4, 4, 16))


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"gpu_metrics": flags(1 << 36)}, []),
        ({"gpu_metrics": flags(1 << 36), HWMON + "temp1_input": 106_000}, [("hotspot_thermal", "warning")]),
        ({"gpu_metrics": flags(1 << 34)}, [("thermal", "warning")]),
        ({"gpu_metrics": flags(1)}, [("power_cap", "info")]),
        ({"gpu_metrics": flags(1), HWMON + "power1_input": 60_000_000}, []),
        ({"gpu_metrics": metrics((2, 3), 152, 120, "<Q", 1 << 16)}, [("current_limit", "info")]),
    ],
)
def test_amd_throttle_flags(tmp_path, changes, expected):
    assert reasons(look(tmp_path, RADEON | changes)) == expected


@pytest.mark.parametrize("data", [None, b"x", flags(1)[:115], flags(2**64 - 1), metrics((1, 9), 120, 112, "<Q", 1)])
def test_metrics_that_cannot_be_decoded_are_no_verdict(tmp_path, data):
    card = look(tmp_path, RADEON | {"gpu_metrics": data})
    assert card.throttling is None and card.throttling_missing


@pytest.mark.parametrize("rubbish", [b"", b"\xff\x00\x1b[2J", b"9" * 5000, b"-1", b"nan"])
def test_any_one_file_may_hold_rubbish(tmp_path, rubbish):
    for files in (RADEON, ARC):
        for name in files.keys() - {"uevent"}:
            assert look(tmp_path, files | {name: rubbish}, ticks=2).name.isprintable()
        shutil.rmtree(tmp_path / "sys")


def test_strix_halo_shares_ram_and_throttles_only_while_its_counters_rise(tmp_path):
    halo = RADEON | {"uevent": "PCI_ID=1002:1586", "revision": "0xc1", "mem_info_vram_total": GIB // 2}

    def heat(per_tick):
        def advance(tick):
            counters = (9, 9, 9, 9, tick, 9 + per_tick * tick, 0)
            put(tmp_path, halo | {"gpu_metrics": metrics((3, 0), 264, 228, "<7I", *counters)})

        return watch(DrmSource(frozenset, tmp_path), before_tick=advance).devices[0]

    card = heat(0)
    assert (card.memory_is_shared, card.memory_total_bytes, card.spilled_bytes) == (True, 32.5 * GIB, None)
    assert (card.ceiling_bytes_per_s, reasons(card), reasons(heat(50))) == (256e9, [], [("thermal", "warning")])


def test_a_suspended_card_is_not_read(tmp_path):
    card = look(tmp_path, RADEON | {"power/runtime_status": "suspended"})
    assert (card.temperature_c, card.serving, card.throttling_missing) == (None, False, "the GPU is powered down")


def test_a_card_that_vanishes_is_reported(tmp_path):
    put(tmp_path, RADEON)
    source = DrmSource(frozenset, tmp_path)
    source.read(0)
    shutil.rmtree(tmp_path / "sys")
    assert "0000:03:00.0 is lost" in source.read(1).problem


def test_connectors_and_other_makers_are_passed_over(tmp_path):
    put(tmp_path, RADEON, "card0-DP-1")
    put(tmp_path, {"uevent": "PCI_ID=10DE:2684"}, "card1")
    assert DrmSource(frozenset, tmp_path).read(0).devices == ()


def test_arc_power_comes_from_the_energy_counter_that_moves(tmp_path):
    def advance(tick):
        put(tmp_path, ARC | {HWMON + "energy2_input": 150_000_000 * (tick + 1)})

    [card] = watch(DrmSource(frozenset, tmp_path), before_tick=advance).devices
    assert (card.ceiling_bytes_per_s, card.power_watts, card.busy_share) == (456e9, approx(150), None)
    assert [(one.reason, one.clock_lost_share) for one in card.throttling] == [("thermal", 0.5)]
    assert reasons(look(tmp_path, ARC | {XE + "cur_freq": 400})) == []


def test_a_laptops_display_chip_is_read_but_not_taken_for_the_servers(tmp_path):
    write_files(tmp_path / "sys/class/drm/card0/gt/gt0", {"rps_act_freq_mhz": 900, "throttle_reason_pl1": 0})
    card = look(tmp_path, {"uevent": "PCI_ID=8086:46A6\nPCI_SLOT_NAME=0000:00:02.0"})
    assert (card.clock_hz, card.memory_is_shared, card.throttling, card.serving) == (9e8, True, (), False)


def test_the_server_is_found_by_the_devices_that_it_has_open(tmp_path):
    put(tmp_path, RADEON)
    put(tmp_path, RADEON | {"uevent": "PCI_ID=1002:744C\nPCI_SLOT_NAME=0000:07:00.0"}, "card1")
    render = ("/dev/dri/renderD129", "drm-pdev:\t0000:07:00.0\ndrm-client-id:\t4\ndrm-memory-vram:\t5242880 KiB")
    open_files(tmp_path, 10, render, render)
    open_files(tmp_path, 20, ("/dev/null", ""))
    open_files(
        tmp_path, 30, ("/dev/kfd", ""), ("/dev/dri/renderD128", "drm-pdev:\t0000:03:00.0\ndrm-memory-vram:\t12 KiB")
    )

    def serving(pid):
        view = watch(DrmSource(lambda: frozenset({10, 20, 30, 40}), tmp_path), pids=(pid,))
        return [(card.index, card.serving_basis, card.server_memory_bytes) for card in view.serving]

    assert serving(10) == [(1, "process", 5 * GIB)]
    assert serving(20) == []
    assert serving(30) == [(0, "process", None)]
    assert serving(40) == [(0, "guess", None), (1, "guess", None)]
