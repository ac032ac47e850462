import pytest
from msgspec.structs import replace
from pytest import approx

from phasetop.collectors.readings.hardware import DeviceReading, HardwareReading
from phasetop.monitor.hardware.history import HardwareHistory, Placement

WORKING = DeviceReading(
    key="a",
    index=0,
    name="card",
    busy_share=0.95,
    clock_hz=2.7e9,
    max_clock_hz=3e9,
    power_watts=440,
    power_limit_watts=450,
    default_power_limit_watts=450,
    temperature_margin_c=10,
    slowdown_reasons=frozenset(),
)
IDLE = {"busy_share": 0, "power_watts": 39, "clock_hz": 2e8}


def card(*flags, **changes):
    return replace(WORKING, slowdown_reasons=frozenset(flags), **changes)


def view(readings):
    history = HardwareHistory(10, 1)
    for tick, reading in enumerate(readings):
        history.add(HardwareReading("simulated", tick, (reading,)))
    return history.view(len(readings) - 1, Placement(local=True)).devices[0]


@pytest.mark.parametrize(
    "readings",
    [
        pytest.param([card("power_cap", **IDLE)] * 5, id="cap flag at idle"),
        pytest.param([card(power_watts=200, slowdown_shares=(("power_cap", 0.6),))] * 5, id="cap timer at light load"),
        pytest.param([card("thermal", **IDLE)] * 5, id="thermal flag on a cool idle card"),
        pytest.param([card(), card("hardware_slowdown")] * 3, id="blips"),
        pytest.param([card(), card(), card("thermal")], id="one sample"),
        pytest.param([card("display_clock", "reliability", "clock_setting", clock_hz=2.9e9)] * 5, id="at full speed"),
        pytest.param([card(clock_hz=2.4e9, power_watts=90)] * 5, id="below the nominal clock"),
        pytest.param([card(**IDLE)] * 5, id="low clock at idle"),
        pytest.param([card(clock_hz=7e8)] * 5, id="low clock while drawing the limit"),
        pytest.param([card("thermal")] * 5 + [card()] * 10, id="over before the window"),
        pytest.param([card("idle", "power_cap", busy_share=None)] * 5, id="idle under MIG"),
    ],
)
def test_false_alarms(readings):
    assert view(readings).throttling == ()


@pytest.mark.parametrize(
    ("reading", "label", "severity"),
    [
        (card("power_cap"), "power cap", "info"),
        (card("power_cap", busy_share=None), "power cap", "info"),
        (card("power_cap", clock_hz=1.5e9), "power cap", "info"),
        (card("power_cap", power_watts=220, power_limit_watts=220), "lowered power cap", "warning"),
        (card("power_cap", on_battery=True), "power cap on battery", "warning"),
        (card("thermal"), "thermal", "warning"),
        (card("thermal", temperature_margin_c=0, **IDLE), "thermal", "warning"),
        (card("thermal", temperature_margin_c=25), "thermal (VRAM?)", "warning"),
        (card("hardware_slowdown"), "hardware slowdown", "critical"),
        (card("hardware_slowdown", "power_brake", **IDLE), "power brake", "critical"),
        (card(clock_hz=7e8, power_watts=15), "clock stuck low", "warning"),
        (card("clock_setting", clock_hz=7e8, power_watts=15), "clocks set low", "info"),
    ],
)
def test_real_slowdowns(reading, label, severity):
    assert [(one.label, one.severity) for one in view([reading] * 4).throttling] == [(label, severity)]


def test_the_worst_comes_first():
    found = view([card("power_cap", "thermal", "power_brake")] * 3).throttling
    assert [one.reason for one in found] == ["power_brake", "thermal", "power_cap"]


def test_clock_lost_is_against_what_this_card_ran_at_however_long_ago():
    hot = card("thermal", clock_hz=1.35e9)
    [throttle] = view([card()] + [hot] * 20 + [card(**IDLE)] * 4).throttling
    assert (throttle.time_share, throttle.clock_lost_share) == approx((0.6, 0.5))
    assert view([hot] * 3).throttling[0].clock_lost_share == approx(0.55)


@pytest.mark.parametrize(("timer", "share"), [(0.7, 0.7), (0.0007, 1.0)])
def test_a_timer_is_preferred_to_the_flag_unless_its_unit_is_off(timer, share):
    assert view([card("thermal", slowdown_shares=(("thermal", timer),))] * 4).throttling[0].time_share == approx(share)


def test_a_frozen_power_sensor_is_a_fault_and_not_a_cap():
    laptop = view([card("power_cap", power_watts=588, power_limit_watts=95, clock_hz=2.1e8)] * 4)
    assert laptop.power_watts is None and "588" in dict(laptop.details)["power sensor"]
    assert [one.reason for one in laptop.throttling] == ["low_clock"]
