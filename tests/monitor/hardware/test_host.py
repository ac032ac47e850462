import pytest
from msgspec.structs import replace
from pytest import approx

from phasetop.collectors.readings.hardware import HostReading, ProcessLoad
from phasetop.monitor.hardware.host import host_view
from phasetop.monitor.snapshot.hardware import HardwareView
from phasetop.monitor.snapshot.phrases import throttle_summary

HEALTHY = ProcessLoad(7, busy_cores=1.96, waiting_cores=0.05, major_faults_per_s=0, resident_bytes=4 << 30)
HOST = HostReading("cpu", 2, busy_share=1.0, clock_hz=2e9, max_clock_hz=4e9, swap_in_bytes_per_s=0)


def view(server, host, growth_bytes_per_s=0):
    stranger = ProcessLoad(8, busy_cores=1, waiting_cores=9, major_faults_per_s=999)
    loads = [replace(HEALTHY, resident_bytes=(4 << 30) + tick * growth_bytes_per_s, **server) for tick in range(5)]
    return host_view([(tick, replace(HOST, servers=(load, stranger), **host)) for tick, load in enumerate(loads)], (7,))


@pytest.mark.parametrize(
    ("server", "host", "labels"),
    [
        ({}, {}, []),
        ({"waiting_cores": 6.0}, {}, ["waiting for a core"]),
        ({"waiting_cores": 0.5, "busy_cores": 32}, {}, []),
        ({"quota_cores": 2, "quota_hit_share": 0.8}, {}, ["CPU quota of 2"]),
        ({"quota_cores": 2, "quota_hit_share": 0.8, "busy_cores": 0.01}, {}, []),
        ({}, {"thermal_share": 0.4}, ["thermal"]),
        ({}, {"thermal_share": 0.4, "busy_share": 0.02}, []),
        ({"major_faults_per_s": 900}, {"reread_bytes_per_s": 3e8}, ["rereading from disk"]),
        ({"major_faults_per_s": 900}, {"swap_in_bytes_per_s": 3e7}, ["swapping"]),
        ({"major_faults_per_s": 900}, {}, []),  # a file's first reading
        ({}, {"swap_in_bytes_per_s": 3e7}, []),  # someone else's
    ],
)
def test_what_holds_a_cpu_server_back(server, host, labels):
    assert [one.label for one in view(server, host).throttling] == labels


def test_loading_a_model_that_was_once_cached_is_not_paging():
    assert view({"major_faults_per_s": 900}, {"reread_bytes_per_s": 3e8}, 290_000_000).throttling == ()


def test_a_cpu_hog_shows_as_other_cores_and_wait():
    hogged = view({"busy_cores": 1.19, "waiting_cores": 0.85}, {})
    assert (hogged.host_load.other_cores, hogged.throttling[0].time_share) == approx((0.81, 0.85 / 2.04))


def test_heat_gives_its_share_and_the_clock_lost():
    [heat] = view({}, {"thermal_share": 0.4}).throttling
    assert (heat.time_share, heat.clock_lost_share) == approx((0.4, 0.5))


@pytest.mark.parametrize(("temperature_c", "text"), [(None, "none; heat not read"), (60, "none")])
def test_a_cpu_with_no_temperature_gets_no_plain_all_clear(temperature_c, text):
    device = replace(view({}, {"temperature_c": temperature_c}), serving=True)
    assert throttle_summary(HardwareView((device,))).text == text


def test_a_system_that_reports_nothing_is_not_called_unthrottled():
    blind = host_view([(tick, HostReading("cpu", 8)) for tick in range(3)], ())
    assert (blind.throttling, blind.throttling_missing) == (None, "this system does not report it")
