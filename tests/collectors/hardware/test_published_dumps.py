"""Other people's recordings of real hardware. They are not part of this repository, so these tests may be skipped."""

import json
from pathlib import Path

import pytest
from pytest import approx

from phasetop.collectors.hardware.dcgm import DcgmSource
from phasetop.collectors.hardware.drm import DrmSource
from phasetop.collectors.hardware.nvidia import NvidiaSource
from tests.collectors.hardware.fake_exporter import FakeExporter
from tests.collectors.hardware.nvidia_smi import answers_from
from tests.collectors.hardware.watching import reasons, watch, write_files

DUMPS = Path(__file__).parents[4] / "shared/outside/hardware"
MIB = 1 << 20
pytestmark = pytest.mark.skipif(not DUMPS.is_dir(), reason="the published dumps are not beside this checkout")

# The first card's °C, margin, W and GB/s. The dumps hold no bus width, so the ceilings are the table's.
NVIDIA = {
    "q/8x-h100_535.161.08_power-brake.txt": (29, 56, 68, 3352),
    "q/8x-rtx-4090_535.154.05_power-cap.txt": (30, 53, 19, 1008),
    "q/gb10_595.91.07_load.excerpt.txt": (46, 50, 18, 273),
    "q/h100-80gb-hbm3_590.48.01_idle.txt": (41, 46, 70, 3352),
    "q/h100-80gb-hbm3_590.48.01_load.txt": (59, 26, 629, 3352),
    "q/h200-mig_590.48.01_idle.txt": (28, 59, 78, 4814),
    "q/h200-mig_590.48.01_load.txt": (36, 46, 295, 4814 / 2),
    "q/h200_590.48.01_idle.txt": (28, 59, 78, 4814),
    "q/h200_590.48.01_load.txt": (52, 35, 627, 4814),
    "q/l40s_595.80_idle.txt": (64, 24, 183, 864),
    "q/l40s_595.80_load.txt": (54, 34, 110, 864),
    "q/rtx-2080-super_595.71.05_idle.txt": (40, 49, 38, 496),
    "q/rtx-2080-super_595.71.05_load.txt": (45, 44, 99, 496),
    "q/rtx-2080-super_610.57.04_idle.txt": (33, 56, 39, 496),
    "q/rtx-2080-super_610.57.04_load.txt": (38, 51, 98, 496),
    "q/rtx-2080-super_610.62_windows_idle.txt": (39, 50, 37, 496),
    "q/rtx-2080-super_610.62_windows_load.txt": (44, 45, 98, 496),
    "q/rtx-4080-super_595.71.05_idle.txt": (43, 47, 26, 736),
    "q/rtx-4080-super_595.71.05_load.txt": (45, 45, 84, 736),
    "xml/a100-sxm4-v12.xml": (27, 58, 67, 2039),
    "xml/a10g.xml": (17, 71, 26, 600),
    "xml/rtx-3060-v12.xml": (42, 51, 12, 360),
    "xml/rtx-3080-v13.xml": (27, 66, 140, 760),
    "xml/rtx-3090-v12.xml": (37, 56, 27, 936),
    "xml/rtx-4000-sff-ada-v13.xml": (38, 49, 9, 280),
    "xml/tesla-t4.xml": (40, 45, 27, 320),
}
THROTTLED = {
    "q/8x-h100_535.161.08_power-brake.txt": {index: [("power_brake", "critical")] for index in range(8)},
    "q/8x-rtx-4090_535.154.05_power-cap.txt": {1: [("power_cap", "info")], 4: [("power_cap", "info")]},
}


def gigabytes(card):
    return card.ceiling_bytes_per_s and card.ceiling_bytes_per_s / 1e9


@pytest.mark.parametrize("name", NVIDIA)
def test_nvidia_smi(driver, name):
    version, gpus = answers_from(DUMPS / f"nvidia-smi-{name}")
    driver.answer(*gpus, driver=version)
    view = watch(NvidiaSource())
    first = view.devices[0]
    assert (first.temperature_c, first.temperature_margin_c, round(first.power_watts), gigabytes(first)) == NVIDIA[name]
    assert {card.index: reasons(card) for card in view.devices if reasons(card)} == THROTTLED.get(name, {})
    assert (len(view.devices), view.problems) == (8 if "8x" in name else 1, ())
    assert first.memory_is_shared == ("gb10" in name) and first.memory_total_bytes


@pytest.mark.parametrize(
    ("name", "temperature_c", "watts", "ceiling", "shared", "throttling"),
    [
        ("amd-phoenix", 25, 3.103, None, True, None),
        ("amd-strixpoint", 38, 9.087, None, True, ()),
        ("amd-vega56", 38, 8, None, False, None),
        ("amd-rx6900xt", 56, 36, 512, False, ()),
        ("amd-rx7600s", 53, 1, None, False, ()),
        ("amd-rx7800xt", 24, 32, None, False, ()),
        (
            "amd-rx7900xtx",
            53,
            68,
            None,
            False,
            None,
        ),  # with neither revision nor memory size, these could be other cards
        ("amd-rx9070", 48, 49, 645, False, ()),
        ("intel-b580-6.16", 46, 0, 456, False, ()),
    ],
)
def test_sysfs(tmp_path, name, temperature_c, watts, ceiling, shared, throttling):
    metrics = DUMPS / f"sysfs/{name}.gpu_metrics.bin"
    files = json.loads((DUMPS / f"sysfs/{name}.json").read_text())
    files["gpu_metrics"] = metrics.read_bytes() if metrics.exists() else None
    write_files(tmp_path / "sys/class/drm/card1/device", files)
    [card] = watch(DrmSource(frozenset, tmp_path)).devices
    assert (card.temperature_c, card.power_watts) == approx((temperature_c, watts))
    assert (gigabytes(card), card.memory_is_shared, card.throttling) == (ceiling, shared, throttling)


@pytest.mark.parametrize(
    ("name", "temperature_c", "total_mib", "ceiling", "measured"),
    [
        ("t4_load", 74, 15358, 320, 0.092781 * 320e9),
        ("l40s_idle", 32, 46067, 864, 0.000131 * 864e9),
        ("a100-vgpu_idle", None, 10239, None, None),
    ],
)
def test_dcgm(name, temperature_c, total_mib, ceiling, measured):
    view = watch(DcgmSource(FakeExporter((DUMPS / f"dcgm-exporter/{name}.prom").read_text())), local=False)
    card = view.serving[0]
    assert (card.temperature_c, card.memory_total_bytes, gigabytes(card)) == (temperature_c, total_mib * MIB, ceiling)
    assert card.measured_bytes_per_s == approx(measured)
    assert card.throttling is None and "CLOCKS_EVENT_REASONS" in card.throttling_missing
