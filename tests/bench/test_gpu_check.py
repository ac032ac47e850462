import json
import sys
import time

import pytest
from msgspec.structs import replace

from bench import gpu_check
from phasetop.collectors.readings.hardware import DeviceReading
from tests.collectors.hardware.stand_in import H100, driver

__all__ = ["driver"]

CARD = DeviceReading("key", 0, "NVIDIA H100 80GB HBM3", ceiling_bytes_per_s=3352e9, max_memory_clock_hz=2.6e9)


def phase(gb_per_s=0, timer_per_s=0, **changes):
    samples = [gpu_check.Sample(t, replace(CARD, **changes), 0, {}, {}, {74: t * timer_per_s}) for t in range(4)]
    return gpu_check.Phase(samples, gb_per_s * 1e9)


@pytest.mark.parametrize(("gb_per_s", "agrees"), [(3000, True), (3500, False), (1500, False)])
def test_the_loop_must_come_close_to_the_ceiling_and_stay_under_it(gb_per_s, agrees):
    assert gpu_check.check_ceiling(phase(gb_per_s)).agrees is agrees


@pytest.mark.parametrize(("dram_share", "agrees"), [(0.88, True), (0.5, False), (None, None)])
def test_gpm_is_held_against_the_known_bytes(dram_share, agrees):
    assert gpu_check.check_gpm(phase(3000, dram_share=dram_share)).agrees is agrees


@pytest.mark.parametrize(
    ("rise", "flags", "agrees"), [(9e8, {"power_cap"}, True), (9e5, {"power_cap"}, False), (9e8, (), None)]
)
def test_the_timers_unit_is_settled_only_at_the_cap(rise, flags, agrees):
    assert gpu_check.check_timer_unit([phase(timer_per_s=rise, slowdown_reasons=frozenset(flags))]).agrees is agrees


def test_a_bus_width_that_the_table_contradicts():
    assert gpu_check.check_bus_width(CARD, 5120).agrees
    assert gpu_check.check_bus_width(replace(CARD, ceiling_bytes_per_s=4022e9), 6144).agrees is False


def test_a_whole_run_saves_a_fixture_without_identifiers(driver, tmp_path, capsys):
    def slow_steps(uuid):
        assert uuid == "GPU-1"
        return dict.fromkeys(("memory", "compute"), lambda: time.sleep(0.001) or 1000)

    driver.answer(H100, H100 | {"Field.269": 5})
    out = tmp_path / "fixture.json"
    assert gpu_check.main(["--gpu", "1", "--seconds", "0.01", "--out", str(out)], slow_steps) == 1
    assert "DISAGREES ceiling" in capsys.readouterr().out and "GPU-1" not in out.read_text()
    sample = json.loads(out.read_text())["phases"]["memory"]["samples"][0]
    assert (sample["raw"]["MemoryBusWidth"], sample["raw"]["ViolationStatus 0"]) == (5120, {"error": 3})
    assert (sample["raw"]["UtilizationRates"], sample["timers"]) == ({"gpu": 95, "memory": 70}, {"269": 5})


@pytest.mark.parametrize(("init", "words"), [("!9", "No NVIDIA GPU 0"), ("!18", "Reboot"), (0, "needs PyTorch")])
def test_what_is_lacking_is_said(driver, monkeypatch, capsys, init, words):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    driver.answer(H100, init=init)
    assert gpu_check.main([]) == 2 and words in capsys.readouterr().err
